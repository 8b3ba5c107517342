//! Writes the frame on which a guest's handler runs, and reads it back. It is laid out as Linux's,
//! which is what unwinders expect.
//!
//! ```text
//! | the interrupted frames |
//! | red zone               |
//! +------------------------+ <- or the top of the guest's signal stack
//! | XSAVE area             |
//! | siginfo                | <- rsi
//! | ucontext               | <- rdx
//! | restorer               |
//! +------------------------+ <- rsp, as the handler starts
//! ```

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use sandgate_core::fault::Termination;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::supervise::{SyscallError, SyscallResult};

use super::Monitor;
use crate::x86::cpu::{rflags, xsave};
use crate::x86::domain::signals::{Delivery, SignalStack};
use crate::x86::gate::{GuestContext, RED_ZONE, STACK_NEEDED};
use crate::x86::registers::{CODE_SEGMENT, General, Registers, STACK_SEGMENT, Trap};
use crate::x86::sys::signal::PlainSiginfo;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Context {
    flags: u64,
    link: usize,
    stack: SignalStack,
    general: General,
    /// cs, gs, fs and ss. They are shown, and never read back.
    segments: [u16; 4],
    error: usize,
    trap: usize,
    old_mask: u64,
    fault_address: usize,
    vectors_at: usize,
    reserved: [u64; 8],
    mask: u64,
}

const _: () = assert!(offset_of!(Context, mask) == offset_of!(libc::ucontext_t, uc_sigmask));

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Frame {
    restorer: usize,
    context: Context,
    info: PlainSiginfo,
}

/// A thread that is to go on with other registers than it left with.
pub(super) struct Resumption {
    pub registers: Registers,
    /// The stack below this is free.
    pub top: usize,
}

impl Resumption {
    pub fn at(registers: Registers) -> Self {
        Self { registers, top: registers.general.sp.wrapping_sub(RED_ZONE) }
    }
}

impl Monitor<'_> {
    /// Saves `thread` in a frame, and points it at the handler. `trap` is given for a fault.
    pub(super) fn push_frame(
        &self,
        thread: &mut Resumption,
        Delivery { info, action, mask }: Delivery,
        trap: Option<Trap>,
    ) -> Result<(), Errno> {
        /// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
        const CONTEXT_FLAGS: u64 = 0b111;
        const STACK_ALIGN: usize = 16;
        let Registers { mut general, vectors } = thread.registers;
        // An unwinder knows nothing of the stubs.
        general.instruction = lock(&self.domain.space).original_site(general.instruction);

        let stack = self.signals().thread(self.key()).stack.start_handler();
        let top = (stack.top_from(general.sp))
            .filter(|_| action.flags as i32 & libc::SA_ONSTACK != 0)
            .unwrap_or(general.sp.wrapping_sub(RED_ZONE));
        let vectors_at = top.wrapping_sub(vectors.bytes().len()) & !(xsave::ALIGN - 1);
        // As if the handler had been called.
        let at = (vectors_at.wrapping_sub(size_of::<Frame>()) & !(STACK_ALIGN - 1))
            .wrapping_sub(size_of::<usize>());
        // A signal stack often lies in the heap, with no guard page below it.
        if stack.holds(top) && !stack.holds(at.wrapping_sub(STACK_NEEDED)) {
            return Err(libc::EFAULT);
        }
        let context = Context {
            flags: CONTEXT_FLAGS,
            stack: stack.seen_from(general.sp),
            general,
            segments: [CODE_SEGMENT as u16, 0, 0, STACK_SEGMENT as u16],
            error: trap.map_or(0, |trap| trap.error),
            trap: trap.map_or(0, |trap| trap.number),
            old_mask: mask,
            fault_address: trap.map_or(0, |_| info.address()),
            vectors_at,
            mask,
            ..Context::zeroed()
        };
        self.domain.memory.write(vectors_at, vectors.bytes())?;
        self.domain.memory.write_value(at, &Frame { restorer: action.restorer, context, info })?;

        let general = General {
            rdi: info.signal as usize,
            rsi: at + offset_of!(Frame, info),
            rdx: at + offset_of!(Frame, context),
            rax: 0,
            sp: at,
            instruction: action.handler,
            flags: general.flags & !(rflags::DIRECTION | rflags::TRAP | rflags::RESUME) as usize,
            ..general
        };
        let registers = Registers { general, vectors: GuestContext::initial_vectors() };
        *thread = Resumption { registers, top: at };
        Ok(())
    }

    /// Serves `rt_sigreturn`. A frame sets only what the guest's own instructions could.
    pub(super) fn pop_frame(&self, context: &GuestContext) -> SyscallResult {
        let denied = SyscallError::Terminate(Termination::Denied(libc::SYS_rt_sigreturn));
        let unreadable = |_| SyscallError::Terminate(Termination::Signal(libc::SIGSEGV));
        if !self.signals().has_run_handler {
            return Err(denied);
        }
        let memory = self.domain.memory;
        // The handler's `ret` has taken the restorer.
        let sp = context.general_in_call(memory).map_err(unreadable)?.sp;
        let Context { stack, mut general, vectors_at, mask, .. } =
            memory.read_value(sp).map_err(unreadable)?;
        if self.is_hosts_code(general.instruction) {
            return Err(denied);
        }
        general.instruction = lock(&self.domain.space).return_address_for(general.instruction);
        let vectors = match vectors_at {
            0 => GuestContext::initial_vectors(),
            _ => memory.read_vectors(vectors_at).map_err(unreadable)?,
        };
        let mut signals = self.signals();
        signals.set_mask(self.key(), mask);
        // Linux too lets this fail in silence.
        let _ = signals.thread(self.key()).stack.replace(stack, sp);
        let registers = Registers { general, vectors };
        self.resume_from_frame(Resumption { registers, top: sp });
        Ok(0)
    }

    /// Whether `address` lies where system calls are not trapped.
    pub(super) fn is_hosts_code(&self, address: usize) -> bool {
        address >= self.domain.sandbox.machine.dispatch_boundary
    }
}
