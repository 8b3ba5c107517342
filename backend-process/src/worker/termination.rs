//! Tells the host how a worker has ended. This runs in signal handlers.

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use sandgate_core::fault::Termination;
use sandgate_core::guest::backtrace;
use sandgate_core::os::process::thread_id;

use super::output;
use super::state::WorkerGlobals;
use crate::coverage;
use crate::sys::process::exit_worker;
use crate::sys::signals::{self, RESERVED};
use crate::transport::turn;

/// The thread that reports the end, or 0.
static REPORTER: AtomicI32 = AtomicI32::new(0);

pub fn has_begun() -> bool {
    REPORTER.load(SeqCst) != 0
}

/// Tells the host, and ends the process.
#[inline(never)] // keeps what it has to clean up out of the frames that a cancellation unwinds
pub fn terminate(worker: &WorkerGlobals, termination: Termination) -> ! {
    let reporter = REPORTER.compare_exchange(0, thread_id(), SeqCst, SeqCst);
    signals::change_mask(libc::SIG_SETMASK, !RESERVED);
    match reporter {
        Ok(_) => {
            output::flush_copies_at_the_end(worker);
            worker.status.record(termination);
            coverage::hand_in();
            if worker.crash_log.frames().next().is_none() {
                backtrace::record(true);
            }
        }
        // The backtrace has faulted.
        Err(reporter) if reporter == thread_id() => {}
        Err(_) => loop {
            std::thread::sleep(Duration::from_secs(1));
        },
    }
    turn::pass(worker.turn, turn::HOST);
    // A host on this CPU would otherwise wait until all the memory has been freed.
    rustix::thread::sched_yield();
    exit_worker(1)
}
