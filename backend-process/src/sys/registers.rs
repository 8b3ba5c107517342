//! The registers of the code that a signal has interrupted.

pub use native::{
    SYSCALL_LEN, instruction_pointer, set_instruction_pointer, set_syscall_result, stack_pointer,
    syscall_arguments, undo_restart,
};

#[cfg(target_arch = "x86_64")]
mod native {
    use libc::{
        REG_R8, REG_R9, REG_R10, REG_RAX, REG_RDI, REG_RDX, REG_RIP, REG_RSI, REG_RSP, mcontext_t,
    };

    /// The length of `syscall`.
    pub const SYSCALL_LEN: usize = 2;

    pub fn syscall_arguments(machine: &mcontext_t) -> [usize; 6] {
        [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9]
            .map(|register| machine.gregs[register as usize] as usize)
    }

    pub fn stack_pointer(machine: &mcontext_t) -> usize {
        machine.gregs[REG_RSP as usize] as usize
    }

    pub fn instruction_pointer(machine: &mcontext_t) -> usize {
        machine.gregs[REG_RIP as usize] as usize
    }

    pub fn set_instruction_pointer(machine: &mut mcontext_t, address: usize) {
        machine.gregs[REG_RIP as usize] = address as i64;
    }

    pub fn set_syscall_result(machine: &mut mcontext_t, result: usize) {
        machine.gregs[REG_RAX as usize] = result as i64;
    }

    /// A trapped call has its number where a result goes, so the kernel never restarts it.
    pub fn undo_restart(_: &mut mcontext_t, _behind_call: usize) {}
}

#[cfg(target_arch = "aarch64")]
mod native {
    use libc::mcontext_t;

    /// The length of `svc`.
    pub const SYSCALL_LEN: usize = 4;

    pub fn syscall_arguments(machine: &mcontext_t) -> [usize; 6] {
        std::array::from_fn(|register| machine.regs[register] as usize)
    }

    pub fn stack_pointer(machine: &mcontext_t) -> usize {
        machine.sp as usize
    }

    pub fn instruction_pointer(machine: &mcontext_t) -> usize {
        machine.pc as usize
    }

    pub fn set_instruction_pointer(machine: &mut mcontext_t, address: usize) {
        machine.pc = address as u64;
    }

    pub fn set_syscall_result(machine: &mut mcontext_t, result: usize) {
        machine.regs[0] = result as u64;
    }

    /// A trapped call has its first argument where a result goes. If that looks like a request to
    /// restart, the kernel has stepped back, and the call would be made twice.
    pub fn undo_restart(machine: &mut mcontext_t, behind_call: usize) {
        set_instruction_pointer(machine, behind_call);
    }
}
