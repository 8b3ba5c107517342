//! Gets a slot's guest ready for a call: the work that has come up since its last one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sandgate_core::fault::{Cause, FaultKind, Outcome};

use super::{Lease, limits};
use crate::backends::RunningGuest;
use crate::pool::Watch;

impl Lease<'_> {
    /// The guest, ready for a call. A stop of `outer` also stops the work that this takes.
    #[inline]
    pub(super) fn ready_guest(&mut self, outer: Option<&Watch>) -> Outcome<&mut RunningGuest> {
        if self.slot().needs_maintenance.load(Relaxed) {
            self.maintain(outer).inspect_err(|_| self.slot().request_maintenance())?;
        }
        Ok(self.guest())
    }

    /// Like [`Self::ready_guest`], but goes on to another slot if there is no room for this one's.
    #[inline]
    pub(super) fn ready_any_guest(&mut self, outer: Option<&Watch>) -> Outcome<&mut RunningGuest> {
        if self.slot().needs_maintenance.load(Relaxed) {
            self.maintain_or_move(outer)?;
        }
        Ok(self.guest())
    }

    #[cold]
    fn maintain_or_move(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        loop {
            match self.ready_guest(outer).map(drop) {
                Err(cause) if cause.lacks_room && self.owner().pool.has_room() => {}
                outcome => return outcome,
            }
            match outer {
                Some(watch) => watch.pause(|| self.move_to_slot_with_room(outer))?,
                None => self.move_to_slot_with_room(None)?,
            }
        }
    }

    #[cold]
    fn maintain(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        let (runtime, slot) = (self.owner(), self.slot());
        // Cleared first, so that a request that comes in meanwhile is not lost.
        slot.needs_maintenance.store(false, SeqCst);
        self.ticket.check(runtime)?;
        if runtime.is_closed.load(SeqCst) {
            let text = "the handle's sandbox or session has been dropped";
            return Err(Cause::new(FaultKind::StaleHandle, text));
        }
        self.discard_if_due(outer);
        if let Some(cause) = slot.drops.take_fault() {
            return Err(cause);
        }
        self.find_guest(outer)?;
        runtime.watch_for_idle();
        // A stop that came while the slot had no guest has reached none.
        self.ticket.check(runtime)?;
        self.guest().is_rewound = false;
        if self.guest().has_dropped_buffers() {
            limits::between_calls(self, outer, RunningGuest::unmap_dropped_buffers)?;
        }
        runtime.source.setups.catch_up(self, outer)?;
        self.run_destructors_before_call(outer)
    }

    fn find_guest(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        let watch = &self.slot().watch;
        let _link = outer.map(|outer| outer.link(watch));
        self.slot().lacks_room.store(false, SeqCst);
        if !self.has_guest() {
            self.claim_instance(watch)?;
        }
        if self.take_spare_if_quicker() {
            self.end_if_outdated(outer);
        }
        if !self.has_guest() {
            self.install(self.start_guest(watch).inspect_err(|cause| self.note_lack(cause))?)?;
            self.owner().refill_spares();
        }
        Ok(())
    }

    /// Keeps waiting callers from the slots whose guests would find no room either.
    fn note_lack(&self, cause: &Cause) {
        if !cause.lacks_room {
            return;
        }
        let (runtime, pool) = (self.owner(), &self.owner().pool);
        self.slot().lacks_room.store(true, SeqCst);
        let unused = pool.started.load(Relaxed)..pool.slots.len();
        for index in unused.filter(|index| !pool.slots[*index].lacks_room.load(SeqCst)) {
            if let Some(mut lease) = Lease::try_acquire(runtime, index) {
                lease.slot().lacks_room.store(!lease.has_guest(), SeqCst);
            }
        }
        if pool.has_room() && !pool.has_lacked_room.swap(true, Relaxed) {
            tracing::warn!(target: "sandgate", sandbox = &*runtime.settings.name, reason = %cause, "no room for more instances");
        }
    }

    pub(super) fn discard_if_due(&mut self, outer: Option<&Watch>) {
        // An earlier call had ended by the time that it was stopped. The next call hears only of a
        // stop that the guest has earned.
        let is_late =
            |cause: Box<Cause>| matches!(cause.kind, FaultKind::Cancelled | FaultKind::Timeout);
        if self.slot().watch.stop_cause().is_some_and(|cause| !self.has_guest() || is_late(cause)) {
            self.discard();
        }
        if self.slot().is_due_for_discard() || self.is_worn_out() {
            self.run_last_destructors(outer);
            self.discard();
        }
        self.end_if_outdated(outer);
    }

    /// Whether the guest has served its `max_calls`, and nothing needs it.
    fn is_worn_out(&mut self) -> bool {
        self.has_guest() && self.guest().has_served_enough() && !self.guest().has_live_handles()
    }

    /// After a call that may have been the guest's last. Returns whether to discard it.
    #[cold]
    pub(super) fn is_done_with_guest(&mut self, outer: Option<&Watch>) -> bool {
        if self.guest().is_transient {
            return true;
        }
        // Otherwise the drop of its last handle has it looked at again.
        let is_worn_out = self.is_worn_out();
        if is_worn_out {
            self.run_last_destructors(outer);
        }
        is_worn_out
    }

    /// Whether a guest that has waited on the side must not be handed out. A thread that a `setup`
    /// has started may have taken it over the memory limit.
    pub(super) fn is_unfit(&mut self) -> bool {
        self.slot().watch.is_stopped()
            || (self.has_guest() && self.guest().instance.is_overexposed())
    }

    /// Ends a guest that starts from another snapshot than the one in force, unless a session is
    /// using it.
    fn end_if_outdated(&mut self, outer: Option<&Watch>) {
        let runtime = self.owner();
        if self.has_guest()
            && self.guest().snapshot != runtime.source.snapshots.number()
            && (runtime.session.is_none() || self.guest().calls == 0)
        {
            self.run_last_destructors(outer);
            self.end_guest();
        }
    }
}
