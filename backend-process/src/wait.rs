//! Waits that end. Another process may be stopped, frozen or stuck in the kernel.

use std::time::{Duration, Instant};

use sandgate_core::os::threads;

/// How long the host waits for work that takes another process milliseconds.
pub const RESPONSE_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest that one attempt should block.
pub const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(100);

/// Repeats `attempt`, which is told the time waited so far, until it returns true or `limit` is up.
///
/// Time in which the host itself stood still does not count, so a container can be paused.
pub fn retry(limit: Duration, mut attempt: impl FnMut(Duration) -> bool) -> bool {
    let mut waited = Duration::ZERO;
    loop {
        let start = Instant::now();
        if attempt(waited) {
            return true;
        }
        waited += start.elapsed().min(2 * ATTEMPT_TIMEOUT);
        if waited >= limit {
            return false;
        }
    }
}

/// Tries to receive without sleeping until `patience` is up, and then with it. `receive` is told
/// whether it may sleep, and fails with `nothing_yet` where it would. A signal handler may call this.
pub fn eagerly<T, E: PartialEq>(
    patience: Duration,
    nothing_yet: E,
    mut receive: impl FnMut(bool) -> Result<T, E>,
) -> Result<T, E> {
    let start = Instant::now();
    while start.elapsed() < patience {
        match receive(false) {
            // The sender may be waiting for this very processor.
            Err(error) if error == nothing_yet => rustix::thread::sched_yield(),
            received => return received,
        }
    }
    receive(true)
}

/// Like [`retry`], for a check that does not block. It is late by an eighth at most.
pub fn with_backoff(limit: Duration, mut happened: impl FnMut(Duration) -> bool) -> bool {
    retry(limit, |waited| {
        happened(waited) || {
            threads::sleep((waited / 8).clamp(Duration::from_micros(10), ATTEMPT_TIMEOUT));
            false
        }
    })
}
