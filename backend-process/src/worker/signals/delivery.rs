//! The handlers that stand between the kernel and the guest's own.
//!
//! A guest's handler may leave by `longjmp`, or be cancelled. So the frames above it own nothing,
//! and whatever locks is kept out of them.

use sandgate_core::fault::{Crash, Termination};
use sandgate_core::os::signals::KernelAction;
use sandgate_core::policy::Switches;

use super::super::state::{WORKER, WorkerGlobals};
use super::super::termination::{self, terminate};
use super::cancellation::stand_in_for;
use super::mask::{self, Interrupted};
use super::table::{self, ActionTable, has_flag, has_handler};
use crate::sys::c_library::SIGCANCEL;
use crate::sys::process::exit_worker;
use crate::sys::registers;
use crate::sys::signal_frame::SignalFrame;
use crate::sys::signals::{self, Disposition, RESERVED, SignalHandler, bit};

/// By default these would stop a worker that shares the host's session, so they are ignored.
pub const STOPPING: u64 = bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);

/// Runs the guest's handler for a signal that is not reserved.
pub struct ToGuest;

// SAFETY: it changes only masks and dispositions. The guest has installed its handler for this signal.
unsafe impl SignalHandler for ToGuest {
    fn handle(signal: i32, frame: &mut SignalFrame) {
        // The kernel may have carried out `SA_RESETHAND`.
        if bit(signal) & STOPPING != 0
            && signals::action_of(signal).is_ok_and(|it| !has_handler(&it))
        {
            signals::set_disposition(signal, Disposition::Ignore);
        }
        let kept = mask::for_kernel(RESERVED, frame.mask());
        let blocked = signals::change_mask(libc::SIG_UNBLOCK, RESERVED & !kept);
        // A signal that was blocked has been let in by `ppoll` or its like, whose mask now counts.
        let (before, first) = signals::bottom_of_pile::<Self>(frame);
        let inherited = if before & bit(first) == 0 { mask::seen(0) } else { 0 };
        run(table::last_handler(signal), signal, frame, blocked | inherited);
    }
}

/// Stands in for a default action that ends the process, so that the host hears at once, and where.
pub struct Fatal;

// SAFETY: it does not allocate, and returns only in the server, after two system calls.
unsafe impl SignalHandler for Fatal {
    fn handle(signal: i32, _: &mut SignalFrame) {
        if let Some(worker) = WORKER.get() {
            terminate(worker, Termination::Signal(signal));
        }
        signals::set_disposition(signal, Disposition::Default);
        signals::signal_main_thread(signal);
    }
}

/// Handles the signals for faults, with all others blocked.
pub struct Fault;

// SAFETY: as `deliver_reserved` says.
unsafe impl SignalHandler for Fault {
    fn handle(signal: i32, frame: &mut SignalFrame) {
        let Some(worker) = WORKER.get() else { exit_worker(1) };
        deliver_reserved(worker, signal, frame);
    }
}

/// Does for a reserved signal what the kernel does for the others. It does not allocate, and
/// returns from a fault only after the guest's handler has. Signals must be blocked.
pub fn deliver_reserved(worker: &WorkerGlobals, signal: i32, frame: &mut SignalFrame) {
    let Some(action) = choose_action(worker, signal, frame) else { return };
    let own = if has_flag(&action, libc::SA_NODEFER) { 0 } else { bit(signal) };
    let (real, blocked) = (frame.mask(), action.mask | own);
    signals::change_mask(libc::SIG_SETMASK, mask::for_kernel(real | blocked, real));
    run(action.handler, signal, frame, mask::seen(blocked));
}

/// The action whose handler is to run now, if the signal does not end the worker.
#[inline(never)]
fn choose_action(
    worker: &WorkerGlobals,
    signal: i32,
    frame: &mut SignalFrame,
) -> Option<KernelAction> {
    let is_sent = frame.info().code <= 0;
    // One that arrives although the kernel had it blocked was let in by `sigsuspend` or its like.
    // Only asked where it matters: under musl, a heap overflow soon reaches the thread's variables.
    let real = frame.mask();
    let is_blocked = || (mask::seen(real) ^ real) & bit(signal) != 0;
    if is_sent && is_blocked() && signal != libc::SIGSYS {
        frame.leave_pending();
        return None;
    }
    let end = if is_sent { Termination::Signal(signal) } else { explain(worker, signal, frame) };
    // The main thread's signal stack is not the guest's, whose handler would have had no room.
    let has_room = !matches!(end, Termination::StackOverflow(_))
        || frame.stack().start != worker.config.signal_stack.start;
    let is_allowed = match signal {
        libc::SIGSYS => is_sent,
        _ => worker.config.policy.allows(Switches::FAULT_HANDLERS) && (is_sent || !is_blocked()),
    };
    if termination::has_begun() || !(is_sent || is_allowed && has_room) {
        terminate(worker, end);
    }
    let mut actions = ActionTable::lock();
    let action = actions.get(signal);
    if is_allowed && has_handler(&action) {
        if has_flag(&action, libc::SA_RESETHAND) {
            actions.set(signal, KernelAction { handler: libc::SIG_DFL, ..action });
        }
        return Some(action);
    }
    drop(actions);
    if is_sent && action.handler == libc::SIG_IGN { None } else { terminate(worker, end) }
}

fn explain(worker: &WorkerGlobals, signal: i32, frame: &mut SignalFrame) -> Termination {
    let info = frame.info();
    let crash = Crash::new(signal, info.code, info.address, frame.machine());
    let sp = registers::stack_pointer(frame.machine());
    if signal == libc::SIGSEGV && worker.config.is_stack_overflow(crash.address, sp) {
        Termination::StackOverflow(Some(crash.instruction))
    } else {
        Termination::Crash(crash)
    }
}

/// Calls `handler`, which is to see the reserved signals among `blocked` as blocked.
fn run(handler: usize, signal: i32, frame: &mut SignalFrame, blocked: u64) {
    let interrupted = Interrupted::enter(frame, blocked);
    // The handler's own code is in no such call, nor is what it may jump to.
    let replaced_call = stand_in_for(None);
    match replaced_call {
        // SAFETY: libc has installed it for this signal, and `call` is its own instruction.
        Some(call) if signal == SIGCANCEL => unsafe { frame.pass_as_if_at(call, handler, signal) },
        // SAFETY: the guest has installed it for this signal, so the kernel would have called it.
        _ => unsafe { frame.pass_to(handler, signal) },
    }
    stand_in_for(replaced_call);
    interrupted.leave(frame);
}
