//! A sandbox's instances, and who may use which.
//!
//! A call takes a slot with one compare-and-swap, and gives it back with one store. All else is off
//! that path: `queue` when no slot is free, and `watchdog` for the limits. Nothing here runs a guest.

mod counters;
mod alarms;
mod ticket;
mod watchdog;
mod watch;
#[allow(unsafe_code)] // shares a slot between threads
mod slot;
#[allow(unsafe_code)] // finds a seat's slot without a lock
mod seats;
mod queue;
mod reservation;
#[allow(unsafe_code)] // gives a slot's guest to the one thread that holds the slot
mod lease;
#[cfg(test)]
mod testing;

use std::cell::Cell;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Weak};

pub use alarms::Alarm;
pub use counters::Counters;
pub use lease::{Lease, LeaseOwner};
pub use reservation::Reservation;
use sandgate_core::fault::{Cause, Outcome};
use seats::Seats;
pub use slot::Slot;
pub use ticket::{Moment, Ticket, cancelled, out_of_time};
pub use watch::{FIRST_MAINTENANCE, Watch};

use crate::settings::Settings;

const AFFINITIES: usize = 16;

/// One more than the slot that a thread last used in each pool, or 0. Pools may share an entry.
struct LastUsed([Cell<u16>; AFFINITIES]);

thread_local! {
    static LAST_USED: LastUsed = const { LastUsed([const { Cell::new(0) }; AFFINITIES]) };
}

/// A number, never 0, that no other living thread has.
#[inline]
pub fn this_thread() -> usize {
    LAST_USED.with(|last| std::ptr::from_ref(last) as usize)
}

/// The slots that will do for a caller.
#[derive(Clone, Copy, PartialEq)]
pub enum SlotChoice {
    Any,
    Slot(usize),
    /// This one if it is free or only being swept, and otherwise any.
    Prefer(usize),
    /// Any, but the highest that no handle needs, since calls fill a pool from the lowest.
    Highest,
    /// Any that has room for a guest, unless none has.
    WithRoom,
}

/// What a pool needs of the sandbox that it belongs to.
pub trait PoolOwner: Send + Sync + 'static {
    fn pool(&self) -> &Pool;
    fn settings(&self) -> &Settings;
    fn counters(&self) -> &Counters;

    /// Its guest has ended, and no caller is at hand to start another.
    fn guest_has_gone(&self) {}
}

pub struct Pool {
    pub slots: Seats,
    /// How many callers are in the queue. While any is, a newcomer may not overtake it.
    waiting: AtomicUsize,
    /// How many async calls wait for a thread that will queue for them.
    pub backlog: AtomicUsize,
    /// How often its calls have been cancelled.
    cancels: AtomicU64,
    affinity: usize,
    /// How many slots, from the first, have had a guest.
    pub started: AtomicUsize,
    /// Whether one of its slots has ever lacked room for a guest.
    pub has_lacked_room: AtomicBool,
    /// How many threads have made a first call.
    newcomers: AtomicUsize,
    owner: Weak<dyn PoolOwner>,
}

impl Pool {
    pub fn new(instances: usize, owner: Weak<dyn PoolOwner>) -> Self {
        static POOLS: AtomicUsize = AtomicUsize::new(0);
        let (waiting, backlog, cancels, started, has_lacked_room, newcomers) = Default::default();
        Self {
            slots: Seats::new(instances, &owner),
            waiting,
            backlog,
            cancels,
            affinity: POOLS.fetch_add(1, Relaxed) % AFFINITIES,
            started,
            has_lacked_room,
            newcomers,
            owner,
        }
    }

    fn owner(&self) -> Arc<dyn PoolOwner> {
        self.owner.upgrade().expect("a pool is only reached through its owner")
    }

    /// Takes the lowest free slot that will do, so that the pool grows only when it must.
    fn take(&self, wanted: SlotChoice, thread: usize) -> Option<usize> {
        let take = |index: &usize| {
            let slot = &self.slots[*index];
            slot.holder.load(Relaxed) == 0 && slot.take(thread)
        };
        match wanted {
            SlotChoice::Highest => (self.candidates(wanted))
                .rfind(|index| !self.slots[*index].has_handles() && take(index))
                .or_else(|| self.candidates(wanted).rfind(take)),
            _ => self.candidates(wanted).find(take),
        }
    }

    /// The slot that this thread would rather have. New threads are spread over the guests that
    /// exist, and with them the handles that they make.
    fn preferred(&self) -> usize {
        match self.last_used() {
            index if index < self.slots.len() => index,
            _ => self.newcomers.fetch_add(1, Relaxed) % self.started.load(Relaxed).max(1),
        }
    }

