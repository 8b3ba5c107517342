//! Starts, cancels, resets and ends all of a runtime's guests.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use sandgate_core::fault::{FaultKind, Outcome};

use super::{Lease, Runtime};
use crate::backends::ActiveBackend;
use crate::pool::{SlotChoice, Ticket};

impl Runtime {
    /// Leaves out those that sessions have, which this very thread may be holding.
    pub(super) fn unreserved_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.pool.slots.len()).filter(|index| !self.pool.slots[*index].is_reserved())
    }

    pub fn started(&self) -> Outcome<Arc<ActiveBackend>> {
        self.source.backend().map_or_else(
            || Ok(Arc::clone(&self.acquire(SlotChoice::Any)?.ready_guest(None)?.backend)),
            Ok,
        )
    }

    pub fn warm_up(&self) -> Outcome<()> {
        for (ready, index) in self.unreserved_slots().enumerate() {
            match self.acquire(SlotChoice::Slot(index))?.ready_guest(None).map(drop) {
                // Callers will share those that there is room for.
                Err(cause) if cause.lacks_room && ready != 0 => return Ok(()),
                outcome => outcome?,
            }
        }
        self.spare_runtime().map_or(Ok(()), Self::warm_up)
    }

    /// Ends its running and queued calls, and those of its sessions.
    pub fn cancel(&self) {
        self.pool.cancel();
        if self.session.is_none() {
            self.source.roster.sessions().for_each(|session| session.pool.cancel());
        }
    }

    pub fn reset(&self) {
        if self.session.is_some() {
            return self.reset_slots();
        }
        self.discard_spares();
        self.source.left_starts.abandon();
        self.reset_slots();
        self.shelf.get().inspect(|shelf| shelf.reset_slots());
        self.refill_spares();
    }

    fn reset_slots(&self) {
        for (index, slot) in self.pool.slots.iter().enumerate() {
            match Lease::try_acquire(self, index) {
                Some(mut lease) => {
                    lease.run_last_destructors(None);
                    lease.discard();
                }
                None => slot.mark_for_reset(),
            }
        }
    }

    pub fn shutdown(&self) {
        if self.session.is_some() {
            return drop(self.give_instance_back());
        }
        self.source.left_starts.abandon();
        self.source.release_backend(|_| true);
        self.end_guests();
        self.shelf.get().inspect(|shelf| shelf.end_guests());
        self.end_spares();
        self.source.snapshots.release();
        // A call that was running may have started the backend again, for a guest that has now ended.
        self.source.release_backend(|active| Arc::strong_count(active) == 1);
    }

    pub(super) fn end_guests(&self) {
        self.pool.started.store(0, Relaxed);
        for (index, slot) in self.pool.slots.iter().enumerate() {
            match self.acquire_from_sessions(index) {
                Ok(mut lease) => {
                    lease.run_last_destructors(None);
                    lease.end_guest();
                }
                // This thread is in a callback of that instance.
                Err(_) => slot.mark_for_reset(),
            }
        }
    }

    /// Waits for running calls, but takes a slot away from each session that gets it first.
    fn acquire_from_sessions(&self, index: usize) -> Outcome<Lease<'_>> {
        let mut patience = Duration::from_millis(10);
        loop {
            let has_it = |session: &Arc<Self>| session.has_reserved(self, index);
            if self.pool.slots[index].is_reserved() {
                self.source
                    .roster
                    .sessions()
                    .filter(has_it)
                    .try_for_each(|it| it.give_instance_back())?;
            }
            let ticket = Ticket::OWN_WORK.until(Instant::now().checked_add(patience));
            match Lease::acquire(self, SlotChoice::Slot(index), ticket, None) {
                // It grows, so that at some point it outlasts a queue that never empties.
                Err(cause) if cause.kind == FaultKind::Timeout => patience *= 2,
                Err(cause) => return Err(cause),
                Ok(mut lease) => {
                    lease.ticket = Ticket::OWN_WORK;
                    return Ok(lease);
                }
            }
        }
    }

    /// Only calls that came by a handle, or whose futures have gone, can be left by now.
    pub(super) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.pool.cancel();
        self.shutdown();
        self.has_closed.store(true, SeqCst);
        #[cfg(feature = "async")]
        self.threads.close();
        self.source.roster.remove(self, || {
            self.counters.calls_of_sessions.fetch_add(self.pool.calls(), Relaxed);
        });
    }
}
