//! A sandbox's state in one process: its backend, its pool and its counts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use sandgate_core::fault::Outcome;
use sandgate_core::host::RefusalLog;
use sandgate_core::os::{fork, lock};

use super::setups::Setups;
use super::{Lease, Sandbox};
use crate::backends::{self, ActiveBackend, NewGuest};
use crate::pool::{Counters, Pool, PoolOwner, SlotChoice};
use crate::settings::Settings;
use crate::settings::environment::explains_refusals;

pub struct Runtime {
    pub sandbox: &'static Sandbox,
    pub pool: Pool,
    backend: Mutex<Option<Arc<ActiveBackend>>>,
    pub setups: Setups,
    /// The process that it belongs to.
    pub generation: u64,
    pub counters: Counters,
    pub refusals: Arc<RefusalLog>,
}

impl PoolOwner for Runtime {
    #[inline(always)]
    fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    fn settings(&self) -> &Settings {
        &self.sandbox.settings
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }
}

impl Runtime {
    /// `parent` is the state that a forked child has inherited.
    pub fn new(sandbox: &'static Sandbox, parent: Option<&Self>) -> Self {
        Self {
            sandbox,
            pool: Pool::new(sandbox.settings.instances),
            backend: Mutex::default(),
            setups: Setups::new(parent.map(|parent| &parent.setups)),
            generation: fork::generation(),
            counters: Counters::default(),
            refusals: RefusalLog::new(sandbox.settings.name, explains_refusals()),
        }
    }

    /// Takes a slot, and waits for one if need be.
    pub(super) fn acquire(&'static self, wanted: SlotChoice) -> Outcome<Lease> {
        Lease::acquire(self, wanted, None)
    }

    /// Starts a guest, and the backend first if need be.
    pub fn spawn(&self) -> Outcome<(Arc<ActiveBackend>, NewGuest)> {
        let mut slot = lock(&self.backend);
        let Some(active) = slot.clone() else {
            let (active, first) =
                backends::start(&self.sandbox.settings, self.sandbox.identity(), &self.refusals)?;
            return Ok((Arc::clone(slot.insert(Arc::new(active))), first));
        };
        drop(slot);
        active.backend.spawn().map(|spawned| (active, spawned))
    }

    pub fn started(&'static self) -> Outcome<Arc<ActiveBackend>> {
        let running = lock(&self.backend).clone();
        running.map_or_else(
            || Ok(Arc::clone(&self.acquire(SlotChoice::Any)?.ready_guest(None)?.backend)),
            Ok,
        )
    }

    pub fn warm_up(&'static self) -> Outcome<()> {
        (0..self.pool.slots.len()).try_for_each(|index| {
            self.acquire(SlotChoice::Slot(index))?.ready_guest(None).map(drop)
        })
    }

    pub fn reset(&'static self) {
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

    pub fn shutdown(&'static self) {
        *lock(&self.backend) = None;
        self.pool.started.store(0, Relaxed);
        for (index, slot) in self.pool.slots.iter().enumerate() {
            match self.acquire(SlotChoice::Slot(index)) {
                Ok(mut lease) => {
                    lease.run_last_destructors(None);
                    lease.end_guest();
                }
                // This thread is in a callback of that instance.
                Err(_) => slot.mark_for_reset(),
            }
        }
        // A call that was running may have started the backend again, for a guest that has now ended.
        lock(&self.backend).take_if(|active| Arc::strong_count(active) == 1);
    }
}
