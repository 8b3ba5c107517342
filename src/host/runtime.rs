//! A sandbox's state in one process: its pool, and the life of the guests in it.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use once_cell::race::OnceBox;
use sandgate_core::fault::{FaultKind, Outcome};
use sandgate_core::os::{fork, lock};

use super::idle::IdleTimer;
use super::sessions::SessionState;
use super::source::GuestSource;
use super::spares::Spares;
use super::{Lease, Sandbox};
use crate::backends::ActiveBackend;
use crate::pool::{Counters, LeaseOwner, Pool, PoolOwner, SlotChoice, Ticket};
use crate::settings::Settings;

/// A sandbox has one for its calls, and each session has one. Its spares and its snapshots are made
/// in others, on the side.
pub struct Runtime {
    this: Weak<Self>,
    pub settings: Settings,
    pub pool: Pool,
    pub source: Arc<GuestSource>,
    pub(super) spares: Spares,
    /// Where fresh guests wait between sessions.
    pub(super) shelf: OnceBox<Arc<Self>>,
    pub session: Option<SessionState>,
    pub(super) idle: IdleTimer,
    #[cfg(feature = "async")]
    pub(super) threads: Arc<super::future::ThreadPool>,
    /// The process that it belongs to.
    pub generation: u64,
    /// A session's are its sandbox's.
    pub counters: Arc<Counters>,
    owners: AtomicUsize,
    /// Set as it begins to close, and when it is through.
    pub(super) is_closed: AtomicBool,
    has_closed: AtomicBool,
}

/// Keeps a runtime open. Handles and background threads have only an `Arc`, which does not.
pub struct OwnedRuntime(Arc<Runtime>);

impl OwnedRuntime {
    /// Lists a runtime that is to serve calls.
    pub(super) fn open(runtime: Arc<Runtime>, is_root: bool) -> Self {
        runtime.source.roster.add(&runtime, is_root);
        runtime.keep_open()
    }
}

impl Deref for OwnedRuntime {
    type Target = Runtime;

    #[inline(always)]
    fn deref(&self) -> &Runtime {
        &self.0
    }
}

impl Drop for OwnedRuntime {
    fn drop(&mut self) {
        if self.generation == fork::generation() && self.owners.fetch_sub(1, SeqCst) == 1 {
            self.close();
        }
    }
}

/// A pool of one slot that serves as a lock. Unlike a mutex, its queue sees deadlocks. It exists
/// only while it is in use, since it refers to the [`GuestSource`] that has it.
#[derive(Default)]
pub(super) struct SideRoom(Mutex<Weak<Runtime>>);

impl SideRoom {
    /// No timeout or deadline applies in it.
    pub fn open(&self, beside: &Runtime) -> Arc<Runtime> {
        let mut room = lock(&self.0);
        let runtime = room.upgrade().unwrap_or_else(|| {
            beside.on_the_side(1, |it| Settings { timeout: None, deadline: None, ..it })
        });
        *room = Arc::downgrade(&runtime);
        runtime
    }
}

impl PoolOwner for Runtime {
    #[inline(always)]
    fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline(always)]
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn counters(&self) -> &Counters {
        &self.counters
    }

    fn guest_has_gone(&self) {
        self.session.as_ref().inspect(|session| session.release());
    }
}

impl LeaseOwner for Runtime {
    fn replace_guest(lease: &mut Lease) -> bool {
        lease.retire_for_spare()
    }

    fn has_closed(&self) -> bool {
        self.has_closed.load(SeqCst)
    }
}

impl Runtime {
    /// `parent` is the state that a forked child has inherited.
    pub fn open(sandbox: &Sandbox, parent: Option<&Self>) -> OwnedRuntime {
        let source = Arc::new(GuestSource::new(sandbox, parent.map(|parent| &*parent.source)));
        OwnedRuntime::open(Self::with(sandbox.settings.clone(), source, None), !sandbox.is_session)
    }

    /// One with `instances` slots of its own, which no caller waits for.
    pub(super) fn on_the_side(
        &self,
        instances: usize,
        adjust: impl FnOnce(Settings) -> Settings,
    ) -> Arc<Self> {
        let own = self.source.settings.clone();
        let settings = Settings { instances, spares: 0, idle_timeout: None, expires: None, ..own };
        Self::with(adjust(settings), Arc::clone(&self.source), None)
    }

    pub(super) fn with(
        settings: Settings,
        source: Arc<GuestSource>,
        session: Option<SessionState>,
    ) -> Arc<Self> {
        let (spares, shelf, idle, owners, is_closed, has_closed) = Default::default();
        Arc::new_cyclic(|this: &Weak<Self>| Self {
            this: this.clone(),
            pool: Pool::new(settings.instances, this.clone()),
            settings,
            source,
            spares,
            shelf,
            counters: session.as_ref().map_or_else(Arc::default, |it| it.parent.counters.clone()),
            session,
            idle,
            #[cfg(feature = "async")]
            threads: Arc::default(),
            generation: fork::generation(),
            owners,
            is_closed,
            has_closed,
        })
    }

    pub fn share(&self) -> Arc<Self> {
        self.this.upgrade().expect("a runtime is only reached through its `Arc`")
    }

    /// The caller must have borrowed it from an owner.
    pub(super) fn keep_open(&self) -> OwnedRuntime {
        self.owners.fetch_add(1, SeqCst);
        OwnedRuntime(self.share())
    }

    /// The sandbox's own, if this is a session's.
    #[inline]
    pub fn root(&self) -> &Self {
        self.session.as_ref().map_or(self, |session| &session.parent)
    }

    /// Takes a slot for the host's own work, and waits for one if need be.
    pub(super) fn acquire(&self, wanted: SlotChoice) -> Outcome<Lease<'_>> {
        Lease::acquire(self, wanted, Ticket::OWN_WORK, None)
    }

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
        self.unreserved_slots().try_for_each(|index| {
            self.acquire(SlotChoice::Slot(index))?.ready_guest(None).map(drop)
        })?;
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
    fn close(&self) {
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
