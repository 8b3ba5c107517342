//! The plain data that the host and a guest's copy of the program agree on.

use bytemuck::{Pod, Zeroable};

/// The private auxv tag that marks a guest. Its value is the address of a [`BootInfo`].
pub const AT_SANDGATE: u64 = u64::from_be_bytes(*b"sandgate");

/// The private system call by which a guest says whether all of its threads may post messages.
pub const SYS_SHARE_EXCHANGE: i64 = -0x5b;

/// What the loader leaves on a new guest's stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BootInfo {
    pub mailbox: usize,
    pub mailbox_size: usize,
    pub max_message: usize,
    /// The way out, in the host's copy of the gate.
    pub leave: usize,
    /// The rights that most host threads have.
    pub host_rights: usize,
}

/// Why a guest leaves through the gate. It travels in r13.
pub mod exit_reason {
    pub const MESSAGE: usize = 0;
    pub const SYSCALL: usize = 1;
    pub const CRASHED: usize = 2;
    pub const STOPPED: usize = 3;
}

/// The registers that a function must preserve, as pushing rbx first leaves them.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CalleeSaved {
    pub r15: usize,
    pub r14: usize,
    pub r13: usize,
    pub r12: usize,
    pub rbp: usize,
    pub rbx: usize,
}

/// What an unwinder needs of a thread that has ended.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UnwindRegisters {
    pub callee_saved: CalleeSaved,
    pub sp: usize,
    pub instruction: usize,
}
