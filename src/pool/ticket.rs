//! What ends a call wherever it is, from the queue to its last callback.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::fork::PerProcess;

use super::PoolOwner;
use crate::settings::Settings;

/// A time, in nanoseconds from one that is fixed for the process. Unlike an `Instant`, it fits an
/// atomic or a register.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub(super) u64);

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);

    fn origin() -> Instant {
        static ORIGIN: PerProcess<Instant> = PerProcess::new();
        *ORIGIN.get_or(Instant::now)
    }

    pub(super) fn of(time: Option<Instant>) -> Self {
        let elapsed = time.map(|time| time.saturating_duration_since(Self::origin()));
        elapsed.and_then(|it| it.as_nanos().try_into().ok()).map_or(Self::NEVER, Self)
    }

    pub(super) fn instant(self) -> Option<Instant> {
        (self != Self::NEVER).then(|| Self::origin() + Duration::from_nanos(self.0))
    }

    /// When a call that begins now must be over.
    #[inline(always)]
    pub fn end_of_call(settings: &Settings) -> Self {
        #[inline(never)]
        fn timed(settings: &Settings) -> Moment {
            let deadline = settings.deadline.and_then(|it| Instant::now().checked_add(it));
            Moment::of(deadline).min(Moment::of(settings.expires))
        }
        if settings.deadline.is_none() && settings.expires.is_none() {
            return Self::NEVER;
        }
        timed(settings)
    }
}

/// Every call has one, so it is two plain words.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// How often the pool had been cancelled when the call began, and [`HAS_PLACE`].
    cancels: u64,
    pub deadline: Moment,
}

/// A full queue does not turn this ticket away.
const HAS_PLACE: u64 = 1 << 63;

pub fn cancelled() -> Box<Cause> {
    Cause::new(FaultKind::Cancelled, "the call was cancelled")
}

pub fn out_of_time(settings: &Settings) -> Box<Cause> {
    let text = match settings.deadline.filter(|_| !has_expired(settings)) {
        Some(deadline) => format!("not done within the deadline of {deadline:?}"),
        None => "the session's time is up".into(),
    };
    Cause::new(FaultKind::Timeout, text)
}

#[inline(always)]
fn has_expired(settings: &Settings) -> bool {
    settings.expires.is_some_and(|end| end <= Instant::now())
}

impl Ticket {
    /// For the host's own work, which waits for as long as it takes.
    pub const OWN_WORK: Self = Self { cancels: u64::MAX, deadline: Moment::NEVER };

    /// For a call that begins now.
    #[inline(always)]
    pub fn issue(owner: &impl PoolOwner) -> Outcome<Self> {
        let (cancels, settings) = (owner.pool().cancels.load(Relaxed), owner.settings());
        if has_expired(settings) {
            return Err(out_of_time(settings));
        }
        Ok(Self { cancels, deadline: Moment::end_of_call(settings) })
    }

    /// Ends at `end`, if that is sooner.
    #[must_use]
    pub fn until(self, end: Option<Instant>) -> Self {
        Self { deadline: self.deadline.min(Moment::of(end)), ..self }
    }

    pub fn end(self) -> Option<Instant> {
        self.deadline.instant()
    }

    pub(super) fn may_be_refused(self) -> bool {
        self.cancels & HAS_PLACE == 0
    }

    /// Gives it a place in the pool's backlog, unless the queue is full. It keeps that place.
    #[cfg(feature = "async")]
    pub fn join_backlog(self, owner: &impl PoolOwner) -> Outcome<Self> {
        let pool = owner.pool();
        if let Some(limit) = owner.settings().max_queue.filter(|limit| pool.queued() >= *limit) {
            return Err(super::queue::busy(limit));
        }
        pool.backlog.fetch_add(1, SeqCst);
        Ok(Self { cancels: self.cancels | HAS_PLACE, ..self })
    }

    pub fn time_left(self) -> Option<Duration> {
        self.end().map(|end| end.saturating_duration_since(Instant::now()))
    }

    /// Fails if the call is not to go on.
    pub fn check(self, owner: &dyn PoolOwner) -> Outcome<()> {
        // Either this sees a cancel, or that sees the slot that the caller has taken.
        fence(SeqCst);
        if owner.pool().cancels.load(SeqCst) > self.cancels & !HAS_PLACE {
            return Err(cancelled());
        }
        match self.time_left() {
            Some(Duration::ZERO) => Err(out_of_time(owner.settings())),
            _ => Ok(()),
        }
    }

    /// Like [`Self::check`], for a call that has waited for an instance.
    pub fn check_in_queue(self, owner: &dyn PoolOwner) -> Outcome<()> {
        self.check(owner).map_err(|cause| match cause.kind {
            FaultKind::Timeout => {
                Cause::new(cause.kind, "no instance was free before the deadline")
            }
            _ => cause,
        })
    }
}
