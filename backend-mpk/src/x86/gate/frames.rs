//! What the gate saves of each side while the other runs.

use bytemuck::{Pod, Zeroable};

use crate::x86::abi::CalleeSaved;
use crate::x86::cpu::xsave;
use crate::x86::registers::Vectors;

/// The stack that compiled code may use below its stack pointer.
pub const RED_ZONE: usize = 128;

/// How far above its stack pointer a guest in a system call has its vector registers.
pub(super) const VECTORS_AT: usize = size_of::<usize>().next_multiple_of(xsave::ALIGN);
/// A word of a thread's control block that only 32-bit x86 uses: `sysinfo`, in glibc and musl alike.
pub(super) const JUMP_SLOT: usize = 0x20;
/// All exceptions masked, and rounding to nearest.
const MXCSR: u32 = 0x1f80;
/// The same, with extended precision.
const X87_CONTROL: u16 = 0x037f;

/// A guest thread that is not running. It lives in host memory.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct GuestContext {
    pub sp: usize,
    pub resume_at: usize,
    pub fs: usize,
    pub rights: u32,
    pub(super) mxcsr: u32,
    pub(super) x87_control: u16,
}

impl GuestContext {
    /// A thread with the floating-point settings of a new process.
    pub fn new(sp: usize, resume_at: usize, fs: usize, rights: u32) -> Self {
        Self { sp, resume_at, fs, rights, mxcsr: MXCSR, x87_control: X87_CONTROL }
    }

    /// Those of a new process, which are also what a signal handler starts with.
    pub fn initial_vectors() -> Vectors {
        Vectors::cleared(MXCSR, X87_CONTROL)
    }
}

/// What lies on the host's stack while a guest runs. The host's stack pointer was just above it.
#[repr(C)]
pub struct HostFrame {
    pub(super) mxcsr: u32,
    pub(super) x87_control: u16,
    pub(super) x87_status: u16,
    pub resume_at: i64,
    pub rbp: i64,
    pub rbx: i64,
}

/// What lies on a guest's stack, below the red zone, while the monitor serves its system call.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SyscallFrame {
    /// r9, r8, r10, rdx, rsi and rdi.
    pub(super) arguments: [usize; 6],
    pub callee_saved: CalleeSaved,
    pub(super) flags: usize,
    pub return_address: usize,
}

/// What `sandgate_resume` takes from a guest's stack.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct ResumeFrame {
    /// As a signal's frame has them.
    pub popped: [usize; 15],
    pub instruction: usize,
    pub code_segment: usize,
    pub flags: usize,
    pub sp: usize,
    pub stack_segment: usize,
    pub padding: [usize; 4],
}

const _: () = assert!(size_of::<ResumeFrame>().is_multiple_of(xsave::ALIGN));

/// What `fnstenv` writes.
#[repr(C, align(16))]
pub(super) struct X87Environment {
    pub control: u32,
    pub status: u32,
    /// The tags, and the last instruction and operand.
    rest: [u32; 5],
}
