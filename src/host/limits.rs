//! Runs a guest under its sandbox's limits. Every turn that a guest gets goes through here, unless
//! there is nothing to enforce.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, Outcome};

use super::Lease;
use crate::backends::RunningGuest;
use crate::pool::Watch;

/// Links a call to the outer one until it ends, also when a callback panics.
struct Linked<'a>(&'a Watch, Option<&'static Watch>);

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.0.set_inner(self.1);
    }
}

/// Times a guest, by its backend's count if there is one.
enum Stopwatch {
    Counted(Duration),
    Clock(Instant),
}

impl Stopwatch {
    #[inline]
    fn start(guest: &RunningGuest) -> Self {
        guest.instance.time_run().map_or_else(|| Self::Clock(Instant::now()), Self::Counted)
    }

    #[inline]
    fn read(self, guest: &RunningGuest) -> Duration {
        match self {
            Self::Counted(start) => guest
                .instance
                .time_run()
                .and_then(|now| now.checked_sub(start))
                .unwrap_or(Duration::MAX),
            Self::Clock(start) => start.elapsed(),
        }
    }
}

/// Runs `work` as call number `call`. A stop of `outer` also stops it.
pub fn watch<T>(
    lease: &mut Lease,
    call: u64,
    outer: Option<&Watch>,
    work: impl FnOnce(&mut Lease) -> Outcome<T>,
) -> Outcome<T> {
    let (watch, settings) = (&lease.slot().watch, &lease.owner().settings);
    let stopwatch = settings.memory_limit.map(|_| Stopwatch::start(lease.guest()));
    watch.begin(call, settings)?;
    let link = outer.map(|outer| Linked(outer, outer.set_inner(Some(watch))));
    let done = work(lease);
    drop(link);
    match (watch.end(), done) {
        // What the guest wrote to stderr, and was refused, still helps.
        (Some(stop_cause), Err(cause)) => {
            Err(Box::new(Cause { stderr: cause.stderr, refusals: cause.refusals, ..*stop_cause }))
        }
        (Some(stop_cause), Ok(_)) => Err(stop_cause),
        (None, Ok(value)) => {
            let took = stopwatch.map(|stopwatch| stopwatch.read(lease.guest()));
            watch.check_memory(took, settings).map_or(Ok(value), Err)
        }
        (None, Err(cause)) => Err(cause),
    }
}

/// A number for work of the host's own. Calls are numbered below these, so that the watchdog can
/// tell such work from the calls around it.
pub fn maintenance_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 62);
    NEXT.fetch_add(1, Relaxed)
}

/// Runs a step of the backend's that may need the guest, such as mapping a buffer. If it fails,
/// the guest is discarded.
pub fn between_calls<T>(
    lease: &mut Lease,
    outer: Option<&Watch>,
    step: impl FnOnce(&mut RunningGuest) -> Outcome<T>,
) -> Outcome<T> {
    lease.must_discard = true;
    let value = if outer.is_some() || lease.guest().has_limits {
        watch(lease, maintenance_number(), outer, |lease| step(lease.guest()))
    } else {
        step(lease.guest())
    }?;
    lease.must_discard = false;
    Ok(value)
}
