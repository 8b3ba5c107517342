//! A sandbox's state in one process: its pool, and who keeps that open.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, Weak};

use once_cell::race::OnceBox;
use sandgate_core::fault::Outcome;
use sandgate_core::os::{fork, lock};

use super::idle::IdleTimer;
use super::sessions::SessionState;
use super::source::GuestSource;
use super::spares::Spares;
use super::{Lease, Sandbox};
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
    pub(super) has_closed: AtomicBool,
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
}
