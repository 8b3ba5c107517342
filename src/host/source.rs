//! What goes into each of a sandbox's guests, wherever that is to serve.

use std::sync::{Arc, Mutex};

use sandgate_core::fault::Outcome;
use sandgate_core::host::RefusalLog;
use sandgate_core::os::lock;

use super::sandbox::Callees;
use super::setups::Setups;
use super::snapshots::Snapshots;
use super::starting::LeftStarts;
use super::{Roster, Sandbox};
use crate::backends::{self, ActiveBackend, RunningGuest, Spawn};
use crate::settings::environment::explains_refusals;
use crate::settings::{Backend, Settings};

pub struct GuestSource {
    /// The sandbox's own.
    pub settings: Settings,
    pub(super) callees: Callees,
    pub roster: Arc<Roster>,
    backend: Mutex<Option<Arc<ActiveBackend>>>,
    pub(super) snapshots: Snapshots,
    pub(super) setups: Setups,
    pub(super) left_starts: LeftStarts,
    pub refusals: Arc<RefusalLog>,
}

impl GuestSource {
    /// `parent` is the one that a forked child has inherited.
    pub fn new(sandbox: &Sandbox, parent: Option<&Self>) -> Self {
        let settings = sandbox.settings.clone();
        Self {
            callees: sandbox.callees.clone(),
            roster: parent.map_or_else(
                || Roster::new(&settings.name, sandbox.identity()),
                |parent| Arc::clone(&parent.roster),
            ),
            backend: Mutex::default(),
            snapshots: Snapshots::new(parent.map(|parent| &parent.snapshots)),
            setups: Setups::new(parent.map(|parent| &parent.setups)),
            left_starts: LeftStarts::default(),
            refusals: RefusalLog::new(&settings.name, explains_refusals()),
            settings,
        }
    }

    /// The sandboxes that its guests may call.
    pub fn callees(&self) -> impl Iterator<Item = &Arc<Roster>> {
        self.callees.view(|sandbox| &sandbox.runtime().source.roster, |roster| roster)
    }

    /// Starts a guest with `spawn`, and the backend first if need be.
    pub(super) fn start_guest(&self, spawn: Spawn) -> Outcome<RunningGuest> {
        let mut slot = lock(&self.backend);
        let (active, guest) = match slot.clone() {
            Some(active) => {
                drop(slot);
                let guest = spawn(&*active.backend)?;
                (active, guest)
            }
            None => {
                let (active, first) =
                    backends::start(&self.settings, self.roster.identity, &self.refusals, spawn)?;
                (Arc::clone(slot.insert(Arc::new(active))), first)
            }
        };
        Ok(RunningGuest::new(active, guest, &self.settings))
    }

    /// Waits for one that is starting.
    pub(super) fn backend(&self) -> Option<Arc<ActiveBackend>> {
        lock(&self.backend).clone()
    }

    /// Whether a guest is only a fork away, with no program to load.
    pub(super) fn has_fork_server(&self) -> bool {
        let is_process = |active: &Arc<ActiveBackend>| active.kind == Backend::Process;
        self.backend.try_lock().is_ok_and(|backend| backend.as_ref().is_some_and(is_process))
    }

    /// Lets go of the backend, if `is_due`. Its guests keep it alive.
    pub(super) fn release_backend(&self, is_due: impl FnOnce(&Arc<ActiveBackend>) -> bool) {
        let _ends_outside_the_lock = lock(&self.backend).take_if(|active| is_due(active));
    }
}

#[cfg(feature = "audit")]
impl Drop for GuestSource {
    fn drop(&mut self) {
        crate::audit::forget(&self.settings);
    }
}
