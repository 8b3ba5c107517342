//! A sandbox's state in one process: its backend, its pool and its counts.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandgate_core::fault::Outcome;
use sandgate_core::host::RefusalLog;
use sandgate_core::os::{fork, lock};

use super::setups::Setups;
use super::snapshots::Snapshots;
use super::spares::Spares;
use super::{Lease, Sandbox};
use crate::backends::{self, ActiveBackend, RunningGuest, Spawn};
use crate::pool::{Counters, Pool, PoolOwner, SlotChoice};
use crate::settings::Settings;
use crate::settings::environment::explains_refusals;

/// A sandbox has one for its calls. Its spares and its snapshots are made in others, on the side.
pub struct Runtime {
    pub sandbox: &'static Sandbox,
    /// The sandbox's, unless this one is on the side.
    pub settings: Settings,
    pub pool: Pool,
    pub source: Arc<GuestSource>,
    pub(super) spares: Spares,
    /// The process that it belongs to.
    pub generation: u64,
    pub counters: Counters,
}

/// What goes into each of a sandbox's guests.
pub struct GuestSource {
    backend: Mutex<Option<Arc<ActiveBackend>>>,
    pub(super) snapshots: Snapshots,
    pub(super) setups: Setups,
    pub refusals: Arc<RefusalLog>,
}

impl PoolOwner for Runtime {
    #[inline(always)]
    fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn replace_guest(lease: &mut Lease) -> bool {
        lease.retire_for_spare()
    }
}

impl Runtime {
    /// `parent` is the state that a forked child has inherited.
    pub fn new(sandbox: &'static Sandbox, parent: Option<&Self>) -> Self {
        let source = GuestSource {
            backend: Mutex::default(),
            snapshots: Snapshots::new(parent.map(|parent| &parent.source.snapshots)),
            setups: Setups::new(parent.map(|parent| &parent.source.setups)),
            refusals: RefusalLog::new(sandbox.settings.name, explains_refusals()),
        };
        Self::with(sandbox, sandbox.settings, Arc::new(source))
    }

    /// One with `instances` slots of its own, which no caller waits for.
    pub(super) fn on_the_side(&self, instances: usize, timeout: Option<Duration>) -> Box<Self> {
        let settings = Settings { instances, spares: 0, timeout, ..self.sandbox.settings };
        Box::new(Self::with(self.sandbox, settings, Arc::clone(&self.source)))
    }

    fn with(sandbox: &'static Sandbox, settings: Settings, source: Arc<GuestSource>) -> Self {
        let (pool, generation) = (Pool::new(settings.instances), fork::generation());
        let (spares, counters) = Default::default();
        Self { sandbox, settings, pool, source, spares, generation, counters }
    }

    /// Takes a slot, and waits for one if need be.
    pub(super) fn acquire(&'static self, wanted: SlotChoice) -> Outcome<Lease> {
        Lease::acquire(self, wanted, None)
    }

    /// Starts a guest with `spawn`, and the backend first if need be.
    pub(super) fn start_guest(&self, spawn: Spawn) -> Outcome<RunningGuest> {
        let (sandbox, source) = (self.sandbox, &self.source);
        let mut slot = lock(&source.backend);
        let (active, guest) = match slot.clone() {
            Some(active) => {
                drop(slot);
                let guest = spawn(&*active.backend)?;
                (active, guest)
            }
            None => {
                let (active, first) = backends::start(
                    &sandbox.settings,
                    sandbox.identity(),
                    &source.refusals,
                    spawn,
                )?;
                (Arc::clone(slot.insert(Arc::new(active))), first)
            }
        };
        Ok(RunningGuest::new(active, guest, &sandbox.settings))
    }

    pub(super) fn is_started(&self) -> bool {
        lock(&self.source.backend).is_some()
    }

    pub fn started(&'static self) -> Outcome<Arc<ActiveBackend>> {
        let running = lock(&self.source.backend).clone();
        running.map_or_else(
            || Ok(Arc::clone(&self.acquire(SlotChoice::Any)?.ready_guest(None)?.backend)),
            Ok,
        )
    }

    pub fn warm_up(&'static self) -> Outcome<()> {
        (0..self.pool.slots.len()).try_for_each(|index| {
            self.acquire(SlotChoice::Slot(index))?.ready_guest(None).map(drop)
        })?;
        self.spare_runtime().map_or(Ok(()), Self::warm_up)
    }

    pub fn reset(&'static self) {
        self.discard_spares();
        for (index, slot) in self.pool.slots.iter().enumerate() {
            match Lease::try_acquire(self, index) {
                Some(mut lease) => {
                    lease.run_last_destructors(None);
                    lease.discard();
                }
                None => slot.mark_for_reset(),
            }
        }
        self.refill_spares();
    }

    pub fn shutdown(&'static self) {
        *lock(&self.source.backend) = None;
        self.end_guests();
        self.end_spares();
        self.source.snapshots.release();
        // A call that was running may have started the backend again, for a guest that has now ended.
        lock(&self.source.backend).take_if(|active| Arc::strong_count(active) == 1);
    }

    pub(super) fn end_guests(&'static self) {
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
    }
}
