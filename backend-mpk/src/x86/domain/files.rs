//! A guest's working directory, umask and `/tmp`, which are set up at its first call on a path.

use std::sync::{Arc, Mutex};

use sandgate_core::os::lock;
use sandgate_core::policy::files::FileState;

#[derive(Default)]
pub struct Files {
    current: Mutex<Option<Arc<FileState>>>,
    /// What the program's constructors or a snapshot's function have left. Locked after `current`.
    fresh: Mutex<Option<FileState>>,
}

impl Files {
    pub fn get_or_init(&self, new: impl FnOnce() -> FileState) -> Arc<FileState> {
        let mut current = lock(&self.current);
        Arc::clone(current.get_or_insert_with(|| {
            let state = new();
            lock(&self.fresh).as_ref().inspect(|fresh| state.inherit(fresh));
            Arc::new(state)
        }))
    }

    /// `None` if the guest has made no call on a path.
    pub fn current(&self) -> Option<Arc<FileState>> {
        lock(&self.current).clone()
    }

    pub fn keep_as_fresh(&self) {
        if let Some(state) = self.current() {
            *lock(&self.fresh) = Some(state.for_children());
        }
        self.rewind();
    }

    /// Deletes its `/tmp`, and waits for whatever watches that.
    pub fn rewind(&self) {
        let old = lock(&self.current).take();
        drop(old);
    }
}
