//! Stacks of our own, and the ways to run on one. These calls may set `errno`.

use std::{io, mem, ptr};

use sandgate_core::os::mapping::{LARGEST_PAGE, Mapping, page_size};
use sandgate_core::os::{checkers, syscall};

use super::signal_frame::SignalStack;

/// A stack above a guard. Nothing runs on it yet, since each way to use it consumes it.
pub struct GuardedStack(Mapping);

impl GuardedStack {
    /// `guard` is a multiple of the largest page, and `size` of this machine's.
    pub fn new(guard: usize, size: usize) -> io::Result<Self> {
        assert!(
            guard != 0 && guard.is_multiple_of(LARGEST_PAGE) && size.is_multiple_of(page_size())
        );
        Mapping::stack(guard, size).map(Self)
    }

    /// Keeps the kernel from joining it to a neighbour in `/proc/self/maps`, by a flag that they lack.
    pub fn keep_apart(self) -> io::Result<Self> {
        self.0.keep_from_dumps().map(Self)
    }

    /// The lowest address of the guard.
    pub fn guard_start(&self) -> usize {
        self.0.start() as usize
    }

    /// The address above its first frame.
    pub fn top(&self) -> usize {
        self.guard_start() + self.0.size()
    }

    fn record(&self) -> libc::stack_t {
        libc::stack_t { ss_sp: self.0.start().cast(), ss_flags: 0, ss_size: self.0.size() }
    }

    /// Makes it the signal stack of this thread, and of its forked copies.
    pub fn use_for_signals(self) -> io::Result<SignalStack> {
        // SAFETY: the kernel only reads the record. The memory is leaked below, so it stays mapped
        // and has no other use.
        syscall::check(unsafe { libc::sigaltstack(&self.record(), ptr::null_mut()) })?;
        let stack = SignalStack::new(self.guard_start(), self.0.size(), 0);
        mem::forget(self);
        Ok(stack)
    }

    /// Runs `entry` on this stack for good. Its return address is 0, where a backtrace ends.
    pub fn switch_to(self, entry: extern "C" fn() -> !) -> ! {
        checkers::announce_stack(self.guard_start()..self.top());
        // SAFETY: the stack is unused, and its top is aligned to a page. This frame never ends, which
        // keeps the stack mapped.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov rsp, rsi", "xor ebp, ebp", "push 0", "jmp rax",
                in("rax") entry, in("rsi") self.top(), options(noreturn));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("mov sp, x1", "mov x29, xzr", "mov x30, xzr", "br x16",
                in("x16") entry, in("x1") self.top(), options(noreturn));
        }
    }

    /// Runs `work` on this stack, and comes back. A panic in it aborts.
    ///
    /// ```text
    ///     the caller's stack                this stack
    ///     |       ...       |               +-----------------+ <- top: sp at the call
    ///     | `work`          | <- argument   | return address  |    (x86-64; in x30 on aarch64)
    ///     | this frame      |               | frames of `run` |
    ///     +-----------------+ <- saved sp   |       ...       | <- sp while `work` runs
    ///                           (r12, x20)  +-----------------+
    ///                                       | guard           |
    ///                                       +-----------------+ <- guard_start
    /// ```
    pub fn call(self, mut work: &mut dyn FnMut()) {
        extern "C" fn run(work: &mut &mut dyn FnMut()) {
            work();
        }
        let top = self.top();
        // SAFETY: the stack is unused and lives until this returns, and its top is aligned to a
        // page. The old pointer waits in a register that `run` preserves, and `run` cannot unwind.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("mov r12, rsp", "mov rsp, rsi", "call {}", "mov rsp, r12", sym run,
                in("rdi") &raw mut work, in("rsi") top, out("r12") _, clobber_abi("C"));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("mov x20, sp", "mov sp, x1", "bl {}", "mov sp, x20", sym run,
                in("x0") &raw mut work, in("x1") top, out("x20") _, clobber_abi("C"));
        }
    }
}
