//! The fresh guests that a sandbox keeps ready, and the thread that makes them.
//!
//! They wait in a pool on the side. A caller exchanges its slot's guest for one of them, and leaves
//! it to the thread to make a fresh guest of what it has put there.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use once_cell::race::OnceBox;
use sandgate_core::os::{lock, threads};

use super::call::empty_call;
use super::{Lease, Runtime};
use crate::pool::{Slot, SlotChoice, cancelled};

#[derive(Default)]
pub struct Spares {
    runtime: OnceBox<Arc<Runtime>>,
    refill: Mutex<Refill>,
    wake: Condvar,
}

#[derive(Default)]
struct Refill {
    /// Counts the threads that have been dismissed, and so names the one in charge.
    shift: u64,
    is_due: bool,
    has_thread: bool,
}

impl Runtime {
    /// Where the spares wait, if the sandbox has any.
    pub(super) fn spare_runtime(&self) -> Option<&Self> {
        let root = self.root();
        let make = || root.on_the_side(root.settings.spares, |settings| settings).into();
        (root.settings.spares != 0).then(|| &**root.spares.runtime.get_or_init(make))
    }

    fn spare_slots(&self) -> impl Iterator<Item = &Slot> {
        self.spare_runtime().into_iter().flat_map(|side| side.pool.slots.iter())
    }

    pub(super) fn slots_and_spares(&self) -> impl Iterator<Item = &Slot> {
        self.pool.slots.iter().chain(self.spare_slots())
    }

    /// Has the thread see to every spare that is not ready, if the sandbox has started.
    pub(super) fn refill_spares(&self) {
        let Some(side) = self.spare_runtime().filter(|_| self.source.backend().is_some()) else {
            return;
        };
        let (root, side) = (self.root(), side.share());
        let mut refill = lock(&root.spares.refill);
        refill.is_due = true;
        if refill.has_thread {
            drop(refill);
            return root.spares.wake.notify_all();
        }
        let (shift, root) = (refill.shift, root.share());
        match threads::spawn(c"sandgate spares", move || root.spares.keep_filled(&side, shift)) {
            Ok(_) => refill.has_thread = true,
            Err(error) => {
                tracing::warn!(target: "sandgate", sandbox = &*self.settings.name, %error, "no spare made");
            }
        }
    }

    /// No caller gets one of those that exist. Their thread goes too, since it may have namespaces
    /// or a filter that the host has left behind.
    pub(super) fn discard_spares(&self) {
        self.spares.dismiss_thread();
        self.spare_slots().for_each(Slot::mark_for_reset);
    }

    /// Ends them, and their thread.
    pub(super) fn end_spares(&self) {
        let Some(side) = self.spare_runtime() else { return };
        self.spares.dismiss_thread();
        side.pool.stop_calls(&cancelled());
        side.end_guests();
    }

    fn ready_spare(&self) -> Option<Lease<'_>> {
        let side = self.spare_runtime()?;
        let is_ready = |slot: &Slot| !slot.needs_maintenance.load(SeqCst);
        let candidates = side.pool.slots.iter().enumerate().filter(|(_, slot)| is_ready(slot));
        candidates.filter_map(|(index, _)| Lease::try_acquire(side, index)).find_map(|mut spare| {
            if spare.is_unfit() {
                spare.slot().mark_for_reset();
            }
            is_ready(spare.slot()).then_some(spare)
        })
    }
}

impl Spares {
    fn dismiss_thread(&self) {
        let mut refill = lock(&self.refill);
        refill.shift += 1;
        if std::mem::take(&mut refill.has_thread) {
            self.wake.notify_all();
        }
    }

    fn keep_filled(&self, side: &Runtime, shift: u64) {
        while self.wait_until_due(shift) {
            // Ending a used guest comes first, since it frees memory and is quick.
            self.for_each_unready(side, shift, |spare| spare.discard_if_due(None));
            self.for_each_unready(side, shift, |spare| {
                // The caller that misses it starts its own, and so learns why that fails.
                if let Err(cause) = spare.ready_guest(None).map(drop).and_then(|()| empty_call(spare)) {
                    tracing::warn!(target: "sandgate", sandbox = &*side.settings.name, error = %cause, "no spare made");
                }
            });
        }
    }

    /// Returns false when the thread is to end.
    fn wait_until_due(&self, shift: u64) -> bool {
        let is_idle = |refill: &mut Refill| refill.shift == shift && !refill.is_due;
        let woken = self.wake.wait_while(lock(&self.refill), is_idle);
        let mut refill = woken.unwrap_or_else(PoisonError::into_inner);
        refill.shift == shift && std::mem::take(&mut refill.is_due)
    }

    fn for_each_unready(&self, side: &Runtime, shift: u64, work: impl Fn(&mut Lease)) {
        let is_in_charge = || lock(&self.refill).shift == shift;
        for (index, slot) in side.pool.slots.iter().enumerate() {
            // Asked with the slot held, so that `shutdown` ends whatever is made here.
            if slot.needs_maintenance.load(SeqCst)
                && let Ok(mut spare) = side.acquire(SlotChoice::Slot(index))
                && is_in_charge()
            {
                work(&mut spare);
                if !is_in_charge() {
                    slot.mark_for_reset();
                }
            }
        }
    }
}

impl Lease<'_> {
    /// Exchanges a guest that is done with for a spare, if it can end later. Returns whether it has.
    pub(super) fn retire_for_spare(&mut self) -> bool {
        let Some(spare) = self.owner().ready_spare() else { return false };
        if !self.guest().retire() {
            return false;
        }
        self.take_spare(spare);
        true
    }

    /// Takes a spare instead of starting a guest, or of running the `setup`s in a rewound one.
    /// Returns whether it has.
    pub(super) fn take_spare_if_quicker(&mut self) -> bool {
        let has_setups = !self.owner().source.setups.is_empty();
        let is_quicker = !self.has_guest() || (has_setups && self.guest().is_rewound);
        let spare = is_quicker.then(|| self.owner().ready_spare()).flatten();
        spare.map(|spare| self.take_spare(spare)).is_some()
    }

    fn take_spare(&mut self, mut spare: Lease) {
        self.exchange_guests(&mut spare);
        spare.slot().mark_for_reset();
        drop(spare);
        // Without a watchdog it must not run. The next start reports that.
        if self.watch_guest().is_err() {
            self.end_guest();
        }
        self.owner().refill_spares();
    }
}
