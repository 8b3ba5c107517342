//! The switch between host and guest, and the other places where PKRU changes for a guest.
//!
//! The assembly is in the files beside this one, starting with `switch.s`.

mod frames;
mod assembly;
mod copy;
mod resume;

use std::arch::asm;
use std::sync::atomic::AtomicBool;

use sandgate_core::policy::supervise::Syscall;

use self::assembly::sandgate_enter;
pub use self::assembly::{
    code, prepare, sandgate_abandon_copy, sandgate_abandon_crashed, sandgate_abandon_stopped,
    sandgate_forward, sandgate_leave, sandgate_libc_syscall, sandgate_syscall,
};
pub use self::copy::GuestMemory;
pub use self::frames::{GuestContext, HostFrame, RED_ZONE, SyscallFrame};
pub use self::resume::STACK_NEEDED;
use super::abi::exit_reason;
use super::thread::ThreadBlock;

/// Why [`enter`] returned.
pub enum GateExit {
    Message,
    /// With the address behind the `syscall` instruction.
    Syscall(Syscall, usize),
    /// By a fault or a nudge. The thread's block has the details.
    Interrupted,
    Stopped,
}

/// Runs a guest thread, with `result` in its rax, until it comes back.
///
/// # Safety
/// `context` must hold a guest's rights, and an FS base in a guest's range.
#[inline(always)]
pub unsafe fn enter(
    _: &ThreadBlock,
    context: &mut GuestContext,
    result: usize,
    stop: &AtomicBool,
) -> GateExit {
    let (reason, number, site): (usize, i64, usize);
    let mut args = [0; 6];
    // Assembly that is inlined can have only numbers as labels.
    // SAFETY: the block shows that this thread is prepared. The guest cannot write host memory, and
    // the gate restores the stack, rbx, rbp, FS, PKRU, flags and floating-point state. Every
    // other register is declared as changed.
    unsafe {
        asm!(
            "lea rax, [rip + 2f]",
            "jmp {enter}",
            "2:", // `sandgate_leave` resumes the host here
            enter = sym sandgate_enter,
            inout("rdi") context as *mut GuestContext as usize => args[0],
            inout("rsi") result => args[1],
            out("r15") args[2],
            out("r10") args[3],
            inout("r8") stop.as_ptr() as usize => args[4],
            out("r9") args[5],
            out("r12") site,
            out("r13") reason,
            out("r14") number,
            clobber_abi("C"),
        );
    }
    match reason {
        exit_reason::MESSAGE => GateExit::Message,
        exit_reason::SYSCALL => GateExit::Syscall(Syscall { number, args }, site),
        exit_reason::STOPPED => GateExit::Stopped,
        _ => GateExit::Interrupted,
    }
}

/// The rights of the guest that this thread is running, if it is running one.
#[cfg(feature = "audit")]
pub fn entered_rights(block: &ThreadBlock) -> Option<u32> {
    let is_in_guest = block.state.get() == super::thread::ThreadState::Guest;
    // SAFETY: the gate stores the context's address before it sets this state, and its caller
    // borrows the context until the gate has set another.
    is_in_guest.then(|| unsafe { (*(block.context.get() as *const GuestContext)).rights })
}
