//! A guest's working directory, umask and `/tmp`, which are set up at its first call on a path.

use std::sync::{Arc, Mutex, Weak};

use sandgate_core::os::lock;
use sandgate_core::policy::files::FileState;

#[derive(Default)]
pub struct Files {
    current: Mutex<Option<Arc<FileState>>>,
    /// What the program's constructors or a snapshot's function have left. Locked after `current`.
    fresh: Mutex<Option<FileState>>,
    /// Each call on a path has a copy for as long as it runs.
    requests: Mutex<Arc<()>>,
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

    /// Keep the result until the call on a path has ended.
    pub fn begin_request(&self) -> Arc<()> {
        Arc::clone(&lock(&self.requests))
    }

    /// The result is alive until the calls that are in progress now have ended.
    pub fn requests_so_far(&self) -> Weak<()> {
        Arc::downgrade(&std::mem::take(&mut *lock(&self.requests)))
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
