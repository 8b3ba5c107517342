//! What Linux keeps about files for a process, kept for a guest.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::os::descriptor::Descriptor;
use crate::os::memory_files::MemoryFiles;
use crate::os::{Errno, lock, paths};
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

    /// Just what [`inherit`](Self::inherit) takes over, so that it keeps no `/tmp` alive.
    pub fn for_children(&self) -> Self {
        let (directory, umask) = (self.directory().into(), self.umask.load(Relaxed).into());
        Self { directory, umask, temp: None, large_views: MemoryFiles::default() }
    }

    /// Whether what the kernel shows at `real` lies in the guest's own `/tmp`.
    pub fn is_in_temp_dir(&self, real: &Path) -> bool {
        let real = real.as_os_str().as_encoded_bytes();
        self.temp.as_ref().is_some_and(|temp| temp.path_of(real).is_some())
    }

    /// Whether the working directory does.
    pub fn works_in_temp_dir(&self) -> Result<bool, Errno> {
        Ok(self.is_in_temp_dir(&paths::location(self.directory().number())?))
    }

    pub(super) fn directory(&self) -> Arc<Descriptor> {
        Arc::clone(&lock(&self.directory))
    }

    pub(super) fn set_directory(&self, directory: Arc<Descriptor>) {
        *lock(&self.directory) = directory;
    }
}
