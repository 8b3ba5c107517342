//! Finds out whether this thread would get the lock of one of std's streams, without waiting for
//! it.

use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use nix::sys::signal::Signal;
use nix::unistd::ForkResult;
use sandgate_core::os::mapping::SharedAtomics;
use sandgate_core::os::process::exit_now;
use sandgate_core::os::signals::replace_mask;
use sandgate_core::os::{Errno, seccomp};

use super::child::ChildProcess;
use crate::bpf::{Assembler, IF_EQUAL, LOAD, NUMBER};
use crate::sys::signal_frame::SignalFrame;
use crate::sys::signals::{self, SignalHandler};
use crate::sys::{process, registers};
use crate::wait::{self, RESPONSE_TIMEOUT};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StdStream {
    Stdout,
    Stderr,
}

impl StdStream {
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    pub fn lock_and_unlock(self) {
        match self {
            Self::Stdout => drop(io::stdout().lock()),
            Self::Stderr => drop(io::stderr().lock()),
        }
    }
}

/// A lock did not come.
#[derive(Clone, Copy)]
pub struct LockHeld {
    /// The address that a thread would sleep on, or 0 if that was not found.
    pub futex: usize,
}

/// Where the child reports the futex. It is set only in the child.
static REPORT: OnceLock<SharedAtomics<AtomicUsize>> = OnceLock::new();

/// Tries the lock in a throw-away copy of this thread, which ends where it would sleep. A timer
/// would not do: on a busy machine it can fire before the copy has reached the lock.
pub fn probe(stream: StdStream) -> Result<(), LockHeld> {
    let (unknown, filter) = (LockHeld { futex: 0 }, trap_every_futex());
    let report = SharedAtomics::<AtomicUsize>::new().map_err(|_| unknown)?;
    // SAFETY: the child exits below. It does not allocate, no other thread can have been setting
    // `REPORT`, and it ends where it would wait for the one lock that it tries.
    let child = match unsafe { process::raw_fork(None) }.map_err(|_| unknown)? {
        ForkResult::Child => {
            REPORT.get_or_init(|| report);
            exit_now(lock_under_filter(&filter, stream).is_err().into())
        }
        ForkResult::Parent { child } => ChildProcess(child),
    };
    let mut status = -1;
    if !wait::with_backoff(RESPONSE_TIMEOUT, |_| child.try_reap_into(&mut status)) {
        child.kill_and_reap();
    }
    if status == 0 { Ok(()) } else { Err(LockHeld { futex: report.load(SeqCst) }) }
}

fn trap_every_futex() -> Vec<libc::sock_filter> {
    let mut code = Assembler::default();
    let [trap, allow] = [libc::SECCOMP_RET_TRAP, libc::SECCOMP_RET_ALLOW].map(|it| code.end(it));
    let branch = code.branch(IF_EQUAL, libc::SYS_futex as u32, trap, allow);
    let start = code.step(LOAD, NUMBER, branch);
    code.finish(start)
}

/// Runs in the child, whose signals and privileges it gives up.
fn lock_under_filter(filter: &[libc::sock_filter], stream: StdStream) -> Result<(), Errno> {
    signals::set_final_handler::<ReportFutex>(Signal::SIGSYS)?;
    replace_mask(!(1 << (libc::SIGSYS - 1)));
    seccomp::forbid_new_privileges()?;
    seccomp::install(filter)?;
    stream.lock_and_unlock();
    Ok(())
}

struct ReportFutex;

// SAFETY: it makes one atomic store, and ends the process.
unsafe impl SignalHandler for ReportFutex {
    fn handle(_: i32, frame: &mut SignalFrame) {
        let [futex, ..] = registers::syscall_arguments(frame.machine());
        if let Some(report) = REPORT.get() {
            report.store(futex, SeqCst);
        }
        exit_now(1)
    }
}
