//! The server's signals, and the handlers that its workers inherit.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SaFlags, SigSet, SigmaskHow, Signal, sigprocmask};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sandgate_core::os::mapping::LARGEST_PAGE;
use sandgate_core::policy::Switches;

use crate::sys::c_library::OWN_SIGNALS;
use crate::sys::signal_frame::{SignalFrame, SignalStack};
use crate::sys::signals::{self, Action, Disposition, LAST_SIGNAL, SignalHandler, bit};
use crate::sys::stack::GuardedStack;
use crate::worker::{self, Supervisor};

/// Arrives when a worker ends, and when the host's thread that started the server does.
const WAKE_UP: Signal = Signal::SIGCHLD;

/// Drops the host's handlers. Rust's start-up has not run, so `SIGPIPE` is ignored here.
pub fn reset() {
    // libc installs the handlers of its own once, and a forked copy remembers that it has.
    for signal in (1..=LAST_SIGNAL).filter(|signal| !OWN_SIGNALS.contains(signal)) {
        let disposition = match signal {
            libc::SIGPIPE | libc::SIGXFSZ => Disposition::Ignore,
            _ => Disposition::Default,
        };
        signals::set_disposition(signal, disposition);
    }
}

/// Drops the host's mask, and returns a descriptor that is readable after each [`WAKE_UP`].
pub fn open_signalfd() -> io::Result<File> {
    let set = SigSet::from(WAKE_UP);
    sigprocmask(SigmaskHow::SIG_SETMASK, Some(&set), None)?;
    signals::set_handler::<PassToMainThread>(WAKE_UP, SaFlags::SA_RESTART)?;
    set_pdeathsig(WAKE_UP)?;
    Ok(OwnedFd::from(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?).into())
}

/// A thread that a constructor has started may take the signal, which only the main one blocks.
struct PassToMainThread;

// SAFETY: it only makes system calls, and they leave `errno` alone.
unsafe impl SignalHandler for PassToMainThread {
    fn handle(signal: i32, _: &mut SignalFrame) {
        signals::signal_main_thread(signal);
    }
}

/// Returns the main thread's signal stack.
pub fn install_supervisor(switches: Switches) -> io::Result<SignalStack> {
    let stack = GuardedStack::new(LARGEST_PAGE, 4 * LARGEST_PAGE)?.use_for_signals()?;
    // First through libc, to learn how a handler returns.
    signals::set_handler::<Supervisor>(Signal::SIGSYS, SaFlags::empty())?;
    // It stays on the guest's stack: a signal stack of the guest's may be too small for it, and a
    // handler that interrupts it must find the stack that it would without it.
    Action::of::<Supervisor>(libc::SA_NODEFER | libc::SA_RESTART, !bit(libc::SIGSYS))
        .install(libc::SIGSYS)
        .and_then(|()| worker::signals::install_actions(switches))
        .map_err(io::Error::from_raw_os_error)?;
    Ok(stack)
}
