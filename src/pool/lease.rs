//! One thread's use of one slot.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, Release};

use sandgate_core::fault::Outcome;
use sandgate_core::os::fork;

use super::slot::RESTING;
use super::{PoolOwner, Reservation, Slot, SlotChoice, Ticket, Watch, this_thread};
use crate::backends::RunningGuest;

/// What a lease needs of the sandbox that it belongs to.
pub trait LeaseOwner: PoolOwner + Sized {
    /// May exchange a guest that is to be discarded for a fresh one. Returns whether it has.
    fn replace_guest(lease: &mut Lease<'_, Self>) -> bool;

    /// Whether it has ended its guests for good.
    fn has_closed(&self) -> bool;
}

/// Invariant: the thread holds the slot, and this is its only lease on it. Each constructor has
/// just taken the slot, or has the only borrow of the reservation that holds it.
pub struct Lease<'a, O: LeaseOwner> {
    owner: &'a O,
    slot: &'a Slot,
    pub index: usize,
    pub ticket: Ticket,
    /// Whether the guest is to be discarded when the lease ends. It is set while the guest is in a
    /// call, so that an error or a panic on any path leaves a fresh one behind.
    pub must_discard: bool,
}

impl<'a, O: LeaseOwner> Lease<'a, O> {
    /// Takes a slot, and waits for one if need be. A stop of `outer` ends the wait.
    #[inline(always)]
    pub fn acquire(
        owner: &'a O,
        wanted: SlotChoice,
        ticket: Ticket,
        outer: Option<&Watch>,
    ) -> Outcome<Self> {
        let pool = owner.pool();
        let index = match wanted {
            SlotChoice::Slot(index) | SlotChoice::Prefer(index) => index,
            _ if pool.slots.len() == 1 => 0,
            _ => pool.last_used(),
        };
        if let Some(slot) = pool.slots.get(index)
            && pool.waiting.load(Relaxed) == 0
            && slot.take(this_thread())
        {
            return Ok(Self { owner, slot, index, ticket, must_discard: false });
        }
        let index = pool.take_another(wanted, ticket, outer)?;
        Ok(Self { owner, slot: &pool.slots[index], index, ticket, must_discard: false })
    }

    /// Exchanges a slot that lacks room for one that has it, and waits for that if need be.
    pub fn move_to_slot_with_room(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        let pool = self.owner.pool();
        let index = pool.take_another(SlotChoice::WithRoom, self.ticket, outer)?;
        pool.free(std::mem::replace(&mut self.slot, &pool.slots[index]));
        self.index = index;
        Ok(())
    }

    /// Takes a slot for the host's own work, if it is free.
    pub fn try_acquire(owner: &'a O, index: usize) -> Option<Self> {
        let (pool, ticket) = (owner.pool(), Ticket::OWN_WORK);
        pool.take(SlotChoice::Slot(index), this_thread())?;
        Some(Self { owner, slot: &pool.slots[index], index, ticket, must_discard: false })
    }

    /// Lends `visit` the slot that a reservation of `owner`'s holds. It must not run the guest.
    pub fn visit_reserved(
        owner: &'a O,
        reservation: &mut Reservation,
        visit: impl FnOnce(&mut Self),
    ) {
        assert!(reservation.is_in(owner.pool()));
        let (index, ticket) = (reservation.index, Ticket::OWN_WORK);
        let slot = &owner.pool().slots[index];
        // The reservation keeps the slot, so this does not free it.
        visit(&mut ManuallyDrop::new(Self { owner, slot, index, ticket, must_discard: false }));
    }

