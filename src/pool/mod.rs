//! A sandbox's instances, and who may use which.
//!
//! A call takes a slot with one compare-and-swap, and gives it back with one store. All else is off
//! that path: `queue` when no slot is free, and `watchdog` for the limits. Nothing here runs a guest.

mod counters;
mod watchdog;
mod watch;
#[allow(unsafe_code)] // shares a slot between threads
mod slot;
mod queue;
#[allow(unsafe_code)] // gives a slot's guest to the one thread that holds the slot
mod lease;

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::*};

pub use counters::Counters;
use crossbeam_utils::CachePadded;
pub use lease::Lease;
use sandgate_core::fault::Outcome;
pub use slot::Slot;
pub use watch::Watch;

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
#[derive(Clone, Copy)]
pub enum SlotChoice {
    Any,
    Slot(usize),
    /// This one if it is free or only being swept, and otherwise any.
    Prefer(usize),
}

/// What a pool needs of the sandbox that it belongs to.
pub trait PoolOwner: 'static {
    fn pool(&self) -> &Pool;
    fn settings(&self) -> &Settings;
    fn counters(&self) -> &Counters;

    /// May exchange a guest that is to be discarded for a fresh one. Returns whether it has.
    fn replace_guest(lease: &mut Lease<Self>) -> bool
    where
        Self: Sized;
}

pub struct Pool {
    pub slots: Box<[CachePadded<Slot>]>,
    /// How many callers are in the queue. While any is, a newcomer may not overtake it.
    waiting: AtomicUsize,
    affinity: usize,
    /// How many slots, from the first, have had a guest.
    pub started: AtomicUsize,
    /// How many threads have made a first call.
    newcomers: AtomicUsize,
}

impl Pool {
    pub fn new(instances: usize) -> Self {
        static POOLS: AtomicUsize = AtomicUsize::new(0);
        Self {
            slots: (0..instances).map(|_| CachePadded::new(Slot::new())).collect(),
            waiting: AtomicUsize::new(0),
            affinity: POOLS.fetch_add(1, Relaxed) % AFFINITIES,
            started: AtomicUsize::new(0),
            newcomers: AtomicUsize::new(0),
        }
    }

    /// Takes the lowest free slot that will do, so that the pool grows only when it must.
    fn take(&self, wanted: SlotChoice, thread: usize) -> Option<usize> {
        self.candidates(wanted).find(|index| {
            let slot = &self.slots[*index];
            slot.holder.load(Relaxed) == 0 && slot.take(thread)
        })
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
        let is_ours = |slot: &Slot| slot.holder.load(Relaxed) == this_thread();
        match self.candidates(wanted).all(|index| is_ours(&self.slots[index])) {
            true => Err(queue::reentrant()),
            false => Ok(()),
        }
    }

    fn candidates(&self, wanted: SlotChoice) -> std::ops::Range<usize> {
        match wanted {
            SlotChoice::Any => 0..self.slots.len(),
            SlotChoice::Prefer(index) if self.slots[index].is_in_call() => 0..self.slots.len(),
            SlotChoice::Prefer(index) | SlotChoice::Slot(index) => index..index + 1,
        }
    }

    /// Takes a slot, if need be after those that came first.
    fn take_in_turn(
        &'static self,
        wanted: SlotChoice,
        owner: &dyn PoolOwner,
        outer: Option<&Watch>,
    ) -> Outcome<usize> {
        let free = (self.waiting.load(Relaxed) == 0).then(|| self.take(wanted, this_thread()));
        free.flatten().map_or_else(|| queue::wait(self, wanted, owner, outer), Ok)
    }

    /// Takes a slot where the first guess was not free.
    #[cold]
    fn take_another(
        &'static self,
        wanted: SlotChoice,
        owner: &dyn PoolOwner,
        outer: Option<&Watch>,
    ) -> Outcome<usize> {
        let SlotChoice::Any = wanted else { return self.take_in_turn(wanted, owner, outer) };
        let index = self.take_in_turn(SlotChoice::Prefer(self.preferred()), owner, outer)?;
        LAST_USED.with(|last| last.0[self.affinity].set(index as u16 + 1));
        Ok(index)
    }

    /// Whether a caller waits that could use this slot.
    pub fn is_wanted(&self, index: usize) -> bool {
        queue::is_wanted(self, index)
    }

    /// Uses the first slot as a lock, until the result is dropped.
    pub fn hold(&'static self, owner: &dyn PoolOwner) -> Outcome<impl Drop> {
        struct Held(&'static Pool);
        impl Drop for Held {
            fn drop(&mut self) {
                self.0.free(&self.0.slots[0]);
            }
        }
        self.take_in_turn(SlotChoice::Slot(0), owner, None).map(|_| Held(self))
    }

    #[inline]
    fn free(&'static self, slot: &Slot) {
        // There is no fence between these two, so a caller that is just joining the queue can be
        // missed. It looks again soon after.
        slot.holder.store(0, Release);
        if self.waiting.load(Relaxed) != 0 {
            queue::hand_out();
        }
    }
}
