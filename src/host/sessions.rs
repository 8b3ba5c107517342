//! Gives one caller a fresh guest to itself.
//!
//! A session has a runtime with one slot, and reserves one of its sandbox's. The guest that lives in
//! the reserved slot keeps any state. Between sessions, fresh guests wait on the sandbox's *shelf*.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use sandgate_core::fault::Outcome;
use sandgate_core::os::{lock, threads};

use super::{Lease, OwnedRuntime, Runtime, Sandbox};
use crate::pool::{Alarm, Reservation, Slot, SlotChoice, Ticket, Watch, out_of_time};
use crate::settings::Settings;

pub struct SessionState {
    pub parent: Arc<Runtime>,
    /// Empty while the session has no guest that can run. Its next call then waits for another.
    reservation: Mutex<Option<Reservation>>,
}

impl SessionState {
    pub(super) fn release(&self) {
        let _freed_outside_the_lock = lock(&self.reservation).take();
    }

    fn reserved_index(&self) -> Option<usize> {
        lock(&self.reservation).as_ref().map(|reservation| reservation.index)
    }
}

/// The fields are dropped in this order, so the alarm also bounds the session's last destructors.
pub struct OpenSession {
    pub sandbox: Sandbox,
    _expiry: Option<Alarm>,
    _parent: OwnedRuntime,
}

impl Runtime {
    /// Waits for an instance, and returns when its guest is ready.
    pub fn session(&self, until: Option<Instant>) -> Outcome<OpenSession> {
        let (root, ticket) = self.session_ticket(until)?;
        let session = root.open_session(Reservation::take(&root.pool, ticket, None)?, until)?;
        session.sandbox.runtime().start_session(ticket)?;
        Ok(session)
    }

    #[cfg(feature = "async")]
    pub async fn session_async(&self, until: Option<Instant>) -> Outcome<OpenSession> {
        let (root, ticket) = self.session_ticket(until)?;
        let session = root.open_session(Reservation::wait_for(&root.pool, ticket).await?, until)?;
        let runtime = session.sandbox.runtime();
        super::future::run_aside(runtime, move |runtime| runtime.start_session(ticket))?.await?;
        Ok(session)
    }

    fn session_ticket(&self, until: Option<Instant>) -> Outcome<(&Self, Ticket)> {
        let root = self.root();
        let ticket = Ticket::issue(root)?.until(until);
        ticket.check_in_queue(root).map(|()| (root, ticket))
    }

    fn open_session(&self, place: Reservation, expires: Option<Instant>) -> Outcome<OpenSession> {
        let settings = Settings {
            instances: 1,
            spares: 0,
            transient: false,
            max_queue: None,
            max_calls: None,
            idle_timeout: None,
            expires,
            ..self.settings.clone()
        };
        let state = SessionState { parent: self.share(), reservation: Some(place).into() };
        let runtime = Self::with(settings, Arc::clone(&self.source), Some(state));
        let (theirs, sandbox) =
            (Arc::clone(&runtime), Sandbox::around(OwnedRuntime::open(runtime, false)));
        let _expiry = expires.map(|time| Alarm::set(time, move || theirs.expire())).transpose()?;
        Ok(OpenSession { sandbox, _expiry, _parent: self.keep_open() })
    }

    /// `waited` is the ticket with which the caller has queued in the sandbox.
    fn start_session(&self, waited: Ticket) -> Outcome<()> {
        let ticket = Ticket::issue(self)?.until(waited.end());
        waited.check(self.root())?;
        Lease::acquire(self, SlotChoice::Slot(0), ticket, None)?.ready_guest(None).map(drop)
    }

    /// Frees the instance at once, whatever the session's owner is waiting for.
    fn expire(self: Arc<Self>) {
        self.pool.slots[0].mark_corrupt(u64::MAX);
        self.pool.stop_calls(&out_of_time(&self.settings));
        let session = Arc::clone(&self);
        if let Err(error) =
            threads::spawn(c"sandgate expiry", move || _ = session.give_instance_back())
        {
            tracing::warn!(target: "sandgate", sandbox = &*self.settings.name, %error, "an expired session keeps its instance");
        }
    }

    /// Discards a session's guest, and ends its reservation.
    /// It fails only in a callback of the session, whose guest then goes after that call.
    pub(super) fn give_instance_back(&self) -> Outcome<()> {
        let Some(session) = &self.session else { return Ok(()) };
        let lease = self.acquire(SlotChoice::Slot(0));
        let mut lease = lease.inspect_err(|_| self.pool.slots[0].mark_for_reset())?;
        if lease.has_guest() {
            lease.run_last_destructors(None);
        }
        if lease.has_guest() {
            lease.discard_finished();
        }
        if lease.has_guest()
            && let Some(mut shelved) = session.parent.shelved(session.reserved_index())
        {
            shelved.end_guest();
            shelved.exchange_guests(&mut lease);
            // Without a watchdog it must not be kept.
            if shelved.watch_guest().is_err() {
                shelved.end_guest();
            }
            shelved.owner().watch_for_idle();
        }
        lease.end_guest();
        session.release();
        Ok(())
    }

    /// Whether this is a session that has that slot of `parent`.
    pub(super) fn has_reserved(&self, parent: &Self, index: usize) -> bool {
        let index_of_own = self.session.as_ref().and_then(SessionState::reserved_index);
        std::ptr::eq(self.root(), parent) && index_of_own == Some(index)
    }

    /// Whether a guest lives in this slot of its own, or waits on the shelf beside it.
    pub fn has_guest_for(&self, slot: &Slot) -> bool {
        let shelved = self.shelf.get().map(|shelf| &shelf.pool.slots[slot.index]);
        [slot].into_iter().chain(shelved).any(|slot| slot.watch.has_guest())
    }

    /// The place on the shelf that goes with a reserved slot, unless that is being cleared.
    fn shelved(&self, index: Option<usize>) -> Option<Lease<'_>> {
        let Settings { instances, idle_timeout, .. } = self.settings;
        let make = || self.on_the_side(instances, |it| Settings { idle_timeout, ..it });
        let mut lease = Lease::try_acquire(self.shelf.get_or_init(|| make().into()), index?)?;
        lease.discard_if_due(None);
        Some(lease)
    }
}

impl Lease<'_> {
    /// In a session that has no guest: makes sure of its instance, and takes a fresh guest that
    /// the last session or `warm_up` has left there.
    pub(super) fn claim_instance(&mut self, watch: &Watch) -> Outcome<()> {
        let Some(session) = &self.owner().session else { return Ok(()) };
        let parent = &*session.parent;
        if session.reserved_index().is_none() {
            let ticket = Ticket::issue(parent)?.until(self.ticket.end());
            let reservation = Reservation::take(&parent.pool, ticket, Some(watch))?;
            *lock(&session.reservation) = Some(reservation);
        }
        if let Some(mut shelved) = parent.shelved(session.reserved_index()) {
            self.take_if_unused(&mut shelved);
        }
        if !self.has_guest()
            && let Some(reservation) = &mut *lock(&session.reservation)
        {
            Lease::visit_reserved(parent, reservation, |own| self.take_if_unused(own));
        }
        match self.has_guest() {
            true => self.watch_guest().inspect_err(|_| self.end_guest()),
            false => Ok(()),
        }
    }

    fn take_if_unused(&mut self, other: &mut Lease) {
        let newest = self.owner().source.snapshots.number();
        if other.has_guest()
            && (other.guest().calls, other.guest().snapshot) == (0, newest)
            && !other.slot().is_due_for_discard()
            && !other.is_unfit()
        {
            self.exchange_guests(other);
        }
    }
}
