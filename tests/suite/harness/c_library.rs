//! What the tests need of the C library, where glibc and musl differ.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use sandgate::FaultKind;

pub use native::{heap_in_use, jump_back, note_heap_growth, run_until_jump};

pub const IS_MUSL: bool = cfg!(target_env = "musl");

/// How a guest ends when libc finds its heap or a stack canary damaged. musl faults on purpose.
pub const CORRUPTION: FaultKind = if IS_MUSL { FaultKind::Memory } else { FaultKind::Abort };

/// The system call with which libc opens a file.
pub const OPEN: &str = if IS_MUSL && cfg!(target_arch = "x86_64") { "open" } else { "openat" };

/// A `pthread_t` that threads can share. musl's is a pointer.
#[derive(Clone, Copy)]
pub struct ThreadHandle(usize);

impl ThreadHandle {
    pub fn current() -> Self {
        // SAFETY: it has no precondition.
        Self(unsafe { libc::pthread_self() } as usize)
    }

    pub fn raw(self) -> libc::pthread_t {
        self.0 as _
    }
}

/// The depth of this thread's stack, and the address in its oldest frame. musl has no `backtrace`.
pub fn walk_stack() -> (usize, usize) {
    type Found = [usize; 2];
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            step: unsafe extern "C" fn(*mut c_void, &mut Found) -> c_int,
            found: &mut Found,
        ) -> c_int;
        fn _Unwind_GetIP(context: *mut c_void) -> usize;
    }
    unsafe extern "C" fn step(context: *mut c_void, found: &mut Found) -> c_int {
        const DEEPEST: usize = 200;
        // SAFETY: the unwinder passes its live context.
        let address = unsafe { _Unwind_GetIP(context) };
        if address != 0 {
            *found = [found[0] + 1, address];
        }
        (found[0] == DEEPEST).into()
    }
    let mut found = [0, 0];
    // SAFETY: `step` gets the reference back.
    unsafe { _Unwind_Backtrace(step, &mut found) };
    found.into()
}

#[cfg(target_env = "gnu")]
mod native {
    use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

    use libc::{getcontext, makecontext, setcontext, swapcontext, ucontext_t};

    static BACK: AtomicPtr<ucontext_t> = AtomicPtr::new(std::ptr::null_mut());

    /// The bytes that are allocated.
    pub fn heap_in_use() -> usize {
        // SAFETY: it only reads the allocator's counts.
        unsafe { libc::mallinfo2() }.uordblks
    }

    /// For the global allocator to call, in case `malloc` keeps no count.
    pub fn note_heap_growth(_: isize) {}

    /// Runs `body` on `stack`, and returns with the mask restored when it calls [`jump_back`].
    ///
    /// # Safety
    /// The stack must be free, and the abandoned frames must own nothing.
    pub unsafe fn run_until_jump(stack: super::Range<usize>, body: extern "C" fn()) {
        // SAFETY: the contexts stay in place, and the caller answers for the rest.
        unsafe {
            let (mut back, mut doomed): (ucontext_t, ucontext_t) = std::mem::zeroed();
            getcontext(&mut doomed);
            (doomed.uc_stack.ss_sp, doomed.uc_stack.ss_size) = (stack.start as _, stack.len());
            makecontext(&mut doomed, body, 0);
            BACK.store(&raw mut back, SeqCst);
            swapcontext(&raw mut back, &doomed);
        }
    }

    /// # Safety
    /// This thread must be in [`run_until_jump`].
    pub unsafe fn jump_back() {
        // SAFETY: the context is that of the `swapcontext` above, which has not yet returned.
        unsafe { setcontext(BACK.load(SeqCst)) };
    }
}

/// The same without contexts and `mallinfo2`, which musl lacks.
#[cfg(target_env = "musl")]
mod native {
    use std::arch::asm;
    use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

    static HEAP: AtomicIsize = AtomicIsize::new(0);

    type JumpBuffer = [u64; 64];
    static mut BACK: JumpBuffer = [0; 64];

    unsafe extern "C" {
        fn sigsetjmp(buffer: *mut JumpBuffer, saves_mask: i32) -> i32;
        fn siglongjmp(buffer: *mut JumpBuffer, value: i32) -> !;
    }

    pub fn heap_in_use() -> usize {
        HEAP.load(Relaxed) as usize
    }

    pub fn note_heap_growth(bytes: isize) {
        HEAP.fetch_add(bytes, Relaxed);
    }

    pub unsafe fn run_until_jump(stack: super::Range<usize>, body: extern "C" fn()) {
        // SAFETY: both returns of `sigsetjmp` are within the block, which is left only after the second.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("call {}", "test eax, eax", "jnz 2f", "mov rsp, r12", "call r13", "ud2", "2:",
                sym sigsetjmp, in("rdi") &raw mut BACK, in("esi") 1, in("r12") stack.end,
                in("r13") body, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            asm!("bl {}", "cbnz w0, 2f", "mov sp, x20", "blr x21", "udf 0", "2:",
                sym sigsetjmp, in("x0") &raw mut BACK, in("w1") 1, in("x20") stack.end,
                in("x21") body, clobber_abi("C"));
        }
    }

    pub unsafe fn jump_back() {
        // SAFETY: the buffer is that of the `sigsetjmp` above, whose frame is live.
        unsafe { siglongjmp(&raw mut BACK, 1) }
    }
}
