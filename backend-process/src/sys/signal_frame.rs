//! What the kernel hands a signal handler, and restores when that returns.

use std::ffi::{c_int, c_void};

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::process::thread_id;
use sandgate_core::os::{Errno, syscall};

use super::registers;

/// The kernel's `siginfo_t`, as far as a fault or a `SIGSYS` fills it in.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalInfo {
    pub signal: i32,
    _errno: i32,
    /// `si_code`. Up to 0, a process has sent the signal.
    pub code: i32,
    /// The address that faulted.
    pub address: usize,
    /// For `SIGSYS`, the call's number.
    pub syscall: i32,
    /// For `SIGSYS`, the call's `AUDIT_ARCH_*`.
    pub architecture: u32,
}

/// A `stack_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SignalStack {
    pub start: usize,
    pub flags: i32,
    padding: i32,
    pub size: usize,
}

impl SignalStack {
    pub const NONE: Self = Self::new(0, 0, libc::SS_DISABLE);

    pub const fn new(start: usize, size: usize, flags: i32) -> Self {
        Self { start, flags, padding: 0, size }
    }
}

/// It holds pointers, because glibc's `ucontext_t` is longer than the kernel's.
pub struct SignalFrame {
    info: *mut libc::siginfo_t,
    context: *mut libc::ucontext_t,
}

impl SignalFrame {
    /// # Safety
    /// They must be the arguments of a running handler, which this value does not outlive.
    pub(super) unsafe fn new(info: *mut libc::siginfo_t, context: *mut c_void) -> Self {
        Self { info, context: context.cast() }
    }

    pub fn info(&self) -> SignalInfo {
        // SAFETY: by `new` the record is live. A `SignalInfo` is integers, and lies within it.
        unsafe { self.info.cast::<SignalInfo>().read() }
    }

    /// The registers that the thread goes on with.
    pub fn machine(&mut self) -> &mut libc::mcontext_t {
        // SAFETY: by `new` the record is live, and only this value reaches it.
        unsafe { &mut (*self.context).uc_mcontext }
    }

    /// The mask that the thread goes on with.
    pub fn mask(&self) -> u64 {
        // SAFETY: by `new` the record is live, and the kernel's set is its first word.
        unsafe { (&raw const (*self.context).uc_sigmask).cast::<u64>().read() }
    }

    pub fn set_mask(&mut self, mask: u64) {
        // SAFETY: as in `mask`.
        unsafe { (&raw mut (*self.context).uc_sigmask).cast::<u64>().write(mask) }
    }

    /// The signal stack that the thread goes on with.
    pub fn stack(&self) -> SignalStack {
        // SAFETY: by `new` the record is live.
        let stack = unsafe { (*self.context).uc_stack };
        SignalStack::new(stack.ss_sp as usize, stack.ss_size, stack.ss_flags)
    }

    /// Fails as `sigaltstack` does.
    ///
    /// # Safety
    /// Signal handlers must be free to use the memory.
    pub unsafe fn set_stack(&mut self, stack: SignalStack) -> Result<(), Errno> {
        // SAFETY: the kernel only reads `stack`, whose memory the caller answers for. By `new` the
        // record is live, and its field has this layout.
        unsafe {
            syscall::marked(libc::SYS_sigaltstack, [&raw const stack as usize])?;
            (&raw mut (*self.context).uc_stack).cast::<SignalStack>().write(stack);
        }
        Ok(())
    }

    /// Makes the signal pending again, and has the thread go on with it blocked. The running handler
    /// must have it blocked too.
    pub fn leave_pending(&mut self) {
        let signal = self.info().signal;
        self.set_mask(self.mask() | 1 << (signal - 1));
        let [process, thread] = [std::process::id() as usize, thread_id() as usize];
        let args = [process, thread, signal as usize, self.info as usize];
        // SAFETY: the kernel only reads the record, which by `new` is live.
        let _ = unsafe { syscall::plain(libc::SYS_rt_tgsigqueueinfo, args) };
    }

    /// Calls another handler as the kernel would have. It may unwind, or never return.
    ///
    /// # Safety
    /// `handler` must be a function that expects to be called for this signal.
    pub unsafe fn pass_to(&mut self, handler: usize, signal: i32) {
        type Handler = extern "C-unwind" fn(c_int, *mut libc::siginfo_t, *mut c_void);
        // SAFETY: passed on to the caller. A handler of one argument ignores the other registers.
        let handler = unsafe { std::mem::transmute::<usize, Handler>(handler) };
        handler(signal, self.info, self.context.cast());
    }

    /// Like [`pass_to`](Self::pass_to), with a copy of the registers that puts the thread at
    /// `instruction`. The real ones stay, because an unwinder reads them.
    ///
    /// glibc's handler ends the thread itself. musl's points it at a function that does, which is
    /// then called here, or else sends the signal again and leaves it blocked.
    ///
    /// # Safety
    /// `handler` must be libc's, for the signal that cancels a thread.
    #[inline(never)] // keeps the copy off the stack of every other signal
    pub unsafe fn pass_as_if_at(&mut self, instruction: usize, handler: usize, signal: i32) {
        // SAFETY: it is integers and raw pointers.
        let mut copy: libc::ucontext_t = unsafe { std::mem::zeroed() };
        copy.uc_mcontext = *self.machine();
        registers::set_instruction_pointer(&mut copy.uc_mcontext, instruction);
        let mut shown = Self { info: self.info, context: &raw mut copy };
        shown.set_mask(self.mask());
        // SAFETY: the copy outlives the call, and the caller answers for the handler.
        unsafe { shown.pass_to(handler, signal) };
        self.set_mask(shown.mask());
        let next = registers::instruction_pointer(shown.machine());
        if next != instruction {
            // SAFETY: musl's code there only jumps to a function that takes no arguments.
            unsafe { std::mem::transmute::<usize, extern "C-unwind" fn() -> isize>(next)() };
        }
    }
}
