//! What stays the same for a sandbox in its sessions and across a fork.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::lock;

use super::Runtime;
use crate::values::Grantee;

/// Its address names the sandbox to buffers and to other sandboxes. It keeps no guest alive.
pub struct Roster {
    pub name: String,
    pub identity: u64,
    /// Those that serve calls in this process, by their addresses: the sandbox's and its sessions'.
    runtimes: PerProcess<Mutex<HashMap<usize, Entry>>>,
}

struct Entry {
    runtime: Weak<Runtime>,
    is_root: bool,
}

impl std::panic::RefUnwindSafe for Roster {}

impl Roster {
    pub fn new(name: &str, identity: u64) -> Arc<Self> {
        Arc::new(Self { name: name.into(), identity, runtimes: PerProcess::new() })
    }

    pub fn add(&self, runtime: &Arc<Runtime>, is_root: bool) {
        lock(self.runtimes.get()).insert(
            Arc::as_ptr(runtime).addr(),
            Entry { runtime: Arc::downgrade(runtime), is_root },
        );
    }

    /// Runs `leave` as one step with the removal, so that [`Self::visit`] sees both or neither.
    pub fn remove(&self, runtime: &Runtime, leave: impl FnOnce()) {
        let mut runtimes = lock(self.runtimes.get());
        runtimes.remove(&std::ptr::from_ref(runtime).addr());
        leave();
    }

    /// Shows `look` all of them, while none comes or goes.
    pub fn visit<R>(&self, look: impl FnOnce(Vec<Arc<Runtime>>) -> R) -> R {
        let runtimes = lock(self.runtimes.get());
        look(runtimes.values().filter_map(|entry| entry.runtime.upgrade()).collect())
    }

    pub fn runtimes(&self) -> Vec<Arc<Runtime>> {
        self.visit(|runtimes| runtimes)
    }

    pub fn sessions(&self) -> impl Iterator<Item = Arc<Runtime>> {
        self.runtimes().into_iter().filter(|runtime| runtime.session.is_some())
    }

    /// The sandbox's own, unless that has been dropped.
    pub fn root(&self) -> Option<Arc<Runtime>> {
        lock(self.runtimes.get()).values().find(|entry| entry.is_root)?.runtime.upgrade()
    }
}

impl Grantee for Roster {
    fn request_unmap(&self) {
        for runtime in self.runtimes() {
            runtime.pool.slots.iter().for_each(|slot| slot.request_maintenance());
        }
    }
}