    #[inline]
    pub fn owner(&self) -> &'a O {
        self.owner
    }

    #[inline]
    pub fn slot(&self) -> &'a Slot {
        self.slot
    }

    #[inline]
    fn occupant(&mut self) -> &mut Option<RunningGuest> {
        // SAFETY: by the invariant this is the only lease on the slot, and it is borrowed mutably.
        unsafe { &mut *self.slot.guest.get() }
    }

    pub fn has_guest(&mut self) -> bool {
        self.occupant().is_some()
    }

    /// The guest, which maintenance has started before.
    #[inline]
    pub fn guest(&mut self) -> &mut RunningGuest {
        #[cold]
        fn missing() -> ! {
            unreachable!("a slot without a guest needs maintenance")
        }
        self.occupant().as_mut().unwrap_or_else(|| missing())
    }

    /// Puts a guest that has just started into the empty slot.
    pub fn install(&mut self, guest: RunningGuest) -> Outcome<()> {
        *self.occupant() = Some(guest);
        self.watch_guest()
    }

    /// Has the limits enforced on a guest that is new to the slot.
    pub fn watch_guest(&mut self) -> Outcome<()> {
        let (owner, watch) = (self.owner, &self.slot.watch);
        self.guest().follow(owner.settings());
        watch.attach(Some(self.guest().instance.control()));
        owner.pool().started.fetch_max(self.index + 1, Relaxed);
        // Its constructors may have started threads.
        if owner.settings().has_limits() { watch.ask_for_ticks(owner.settings()) } else { Ok(()) }
    }

    /// Empties the slot, and no longer watches its guest.
    pub fn take_guest(&mut self) -> Option<RunningGuest> {
        self.slot.watch.attach(None);
        self.occupant().take()
    }

    /// Takes the guest of `other`, which gets this slot's, or none. That one is not watched, so it
    /// must not be running.
    pub fn exchange_guests(&mut self, other: &mut Lease<'_, O>) {
        let (ours, theirs) = (self.take_guest(), other.take_guest());
        *other.occupant() = ours;
        *self.occupant() = theirs;
        other.next_epoch();
    }

    /// Throws the guest's state away. A guest that cannot be rewound is replaced at its next call.
    #[cold]
    pub fn discard(&mut self) {
        let is_transient = self.occupant().as_ref().is_some_and(|guest| guest.is_transient);
        self.discard_guest(is_transient);
    }

    /// Like [`Self::discard`], for a guest that has done its job.
    pub fn discard_finished(&mut self) {
        self.discard_guest(true);
    }

    fn discard_guest(&mut self, is_finished: bool) {
        self.must_discard = false;
        let watch = &self.slot.watch;
        // First, so that a reset that comes meanwhile counts against the spare that is taken below.
        self.next_epoch();
        // A stop that was meant for the old guest must not land on the new one.
        watch.attach(None);
        if !self.has_guest() {
            return;
        }
        if !O::replace_guest(self) {
            match self.guest().rewind() {
                true => watch.attach(Some(self.guest().instance.control())),
                false if is_finished => {
                    // Then the caller need not wait while its memory is freed.
                    self.guest().retire();
                    drop(self.take_guest());
                }
                false => drop(self.take_guest()),
            }
        }
        self.owner.counters().restarts.fetch_add(1, Relaxed);
        tracing::debug!(target: "sandgate", sandbox = &*self.owner.settings().name, instance = self.index, "instance restarted");
    }

    pub fn end_guest(&mut self) {
        self.must_discard = false;
        drop(self.take_guest());
        self.next_epoch();
    }

    fn next_epoch(&self) {
        self.slot.epoch.store(self.slot.epoch() + 1, Relaxed);
        self.slot.request_maintenance();
    }

    /// Drops a lease whose guest is to stay. The compiler would not inline that, since unwinding
    /// shares the code.
    #[inline(always)]
    pub fn release(self) {
        let lease = ManuallyDrop::new(self);
        assert!(!lease.must_discard);
        lease.owner.pool().free(lease.slot);
    }

    /// Returns whether the slot is to be freed.
    #[cold]
    fn discard_at_end(&mut self) -> bool {
        // In a child that a callback has forked, the guest is the parent's.
        if self.occupant().as_ref().is_some_and(|guest| guest.generation != fork::generation()) {
            return false;
        }
        self.slot.watch.end();
        if self.slot.watch.take_left_behind() {
            self.end_guest();
            self.owner.counters().restarts.fetch_add(1, Relaxed);
            self.slot.holder.store(RESTING, Release);
            return false;
        }
        self.discard();
        // It may have been closed from this very call's callback, which could not wait for that.
        if self.owner.has_closed() {
            self.end_guest();
            self.owner.guest_has_gone();
        }
        true
    }
}

impl<O: LeaseOwner> Drop for Lease<'_, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.must_discard || self.discard_at_end() {
            self.owner.pool().free(self.slot);
        }
    }
}
