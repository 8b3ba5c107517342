//! The requests that every guest of a sandbox runs before its first call.

use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use once_cell::race::OnceBox;
use sandgate_core::fault::Outcome;

use super::call::maintenance_call;
use super::runtime::SideRoom;
use super::{Function, Lease, Runtime};
use crate::pool::{SlotChoice, Watch};

struct SetupCall {
    /// Later ones have higher numbers.
    number: u64,
    function: Function,
    request: Vec<u8>,
    next: OnceBox<SetupCall>,
}

pub struct Setups {
    /// Those that have succeeded. The list only grows and has no lock, so a fork finds it whole.
    first: Arc<OnceBox<SetupCall>>,
    right_to_add: SideRoom,
}

impl Setups {
    /// A forked child's guests run the setups of its `parent` too.
    pub fn new(parent: Option<&Self>) -> Self {
        let first = parent.map_or_else(Arc::default, |parent| Arc::clone(&parent.first));
        Self { first, right_to_add: SideRoom::default() }
    }

    fn all(&self) -> impl Iterator<Item = &SetupCall> {
        iter::successors(self.first.get(), |setup| setup.next.get())
    }

    pub fn is_empty(&self) -> bool {
        self.first.get().is_none()
    }

    /// Runs those that the guest has not run yet.
    pub fn catch_up(&self, lease: &mut Lease, outer: Option<&Watch>) -> Outcome<()> {
        let done = lease.guest().last_setup;
        self.all().filter(|setup| setup.number > done).try_for_each(|setup| setup.run(lease, outer))
    }
}

impl SetupCall {
    fn run(&self, lease: &mut Lease, outer: Option<&Watch>) -> Outcome<()> {
        maintenance_call(lease, outer, &self.function, &self.request)?;
        lease.guest().last_setup = self.number;
        Ok(())
    }
}

impl Runtime {
    /// Runs a request in every guest that exists, or in a first one. No other thread learns of it
    /// until it has succeeded in all of them.
    pub fn add_setup(&self, function: Function, request: Vec<u8>) -> Outcome<()> {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let (setups, slots) = (&self.source.setups, &self.pool.slots);
        (0..slots.len()).try_for_each(|index| self.pool.refuse_reentry(SlotChoice::Slot(index)))?;
        let room = setups.right_to_add.open(self);
        let _right = room.acquire(SlotChoice::Slot(0))?;
        let number = NUMBERS.fetch_add(1, Relaxed);
        let setup = SetupCall { number, function, request, next: OnceBox::new() };
        let run = |mut lease: Lease| {
            lease.ready_guest(None)?;
            setup.run(&mut lease, None)
        };
        let mut has_run = false;
        for index in self.unreserved_slots() {
            let mut lease = self.acquire(SlotChoice::Slot(index))?;
            if !std::mem::replace(&mut has_run, true) || lease.has_guest() {
                run(lease)?;
            }
        }
        if !has_run {
            run(self.acquire(SlotChoice::Any)?)?;
        }
        let end = setups.all().last().map_or(&*setups.first, |last| &last.next);
        assert!(end.set(Box::new(setup)).is_ok(), "only the holder of the right adds to the list");
        // For the guests that have started meanwhile, or were passed over for a session.
        self.slots_and_spares().for_each(|slot| slot.request_maintenance());
        self.source.roster.sessions().for_each(|it| it.pool.slots[0].request_maintenance());
        self.refill_spares();
        Ok(())
    }
}
