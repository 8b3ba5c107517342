//! Gets a slot's guest ready for a call: the work that has come up since its last one.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use sandgate_core::fault::Outcome;

use super::{Lease, limits};
use crate::backends::RunningGuest;
use crate::pool::Watch;

impl Lease {
    /// The guest, ready for a call. A stop of `outer` also stops the work that this takes.
    #[inline]
    pub(super) fn ready_guest(&mut self, outer: Option<&Watch>) -> Outcome<&mut RunningGuest> {
        if self.slot().needs_maintenance.load(Relaxed) {
            self.maintain(outer).inspect_err(|_| self.slot().request_maintenance())?;
        }
        Ok(self.guest())
    }

    #[cold]
    fn maintain(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        let (runtime, slot) = (self.owner(), self.slot());
        // Cleared first, so that a request that comes in meanwhile is not lost.
        slot.needs_maintenance.store(false, SeqCst);
        self.discard_if_due(outer);
        if let Some(cause) = slot.drops.take_fault() {
            return Err(cause);
        }
        if self.take_spare_if_quicker() {
            self.end_if_outdated(outer);
        }
        if !self.has_guest() {
            self.install(runtime.fresh_guest(outer)?)?;
            runtime.refill_spares();
        }
        self.guest().is_rewound = false;
        if self.guest().has_dropped_buffers() {
            limits::between_calls(self, outer, RunningGuest::unmap_dropped_buffers)?;
        }
        runtime.source.setups.catch_up(self, outer)?;
        self.run_destructors_before_call(outer)
    }

    pub(super) fn discard_if_due(&mut self, outer: Option<&Watch>) {
        if self.slot().is_due_for_discard() {
            self.run_last_destructors(outer);
            self.discard();
        }
        self.end_if_outdated(outer);
    }

    /// Ends a guest that starts from another snapshot than the one in force.
    fn end_if_outdated(&mut self, outer: Option<&Watch>) {
        if self.has_guest() && self.guest().snapshot != self.owner().source.snapshots.number() {
            self.run_last_destructors(outer);
            self.end_guest();
        }
    }
}
