//! What ends a call wherever it is, from the queue to its last callback.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, Outcome};

use super::PoolOwner;
use crate::settings::Settings;

#[derive(Clone, Copy)]
pub struct Ticket {
    /// How often the pool had been cancelled when the call began.
    cancels: u64,
    pub deadline: Option<Instant>,
    /// Whether a full queue turns it away.
    pub(super) may_be_refused: bool,
}

pub fn cancelled() -> Box<Cause> {
    Cause::new(FaultKind::Cancelled, "the call was cancelled")
}

pub fn out_of_time(settings: &Settings) -> Box<Cause> {
    let has_expired = settings.expires.is_some_and(|end| end <= Instant::now());
    let text = match settings.deadline.filter(|_| !has_expired) {
        Some(deadline) => format!("not done within the deadline of {deadline:?}"),
        None => "the session's time is up".into(),
    };
    Cause::new(FaultKind::Timeout, text)
}

impl Ticket {
    /// For the host's own work, which waits for as long as it takes.
    pub const OWN_WORK: Self = Self { cancels: u64::MAX, deadline: None, may_be_refused: false };

    /// For a call that begins now.
    #[inline(always)]
    pub fn issue(owner: &impl PoolOwner) -> Outcome<Self> {
        let (cancels, settings) = (owner.pool().cancels.load(Relaxed), owner.settings());
        let ticket = Self { cancels, deadline: None, may_be_refused: true };
        if settings.deadline.is_none() && settings.expires.is_none() {
            return Ok(ticket);
        }
        ticket.timed(settings)
    }

    #[inline(never)]
    fn timed(self, settings: &Settings) -> Outcome<Self> {
        if settings.expires.is_some_and(|end| end <= Instant::now()) {
            return Err(out_of_time(settings));
        }
        Ok(self.until(settings.end_of_call_from_now()))
    }

    /// Ends at `end`, if that is sooner.
    #[must_use]
    pub fn until(self, end: Option<Instant>) -> Self {
        Self { deadline: self.deadline.into_iter().chain(end).min(), ..self }
    }

    /// Gives it a place in the pool's backlog, unless the queue is full. It keeps that place.
    #[cfg(feature = "async")]
    pub fn join_backlog(self, owner: &impl PoolOwner) -> Outcome<Self> {
        let pool = owner.pool();
        if let Some(limit) = owner.settings().max_queue.filter(|limit| pool.queued() >= *limit) {
            return Err(super::queue::busy(limit));
        }
        pool.backlog.fetch_add(1, SeqCst);
        Ok(Self { may_be_refused: false, ..self })
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Fails if the call is not to go on.
    pub fn check(&self, owner: &dyn PoolOwner) -> Outcome<()> {
        // Either this sees a cancel, or that sees the slot that the caller has taken.
        fence(SeqCst);
        if owner.pool().cancels.load(SeqCst) > self.cancels {
            return Err(cancelled());
        }
        match self.time_left() {
            Some(Duration::ZERO) => Err(out_of_time(owner.settings())),
            _ => Ok(()),
        }
    }

    /// Like [`Self::check`], for a call that has waited for an instance.
    pub fn check_in_queue(&self, owner: &dyn PoolOwner) -> Outcome<()> {
        self.check(owner).map_err(|cause| match cause.kind {
            FaultKind::Timeout => {
                Cause::new(cause.kind, "no instance was free before the deadline")
            }
            _ => cause,
        })
    }
}
