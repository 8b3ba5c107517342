//! Reads all the registers of a thread that has left through the gate, and gives it others.

use sandgate_core::os::Errno;

use super::assembly::{sandgate_resume, sandgate_syscall_resume};
use super::copy::GuestMemory;
use super::frames::{GuestContext, JUMP_SLOT, RED_ZONE, ResumeFrame, SyscallFrame, VECTORS_AT};
use crate::x86::cpu::{rflags, xsave};
use crate::x86::registers::{CODE_SEGMENT, General, Registers, STACK_SEGMENT, Vectors};

/// The most that the gate puts on a guest's stack, for a system call or to resume it.
pub const STACK_NEEDED: usize =
    RED_ZONE + size_of::<ResumeFrame>() + xsave::ALIGN + size_of::<Vectors>();

impl GuestContext {
    /// Zeros, with this thread's floating-point settings.
    pub fn cleared_vectors(&self) -> Vectors {
        Vectors::cleared(self.mxcsr, self.x87_control)
    }

    /// The registers of a thread that waits for a message. It has saved all that it needs.
    pub fn registers_in_exchange(&self) -> Registers {
        let general = General { sp: self.sp, instruction: self.resume_at, ..General::default() };
        Registers { general, vectors: self.cleared_vectors() }
    }

    /// The general registers of a thread in a system call, as they will be after it, but for rax.
    pub fn general_in_call(&self, memory: GuestMemory) -> Result<General, Errno> {
        let at: usize = memory.read_value(self.sp)?;
        let frame: SyscallFrame = memory.read_value(at)?;
        let ([r9, r8, r10, rdx, rsi, rdi], saved) = (frame.arguments, frame.callee_saved);
        Ok(General {
            r8,
            r9,
            r10,
            r11: frame.flags,
            r12: saved.r12,
            r13: saved.r13,
            r14: saved.r14,
            r15: saved.r15,
            rdi,
            rsi,
            rbp: saved.rbp,
            rbx: saved.rbx,
            rdx,
            rax: 0,
            rcx: frame.return_address,
            sp: at + size_of::<SyscallFrame>() + RED_ZONE,
            instruction: frame.return_address,
            flags: frame.flags,
        })
    }

    /// The vector registers of a thread in a system call.
    pub fn vectors_in_call(&self, memory: GuestMemory) -> Result<Vectors, Errno> {
        let at = self.sp.wrapping_add(VECTORS_AT);
        if self.resume_at == sandgate_syscall_resume as *const () as usize {
            return memory.read_vectors(at);
        }
        let mut vectors = self.cleared_vectors();
        memory.read(at, vectors.xmm_mut()).map(|()| vectors)
    }

    /// Has the thread go on with `registers`. They pass through the free stack below `top`.
    pub fn resume_with(
        &mut self,
        registers: &Registers,
        top: usize,
        memory: GuestMemory,
    ) -> Result<(), Errno> {
        let Registers { general, vectors } = registers;
        let vectors_at = top.wrapping_sub(vectors.bytes().len()) & !(xsave::ALIGN - 1);
        let sp = vectors_at.wrapping_sub(size_of::<ResumeFrame>());
        let [popped @ .., _, _, _]: [usize; 18] = bytemuck::cast(*general);
        let frame = ResumeFrame {
            popped,
            instruction: general.instruction,
            code_segment: CODE_SEGMENT,
            flags: general.flags & rflags::RESTORED as usize,
            sp: general.sp,
            stack_segment: STACK_SEGMENT,
            padding: [0; 4],
        };
        memory.write(vectors_at, vectors.bytes())?;
        memory.write_value(sp, &frame)?;
        memory.write_value(self.fs.wrapping_add(JUMP_SLOT), &general.instruction)?;
        (self.sp, self.resume_at) = (sp, sandgate_resume as *const () as usize);
        Ok(())
    }
}

impl GuestMemory {
    /// Reads an XSAVE area.
    pub fn read_vectors(&self, address: usize) -> Result<Vectors, Errno> {
        let mut area = [0; xsave::END_OF_VECTORS];
        self.read(address, &mut area[..Vectors::area_size()]).map(|()| Vectors::from_area(&area))
    }
}
