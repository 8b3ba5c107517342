//! The place of one instance, and the work that other threads leave for its next holder.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, Weak};

use crossbeam_queue::SegQueue;
use sandgate_core::fault::Cause;
use sandgate_core::objects::is_borrower;
use sandgate_core::os::lock;

use super::{PoolOwner, Watch};
use crate::backends::RunningGuest;

/// The holder of a slot that counts for a session. Its own guest is idle meanwhile.
pub(super) const RESERVED: usize = 1;
/// The holder of a slot for which another stands in, once its last caller has left.
pub(super) const RESTING: usize = 2;

#[repr(align(128))] // no two share a pair of cache lines
pub struct Slot {
    /// The thread that holds the slot, one of the constants above, or 0.
    pub(super) holder: AtomicUsize,
    /// Whether the guest needs attention before its next call.
    pub needs_maintenance: AtomicBool,
    /// Whether the last try to start its guest found no room for one. Only the holder writes it.
    pub lacks_room: AtomicBool,
    /// Only the holder writes it.
    pub calls: AtomicU64,
    /// Only the holder touches it.
    pub(super) guest: UnsafeCell<Option<RunningGuest>>,
    /// Counts the slot's guests. Only the holder writes it.
    pub(super) epoch: AtomicU64,
    /// The newest epoch that must be discarded, and the newest that may run its destructors first.
    corrupt_epoch: AtomicU64,
    reset_epoch: AtomicU64,
    /// The newest epoch that has had handles, until the last of those has gone.
    pub epoch_with_handles: AtomicU64,
    pub drops: Drops,
    pub watch: Watch,
    pub(super) owner: Weak<dyn PoolOwner>,
    pub index: usize,
}

// SAFETY: `guest` is `Send`, and is reached only through a `Lease`. There is one at a time, since
// making it takes `holder` from 0, with acquire ordering against the release that ended the last.
unsafe impl Sync for Slot {}

impl Slot {
    pub(super) fn new(owner: &Weak<dyn PoolOwner>, index: usize, holder: usize) -> Arc<Self> {
        let (calls, guest, corrupt_epoch, reset_epoch, epoch_with_handles, drops) =
            Default::default();
        Arc::new_cyclic(|this| Self {
            holder: holder.into(),
            needs_maintenance: true.into(),
            lacks_room: false.into(),
            calls,
            guest,
            epoch: 1.into(),
            corrupt_epoch,
            reset_epoch,
            epoch_with_handles,
            drops,
            watch: Watch::of(this.clone()),
            owner: owner.clone(),
            index,
        })
    }

    /// The thread that holds the slot, or 0.
    pub fn holder(&self) -> usize {
        self.holder.load(SeqCst)
    }

    #[inline]
    pub(super) fn take(&self, thread: usize) -> bool {
        self.holder.compare_exchange(0, thread, Acquire, Relaxed).is_ok()
    }

    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub fn request_maintenance(&self) {
        self.needs_maintenance.store(true, SeqCst);
    }

    /// Has the guest of `epoch` discarded before its next call.
    pub fn mark_corrupt(&self, epoch: u64) {
        self.corrupt_epoch.fetch_max(epoch, SeqCst);
        self.request_maintenance();
    }

    pub fn is_corrupt(&self) -> bool {
        self.corrupt_epoch.load(SeqCst) >= self.epoch()
    }

    /// Like [`Self::mark_corrupt`], for a guest that is still sound.
    pub fn mark_for_reset(&self) {
        self.reset_epoch.fetch_max(self.epoch(), SeqCst);
        self.request_maintenance();
    }

    pub fn is_due_for_discard(&self) -> bool {
        self.is_corrupt() || self.reset_epoch.load(SeqCst) >= self.epoch()
    }

    /// Whether a call or a session has it. A sweeper does not count, since it makes way.
    pub fn is_busy(&self) -> bool {
        let holder = self.holder.load(Relaxed);
        holder != 0 && !self.drops.is_sweeper(holder)
    }

    pub fn is_reserved(&self) -> bool {
        self.holder() == RESERVED
    }

    pub(super) fn has_handles(&self) -> bool {
        self.epoch_with_handles.load(Relaxed) == self.epoch()
    }

    pub(super) fn is_in_call(&self) -> bool {
        // The ordered load first: a cancel must not miss a slot whose caller has missed the cancel.
        self.holder() > RESTING && self.is_busy()
    }

    pub fn share(&self) -> Arc<Self> {
        self.watch.slot().expect("a slot is only reached through its `Arc`")
    }
}

/// The objects whose handles have been dropped.
#[derive(Default)]
pub struct Drops {
    /// The objects' epochs and ids.
    pending: SegQueue<(u64, usize)>,
    /// No fewer than the pending objects that borrow from others.
    borrowers: AtomicUsize,
    pub has_sweeper: AtomicBool,
    /// The sweeper's thread, or 0.
    pub sweeper: AtomicUsize,
    /// What ended the guest under the sweeper. The next call reports it.
    pub fault: Mutex<Option<Box<Cause>>>,
}

impl Drops {
    pub fn push(&self, epoch: u64, id: usize) {
        if is_borrower(id) {
            self.borrowers.fetch_add(1, SeqCst);
        }
        self.pending.push((epoch, id));
    }

    pub fn pop(&self) -> Option<(u64, usize)> {
        let (epoch, id) = self.pending.pop()?;
        if is_borrower(id) {
            self.borrowers.fetch_sub(1, SeqCst);
        }
        Some((epoch, id))
    }

    pub fn len(&self) -> usize {
        self.pending.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Whether the guest still has a borrow that the host has ended.
    pub fn has_borrowers(&self) -> bool {
        self.borrowers.load(SeqCst) != 0
    }

    pub fn is_sweeper(&self, thread: usize) -> bool {
        self.sweeper.load(Relaxed) == thread
    }

    pub fn take_fault(&self) -> Option<Box<Cause>> {
        lock(&self.fault).take()
    }
}
