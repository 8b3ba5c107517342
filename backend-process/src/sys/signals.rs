//! Signal handlers and dispositions.

use std::ffi::{c_int, c_void};
use std::{io, ptr};

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use sandgate_core::os::signals::{KernelAction, SYNCHRONOUS};
use sandgate_core::os::{Errno, syscall};

use super::signal_frame::SignalFrame;
use super::{c_library, registers};

pub const LAST_SIGNAL: i32 = 64;
/// x86-64 runs no handler without it, even one that never returns.
pub const SA_RESTORER: i32 = 0x0400_0000;

/// The signals that a worker needs for itself: those for faults, and `SIGSYS`.
pub const RESERVED: u64 = {
    let (mut set, mut signals) = (0, SYNCHRONOUS.as_slice());
    while let [signal, later @ ..] = signals {
        (set, signals) = (set | bit(*signal as i32), later);
    }
    set
};

/// A signal's place in a mask.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// Code that runs when a signal arrives.
///
/// # Safety
/// `handle` must be sound wherever the signals that it is installed for can interrupt a thread.
pub unsafe trait SignalHandler {
    fn handle(signal: i32, frame: &mut SignalFrame);
}

/// Installs `H` through libc.
pub fn set_handler<H: SignalHandler>(signal: Signal, flags: SaFlags) -> io::Result<()> {
    let action =
        SigAction::new(SigHandler::SigAction(enter_to_return::<H>), flags, SigSet::empty());
    // SAFETY: `H` promises to be sound in a handler, and the old action is dropped unused.
    unsafe { sigaction(signal, &action) }?;
    Ok(())
}

/// Installs an `H` that never returns. It is raw, because a wrapper of libc's `sigaction` may lock.
pub fn set_final_handler<H: SignalHandler>(signal: Signal) -> Result<(), Errno> {
    let (handler, flags) =
        (enter::<H> as *const () as usize, (libc::SA_SIGINFO | SA_RESTORER) as u64);
    Action(KernelAction { handler, flags, ..Default::default() }).install(signal as i32)
}

/// An action that names no code, or that of a [`SignalHandler`].
pub struct Action(KernelAction);

impl Action {
    /// `H` returns the way that libc has its handlers do, so [`set_handler`] must have installed one
    /// for `SIGSYS`. A thread may be cancelled while it runs.
    pub fn of<H: SignalHandler>(flags: i32, mask: u64) -> Self {
        let model = action_of(libc::SIGSYS).unwrap_or_default();
        let flags = flags & !SA_RESTORER | model.flags as i32 & SA_RESTORER | libc::SA_SIGINFO;
        let handler = enter::<H> as *const () as usize;
        let restorer = c_library::restorer(model.restorer);
        Self(KernelAction { handler, flags: (flags as u32).into(), restorer, mask })
    }

    pub fn install(self, signal: i32) -> Result<(), Errno> {
        swap_action(signal, Some(self.0)).map(drop)
    }
}

impl From<Disposition> for Action {
    fn from(disposition: Disposition) -> Self {
        let handler = match disposition {
            Disposition::Default => libc::SIG_DFL,
            Disposition::Ignore => libc::SIG_IGN,
        };
        Self(KernelAction { handler, ..Default::default() })
    }
}

/// The mask and the signal of the frame at the bottom of a pile. The kernel piles up a frame for each
/// pending signal before any of their handlers, all `H`, has begun.
pub fn bottom_of_pile<H: SignalHandler>(frame: &mut SignalFrame) -> (u64, i32) {
    if registers::instruction_pointer(frame.machine()) != enter::<H> as *const () as usize {
        return (frame.mask(), frame.info().signal);
    }
    // A function's first three arguments are where those of a system call are.
    let [_, info, context, ..] = registers::syscall_arguments(frame.machine());
    // SAFETY: these are the arguments of a handler that starts only when this one has returned.
    bottom_of_pile::<H>(&mut unsafe { SignalFrame::new(info as _, context as _) })
}

extern "C" fn enter_to_return<H: SignalHandler>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    enter::<H>(signal, info, context);
}

extern "C-unwind" fn enter<H: SignalHandler>(
    signal: c_int,
    info: *mut libc::siginfo_t,
    context: *mut c_void,
) {
    clear_alignment_check();
    // SAFETY: these come from the kernel, as this function is used only as a handler.
    H::handle(signal, &mut unsafe { SignalFrame::new(info, context) });
}

/// A guest may have left the flag on. The handler's return restores it.
#[inline(always)]
fn clear_alignment_check() {
    #[cfg(target_arch = "x86_64")]
    {
        const EFLAGS_AC: i32 = 1 << 18;
        // SAFETY: it changes only that flag, and pops what it pushes.
        unsafe {
            std::arch::asm!("pushfq", "and dword ptr [rsp], {keep}", "popfq", keep = const !EFLAGS_AC);
        }
    }
}

/// What a signal does without a handler.
#[derive(Clone, Copy)]
pub enum Disposition {
    Default,
    Ignore,
}

/// Takes any number, even those that libc keeps for itself or that nix has no name for.
pub fn set_disposition(signal: i32, disposition: Disposition) {
    let _ = Action::from(disposition).install(signal);
}

pub fn action_of(signal: i32) -> Result<KernelAction, Errno> {
    swap_action(signal, None)
}

/// Changes this thread's mask, past a worker's filter, and returns the old one.
pub fn change_mask(how: i32, signals: u64) -> u64 {
    let mut old = 0u64;
    let args = [how as usize, &raw const signals as usize, &raw mut old as usize, size_of::<u64>()];
    // SAFETY: both pointers are to live 64-bit sets.
    let _ = unsafe { syscall::marked(libc::SYS_rt_sigprocmask, args) };
    old
}

/// Runs `work` with all signals blocked that are not [`RESERVED`].
pub fn postponing<T>(work: impl FnOnce() -> T) -> T {
    let mask = change_mask(libc::SIG_BLOCK, !RESERVED);
    let result = work();
    change_mask(libc::SIG_SETMASK, mask);
    result
}

/// The address behind the system call that `signal`'s handler returns through, where that is known.
pub fn sigreturn_address(signal: Signal) -> Option<usize> {
    /// `mov rax, SYS_rt_sigreturn; syscall`.
    const RESTORER_SIZE: usize = 9;
    let restorer = action_of(signal as i32).unwrap_or_default().restorer;
    cfg!(target_arch = "x86_64").then_some(restorer + RESTORER_SIZE)
}

/// Returns the old action.
fn swap_action(signal: i32, new: Option<KernelAction>) -> Result<KernelAction, Errno> {
    let (new, mut old) = (new.as_ref().map_or(ptr::null(), ptr::from_ref), KernelAction::default());
    let args = [signal as usize, new as usize, &raw mut old as usize, size_of_val(&old.mask)];
    // SAFETY: both pointers are null or to live records. In this file a new action names no code,
    // or that of a `SignalHandler`.
    unsafe { syscall::marked(libc::SYS_rt_sigaction, args) }?;
    Ok(old)
}

/// Sends `signal` to this process's first thread.
pub fn signal_main_thread(signal: i32) {
    let _ = signal_thread(std::process::id() as i32, signal);
}

/// Sends `signal` to a thread of this process.
pub fn signal_thread(thread: i32, signal: i32) -> Result<(), Errno> {
    let args = [std::process::id() as usize, thread as usize, signal as usize];
    // SAFETY: the call takes only integers.
    unsafe { syscall::marked(libc::SYS_tgkill, args) }.map(drop)
}
