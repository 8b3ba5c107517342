//! Gives the kernel an action for each that the guest has set.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sandgate_core::os::Errno;
use sandgate_core::os::signals::KernelAction;
use sandgate_core::policy::Switches;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::GuestThread;

use super::super::output;
use super::super::state::WorkerGlobals;
use super::delivery::{Fatal, Fault, STOPPING, ToGuest};
use super::mask::UNBLOCKABLE;
use super::table::{ActionTable, has_flag, has_handler};
use crate::sys::c_library::OWN_SIGNALS;
use crate::sys::signals::{self, Action, Disposition, LAST_SIGNAL, RESERVED, SA_RESTORER, bit};

const FAULTS: u64 = RESERVED & !bit(libc::SIGSYS);
/// By default these do nothing.
const HARMLESS: u64 =
    bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH);
const SA_EXPOSE_TAGBITS: i32 = 0x800;
/// The kernel drops the others, which is how a program finds out what it supports.
const KNOWN_FLAGS: i32 = libc::SA_NOCLDSTOP
    | libc::SA_NOCLDWAIT
    | libc::SA_SIGINFO
    | libc::SA_ONSTACK
    | libc::SA_RESTART
    | libc::SA_NODEFER
    | libc::SA_RESETHAND
    | SA_EXPOSE_TAGBITS
    | SA_RESTORER;

fn settable() -> impl Iterator<Item = i32> {
    (1..=LAST_SIGNAL).filter(|signal| bit(*signal) & UNBLOCKABLE == 0)
}

/// In the server: what the program's constructors have installed becomes the guest's.
pub fn adopt_handlers() {
    let mut actions = ActionTable::lock();
    for signal in settable() {
        actions.set(signal, signals::action_of(signal).unwrap_or_default());
    }
}

/// In the server, which has its own use for `SIGCHLD`: installs what its workers inherit.
pub fn install_actions(switches: Switches) -> Result<(), Errno> {
    let actions = ActionTable::lock();
    let mut inherited = settable().filter(|signal| *signal != libc::SIGCHLD);
    inherited.try_for_each(|signal| install(signal, &actions.get(signal), switches))
}

/// Drops what is left of the server's own signals.
pub fn start_in_worker(worker: &WorkerGlobals) -> Result<(), Errno> {
    let actions = ActionTable::lock();
    install(libc::SIGCHLD, &actions.get(libc::SIGCHLD), worker.config.policy.switches)?;
    settable().for_each(|signal| report_idle_handler(worker, signal, &actions.get(signal)));
    drop(actions);
    signals::change_mask(libc::SIG_SETMASK, 0);
    Ok(())
}

/// `sigaction`. Returns the old action.
pub fn swap(
    worker: &WorkerGlobals,
    signal: i32,
    new: Option<KernelAction>,
) -> Result<KernelAction, Errno> {
    let real = signals::action_of(signal)?;
    let mut actions = ActionTable::lock();
    let mut old = actions.get(signal);
    // The kernel has carried out `SA_RESETHAND`.
    if !has_handler(&real) && has_handler(&old) && has_flag(&old, libc::SA_RESETHAND) {
        old.handler = libc::SIG_DFL;
    }
    let Some(mut new) = new else { return Ok(old) };
    if bit(signal) & UNBLOCKABLE != 0 {
        return Err(libc::EINVAL);
    }
    new.flags &= u64::from(KNOWN_FLAGS as u32);
    new.mask &= !UNBLOCKABLE;
    actions.set(signal, new);
    install(signal, &new, worker.config.policy.switches)?;
    report_idle_handler(worker, signal, &new);
    if may_write_between_calls(signal, &new) {
        output::ask_for_relay(worker);
    }
    Ok(old)
}

fn may_write_between_calls(signal: i32, action: &KernelAction) -> bool {
    has_handler(action) && bit(signal) & RESERVED == 0
}

/// Whether a handler may be the first to write, when no host would hear it ask for the relay.
/// Signals must be blocked.
pub fn has_handler_that_may_write() -> bool {
    let actions = ActionTable::lock();
    // Only another thread sends libc's own.
    let mut guests = settable().filter(|signal| !OWN_SIGNALS.contains(signal));
    guests.any(|signal| may_write_between_calls(signal, &actions.get(signal)))
}

fn install(signal: i32, action: &KernelAction, switches: Switches) -> Result<(), Errno> {
    let (flags, all_but_traps) = (action.flags as i32, !bit(libc::SIGSYS));
    let real = match action.handler {
        _ if signal == libc::SIGSYS => return Ok(()),
        _ if bit(signal) & FAULTS != 0 => {
            let runs = has_handler(action) && switches.contains(Switches::FAULT_HANDLERS);
            let usual = libc::SA_ONSTACK | libc::SA_RESTART;
            Action::of::<Fault>(if runs { flags & usual } else { usual }, all_but_traps)
        }
        libc::SIG_IGN => Action::from(Disposition::Ignore),
        libc::SIG_DFL if bit(signal) & STOPPING != 0 => Action::from(Disposition::Ignore),
        libc::SIG_DFL if bit(signal) & HARMLESS != 0 => Action::from(Disposition::Default),
        libc::SIG_DFL => Action::of::<Fatal>(libc::SA_ONSTACK, all_but_traps),
        _ => Action::of::<ToGuest>(flags, action.mask),
    };
    real.install(signal)
}

/// Tells the user of the first handler that will never run.
fn report_idle_handler(worker: &WorkerGlobals, signal: i32, action: &KernelAction) {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    let switch = Switches::FAULT_HANDLERS;
    let is_idle = bit(signal) & FAULTS != 0 && !worker.config.policy.allows(switch);
    if is_idle && has_handler(action) && !IS_REPORTED.swap(true, SeqCst) {
        worker.refused(RefusedCall::new(libc::SYS_rt_sigaction, 0, Some(switch)));
    }
}
