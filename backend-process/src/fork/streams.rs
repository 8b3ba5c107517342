//! Forks so that the child can use std's stdout and stderr.
//!
//! A lock that another thread holds at a fork stays locked in the child, so the forking thread
//! should hold both. But a program may keep one locked for its whole run, and std offers no
//! `try_lock`. So a helper finds out first whether the lock can be had.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use nix::unistd::ForkResult;
use sandgate_core::os::fork::{self, PerProcess};
use sandgate_core::os::lock;
use sandgate_core::os::threads::{self, Thread};

use super::lock_probe::{self, LockHeld, StdStream};
use super::lost_locks;
use crate::sys::c_library;
use crate::wait;

/// A lock that is free, or held for one line, comes within this time.
const SHORT_WAIT: Duration = Duration::from_millis(5);
/// A lock that has not come within this time counts as held for good.
const LONG_WAIT: Duration = Duration::from_millis(500);

/// Whether the process has one thread.
pub fn is_single_threaded() -> bool {
    // A directory has two links, and one more for each directory in it.
    std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3)
}

/// Runs `fork` with the streams locked where that is possible.
/// A host names the `sandbox`, and first writes out what its stdout holds.
pub fn with_locks(
    sandbox: Option<&str>,
    fork: impl FnOnce() -> io::Result<ForkResult>,
) -> io::Result<ForkResult> {
    static WAITERS: PerProcess<[LockWaiter; 2]> = PerProcess::new();
    let (stdout, stderr, waiters) = (io::stdout(), io::stderr(), WAITERS.get());
    // In a forked host, a thread that no longer exists may hold a lock.
    let is_sure = fork::generation() == 0 && is_single_threaded();
    let locks = StdStream::BOTH
        .map(|stream| if is_sure { Ok(()) } else { waiters[stream as usize].try_lock(stream) });
    let can_lock = locks.map(|lock| lock.is_ok());
    let mut held = (can_lock[0].then(|| stdout.lock()), can_lock[1].then(|| stderr.lock()));
    if let Some(stdout) = held.0.as_mut().filter(|_| sandbox.is_some()) {
        let _ = stdout.flush();
    }
    let forked = fork()?;
    drop(held);
    if forked.is_child() {
        // SAFETY: the child of a fork has one thread.
        unsafe { c_library::unlock_streams() };
        for (stream, lock) in StdStream::BOTH.into_iter().zip(locks) {
            lock.unwrap_or_else(|lost| lost_locks::record(stream, lost));
        }
    }
    if let Some(sandbox) = sandbox.filter(|_| forked.is_parent() && can_lock != [true; 2]) {
        let hint = "another thread keeps stdout or stderr locked, so a guest that prints to it from Rust faults";
        tracing::warn!(target: "sandgate", sandbox, hint, "forked with a locked stream");
    }
    Ok(forked)
}

/// The thread that is waiting for one stream's lock, and since when. There is one at most.
#[derive(Default)]
struct LockWaiter(Mutex<Option<(Thread, Instant)>>);

impl LockWaiter {
    /// Finds out whether this thread would get the lock.
    fn try_lock(&self, stream: StdStream) -> Result<(), LockHeld> {
        let mut waiter = lock(&self.0);
        // Joined, so that it is not halfway through its end at the fork.
        let join = |(thread, _): (Thread, Instant)| thread.join();
        waiter.take_if(|(thread, _)| thread.is_finished()).map(join);
        if waiter.is_none() {
            *waiter = threads::spawn(c"sandgate stream", move || stream.lock_and_unlock())
                .ok()
                .map(|thread| (thread, Instant::now()));
        }
        let mut passes_within = |limit: Duration| {
            let Some((thread, since)) = &*waiter else { return false };
            wait::with_backoff(limit.saturating_sub(since.elapsed()), |_| thread.is_finished())
                && waiter.take().map(join).is_some()
        };
        // The waiter cannot tell whether it is this thread that holds the lock.
        let probe = || lock_probe::probe(stream);
        if passes_within(SHORT_WAIT) || probe().is_ok() || passes_within(LONG_WAIT) {
            Ok(())
        } else {
            probe()
        }
    }
}
