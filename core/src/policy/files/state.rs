//! What Linux keeps about files for a process, kept for a guest.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::os::descriptor::Descriptor;
use crate::os::lock;
use crate::os::memory_files::MemoryFiles;
use crate::policy::Policy;
use crate::policy::temp_dir::TempDir;

/// A guest's working directory, umask and `/tmp`.
pub struct FileState {
    directory: Mutex<Arc<Descriptor>>,
    pub(super) umask: AtomicU32,
    pub(super) temp: Option<TempDir>,
    pub(super) large_views: MemoryFiles,
}

impl FileState {
    /// It makes no system call. [`TempDir::new`] says what `on_overrun` is for.
    pub fn new(
        policy: &Policy,
        directory: Arc<Descriptor>,
        on_overrun: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let temp = policy.temp_bytes.map(|bytes| TempDir::new(bytes, on_overrun));
        let large_views = MemoryFiles::default();
        Self { directory: directory.into(), umask: policy.umask.into(), temp, large_views }
    }

    /// Takes over the working directory and the umask of `other`.
    pub fn inherit(&self, other: &Self) {
        self.set_directory(other.directory());
        self.umask.store(other.umask.load(Relaxed), Relaxed);
    }

    pub(super) fn directory(&self) -> Arc<Descriptor> {
        Arc::clone(&lock(&self.directory))
    }

    pub(super) fn set_directory(&self, directory: Arc<Descriptor>) {
        *lock(&self.directory) = directory;
    }
}
