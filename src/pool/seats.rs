//! Which slot stands at each index of a pool.
//!
//! A thread that is stuck in the host's own callback cannot be made to give its slot back. So it
//! keeps that slot, and another takes the seat. Nothing that the thread borrows changes under it.

use std::ops::Index;
use std::sync::atomic::{AtomicPtr, Ordering::*};
use std::sync::{Arc, Mutex, Weak};

use sandgate_core::os::lock;

use super::slot::RESTING;
use super::{PoolOwner, Slot};

/// Invariant: each of `seated` points to a slot in `all`, which only grows.
pub struct Seats {
    seated: Box<[AtomicPtr<Slot>]>,
    all: Mutex<Vec<Arc<Slot>>>,
}

impl Seats {
    pub(super) fn new(count: usize, owner: &Weak<dyn PoolOwner>) -> Self {
        let all = Vec::from_iter((0..count).map(|index| Slot::new(owner, index, 0)));
        let seated = all.iter().map(|slot| Arc::as_ptr(slot).cast_mut().into()).collect();
        Self { seated, all: all.into() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.seated.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&Slot> {
        // SAFETY: by the invariant, the slot lives as long as `self`.
        self.seated.get(index).map(|slot| unsafe { &*slot.load(Acquire) })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Slot> {
        (0..self.len()).map(|index| &self[index])
    }

    /// Seats an empty slot in the place of `old`, and returns it, yet to be freed. `old` must not
    /// be freed again until it has been seated again.
    pub(super) fn stand_in_for(&self, old: &Slot) -> &Slot {
        let mut all = lock(&self.all);
        let rested = all.iter().find(|slot| slot.index == old.index && slot.holder() == RESTING);
        let new = rested.cloned().unwrap_or_else(|| {
            let new = Slot::new(&old.owner, old.index, RESTING);
            all.push(Arc::clone(&new));
            new
        });
        // No handle of either must fit the next guest.
        new.epoch.store(new.epoch().max(old.epoch()) + 1, Relaxed);
        new.calls.store(old.calls.load(Relaxed), Relaxed);
        self.seated[old.index].store(Arc::as_ptr(&new).cast_mut(), Release);
        &self[old.index]
    }
}

impl Index<usize> for Seats {
    type Output = Slot;

    #[inline]
    fn index(&self, index: usize) -> &Slot {
        self.get(index).expect("a pool has this many slots")
    }
}
