//! What Linux keeps about files for a process, kept for a guest.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::lent_dirs::{LentDir, LentDirs};
use crate::os::descriptor::Descriptor;
use crate::os::memory_files::MemoryFiles;
use crate::os::opening::FileId;
use crate::os::{Errno, lock, paths};
use crate::policy::Policy;
use crate::policy::temp_dir::TempDir;

/// A guest's working directory, umask, `/tmp` and lent directories.
pub struct FileState {
    directory: Mutex<Arc<Descriptor>>,
    pub(super) umask: AtomicU32,
    pub(super) temp: Option<TempDir>,
    pub(super) large_views: MemoryFiles,
    /// Locked before `directory`.
    pub(super) lent: Mutex<LentDirs>,
}

impl FileState {
    /// It makes no system call. [`TempDir::new`] says what `on_overrun` is for.
    pub fn new(
        policy: &Policy,
        directory: Arc<Descriptor>,
        on_overrun: impl Fn() + Send + Sync + 'static,
    ) -> Self {
        let temp = policy.temp_bytes.map(|bytes| TempDir::new(bytes, on_overrun));
        let (large_views, lent) = Default::default();
        Self { directory: directory.into(), umask: policy.umask.into(), temp, large_views, lent }
    }

    /// Takes over the working directory and the umask of `other`.
    pub fn inherit(&self, other: &Self) {
        self.set_directory(other.directory());
        self.umask.store(other.umask.load(Relaxed), Relaxed);
    }

    /// Just what [`inherit`](Self::inherit) takes over, so that it keeps no `/tmp` alive.
    pub fn for_children(&self) -> Self {
        let (directory, umask) = (self.directory().into(), self.umask.load(Relaxed).into());
        let (large_views, lent) = Default::default();
        Self { directory, umask, temp: None, large_views, lent }
    }

    /// Lets the guest use a directory.
    pub fn lend(&self, dir: LentDir) {
        lock(&self.lent).dirs.push(Arc::new(dir));
    }

    /// No new request reaches a lent directory, and a working directory in one is left.
    pub fn take_back_dirs(&self) {
        let mut lent = lock(&self.lent);
        lent.dirs.clear();
        if let Some(directory) = lent.way_back.take() {
            self.set_directory(directory);
        }
    }

    /// Whether the guest has opened this file in a lent directory.
    pub fn has_opened_in_lent_dir(&self, id: FileId) -> bool {
        lock(&self.lent).opened.contains_key(&id)
    }

    /// Forgets those files, once the guest is known to hold none of them.
    pub fn forget_opened(&self) {
        lock(&self.lent).opened.clear();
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

    /// Changes the working directory, and keeps the way out of a lent one.
    pub(super) fn enter(&self, directory: Arc<Descriptor>, is_lent: bool) {
        let mut lent = lock(&self.lent);
        let way_back = lent.way_back.take().unwrap_or_else(|| self.directory());
        lent.way_back = is_lent.then_some(way_back);
        self.set_directory(directory);
    }

    fn set_directory(&self, directory: Arc<Descriptor>) {
        *lock(&self.directory) = directory;
    }
}
