//! A guest's working directory, umask and `/tmp`, which are set up at its first call on a path.

use std::sync::{Arc, Mutex, OnceLock};

use sandgate_core::os::lock;
use sandgate_core::policy::files::FileState;

#[derive(Default)]
pub struct Files {
    current: Mutex<Option<Arc<FileState>>>,
    /// What the program's constructors have left.
    fresh: OnceLock<Arc<FileState>>,
}

impl Files {
    pub fn get_or_init(&self, new: impl FnOnce() -> FileState) -> Arc<FileState> {
        let mut current = lock(&self.current);
        Arc::clone(current.get_or_insert_with(|| {
            let state = new();
            self.fresh.get().inspect(|fresh| state.inherit(fresh));
            Arc::new(state)
        }))
    }

    pub fn keep_as_fresh(&self) {
        if let Some(state) = lock(&self.current).take() {
            self.fresh.get_or_init(|| state);
        }
    }

    /// Deletes its `/tmp`, and waits for whatever watches that.
    pub fn rewind(&self) {
        let old = lock(&self.current).take();
        drop(old);
    }
}