    #[inline]
    fn last_used(&self) -> usize {
        usize::from(LAST_USED.with(|last| last.0[self.affinity % AFFINITIES].get())).wrapping_sub(1)
    }

    /// Fails if this thread is itself in a call on every slot that will do. The queue cannot see
    /// that when another thread waits on this one's behalf.
    pub fn refuse_reentry(&self, wanted: SlotChoice) -> Outcome<()> {
        let is_crowded = wanted == SlotChoice::Any && self.has_lacked_room.load(Relaxed);
        let wanted = if is_crowded { SlotChoice::WithRoom } else { wanted };
        let is_ours = |slot: &Slot| slot.holder.load(Relaxed) == this_thread();
        match self.candidates(wanted).all(|index| is_ours(&self.slots[index])) {
            true => Err(queue::reentrant()),
            false => Ok(()),
        }
    }

    /// Whether some slot has a guest, or may yet find room for one. A session's does not count, since
    /// the session may be waiting for this very caller.
    pub fn has_room(&self) -> bool {
        self.slots.iter().any(|slot| !slot.lacks_room.load(SeqCst) && !slot.is_reserved())
    }

    fn candidates(&self, wanted: SlotChoice) -> impl DoubleEndedIterator<Item = usize> {
        self.candidates_among(self.span(wanted), wanted)
    }

    fn is_candidate(&self, wanted: SlotChoice, index: usize) -> bool {
        self.span(wanted).contains(&index)
            && self.candidates_among(index..index + 1, wanted).next().is_some()
    }

    fn candidates_among(
        &self,
        span: Range<usize>,
        wanted: SlotChoice,
    ) -> impl DoubleEndedIterator<Item = usize> {
        let needs_room = wanted == SlotChoice::WithRoom && self.has_room();
        span.filter(move |index| !(needs_room && self.slots[*index].lacks_room.load(SeqCst)))
    }

    fn span(&self, wanted: SlotChoice) -> Range<usize> {
        match wanted {
            SlotChoice::Any | SlotChoice::Highest | SlotChoice::WithRoom => 0..self.slots.len(),
            SlotChoice::Prefer(index) if self.slots[index].is_busy() => 0..self.slots.len(),
            SlotChoice::Prefer(index) | SlotChoice::Slot(index) => index..index + 1,
        }
    }

    /// Takes a slot, if need be after those that came first.
    fn take_in_turn(
        &self,
        wanted: SlotChoice,
        ticket: Ticket,
        outer: Option<&Watch>,
    ) -> Outcome<usize> {
        let free = (self.waiting.load(Relaxed) == 0).then(|| self.take(wanted, this_thread()));
        free.flatten().map_or_else(|| queue::wait(self.owner(), wanted, ticket, outer), Ok)
    }

    /// Takes a slot where the first guess was not free.
    #[cold]
    fn take_another(
        &self,
        wanted: SlotChoice,
        ticket: Ticket,
        outer: Option<&Watch>,
    ) -> Outcome<usize> {
        let wanted = match wanted {
            SlotChoice::Any => SlotChoice::Prefer(self.preferred()),
            SlotChoice::WithRoom => wanted,
            _ => return self.take_in_turn(wanted, ticket, outer),
        };
        let index = self.take_in_turn(wanted, ticket, outer)?;
        LAST_USED.with(|last| last.0[self.affinity].set(index as u16 + 1));
        Ok(index)
    }

    /// Whether a caller waits that could use this slot.
    pub fn is_wanted(&self, index: usize) -> bool {
        queue::is_wanted(self, index)
    }

    pub fn calls(&self) -> u64 {
        self.slots.iter().map(|slot| slot.calls.load(Relaxed)).sum()
    }

    /// How many callers wait.
    pub fn queued(&self) -> usize {
        self.waiting.load(SeqCst) + self.backlog.load(SeqCst)
    }

    /// Ends the calls that have their tickets, whether they wait or run.
    pub fn cancel(&self) {
        self.cancels.fetch_add(1, SeqCst);
        queue::wake_all(self);
        self.stop_calls(&cancelled());
    }

    /// Stops the calls that are running. It does not wait for them.
    pub fn stop_calls(&self, cause: &Cause) {
        for slot in self.slots.iter().filter(|slot| slot.is_in_call()) {
            slot.watch.stop_for_good(cause);
            // The call may have just ended, and the next must not find a stopped guest.
            slot.request_maintenance();
        }
    }

    #[inline]
    fn free(&self, slot: &Slot) {
        // There is no fence between these two, so a caller that is just joining the queue can be
        // missed. It looks again soon after.
        slot.holder.store(0, Release);
        if self.waiting.load(Relaxed) != 0 {
            queue::hand_out();
        }
    }
}
