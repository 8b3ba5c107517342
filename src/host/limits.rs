//! Runs a guest under its sandbox's limits. Every turn that a guest gets goes through here, unless
//! there is nothing to enforce.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use sandgate_core::fault::{Cause, Outcome};

use super::Lease;
use crate::backends::RunningGuest;
use crate::pool::{FIRST_MAINTENANCE, Moment, Watch};

/// Times a guest by the clock, unless its backend keeps count.
struct Stopwatch(Option<Instant>);

impl Stopwatch {
    #[inline]
    fn start(guest: &RunningGuest) -> Self {
        Self(guest.nanoseconds_run.is_none().then(Instant::now))
    }

    /// In nanoseconds.
    #[inline]
    fn read(self, guest: &mut RunningGuest) -> u64 {
        if let Some(start) = self.0 {
            return start.elapsed().as_nanos() as u64;
        }
        let now = guest.instance.nanoseconds_run();
        let before = std::mem::replace(&mut guest.nanoseconds_run, now);
        now.zip(before).map_or(u64::MAX, |(now, before)| now.wrapping_sub(before))
    }
}

/// Runs `work` as call number `call`. A stop of `outer` also stops it.
pub fn watch<T>(
    lease: &mut Lease,
    call: u64,
    outer: Option<&Watch>,
    work: impl FnOnce(&mut Lease) -> Outcome<T>,
) -> Outcome<T> {
    let (watch, runtime) = (&lease.slot().watch, lease.owner());
    let settings = &runtime.settings;
    let stopwatch = settings.memory_limit.map(|_| Stopwatch::start(lease.guest()));
    // Each step of the host's own work has a whole deadline.
    let deadline = match lease.ticket.deadline {
        Moment::NEVER => Moment::end_of_call(settings),
        deadline => deadline,
    };
    watch.begin(call, deadline, settings)?;
    let link = outer.map(|outer| outer.link(watch));
    // A stop that came before the link has not reached this call.
    let done = outer.and_then(Watch::stop_cause).map_or_else(|| work(lease), Err);
    drop(link);
    match (watch.end(), done) {
        (stop_cause, Err(cause)) => Err(explain(stop_cause, cause)),
        (Some(stop_cause), Ok(_)) => Err(stop_cause),
        (None, Ok(value)) => {
            let took = stopwatch.map(|stopwatch| stopwatch.read(lease.guest()));
            watch.check_memory(took, runtime).map_or(Ok(value), Err)
        }
    }
}

/// A backend knows only that its guest was stopped, and not why.
#[cold]
fn explain(stop_cause: Option<Box<Cause>>, cause: Box<Cause>) -> Box<Cause> {
    let Some(stop_cause) = stop_cause else { return cause };
    // What the guest wrote to stderr, and was refused, still helps.
    Box::new(Cause { stderr: cause.stderr, refusals: cause.refusals, ..*stop_cause })
}

/// Even a call without limits can be cancelled.
#[cold]
#[inline(never)]
pub fn explain_unwatched(watch: &Watch, cause: Box<Cause>) -> Box<Cause> {
    explain(watch.end(), cause)
}

/// A number for work of the host's own. Calls are numbered below these, so that the watchdog can
/// tell such work from the calls around it.
pub fn maintenance_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(FIRST_MAINTENANCE);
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
        step(lease.guest()).map_err(|cause| explain_unwatched(&lease.slot().watch, cause))
    }?;
    lease.must_discard = false;
    Ok(value)
}
