//! A guest's record locks, those of `F_SETLK`.
//!
//! Linux gives them to a process, where they would exclude neither the host nor other guests. So
//! for each file, one open file that the guest never sees takes them all with `F_OFD_SETLK`. The
//! kernel then merges and splits them as it does a process's.

use std::sync::Arc;

use sandgate_core::os::Errno;

use super::open_file::OpenFile;
use crate::x86::sys::descriptor::FileId;
use crate::x86::sys::locks::unlock_ranges;

/// Owns a guest's locks on one file.
pub struct LockOwner(pub OpenFile);

impl Drop for LockOwner {
    /// Closing would not do while a child of the host has a copy of the descriptor.
    fn drop(&mut self) {
        unlock_ranges(&self.0);
    }
}

#[derive(Default)]
pub struct RecordLocks(Vec<(FileId, Arc<LockOwner>)>);

impl RecordLocks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn owner(&self, file: FileId) -> Option<&Arc<LockOwner>> {
        self.0.iter().find(|(id, _)| *id == file).map(|(_, owner)| owner)
    }

    pub fn owner_or_open(
        &mut self,
        file: FileId,
        open: impl FnOnce() -> Result<OpenFile, Errno>,
    ) -> Result<Arc<LockOwner>, Errno> {
        if let Some(owner) = self.owner(file) {
            return Ok(Arc::clone(owner));
        }
        let owner = Arc::new(LockOwner(open()?));
        self.0.push((file, Arc::clone(&owner)));
        Ok(owner)
    }

    /// Gives up all locks on `file`, even if a thread that waits for one still has their owner.
    pub fn release(&mut self, file: FileId) -> Option<Arc<LockOwner>> {
        let (_, owner) = self.0.swap_remove(self.0.iter().position(|(id, _)| *id == file)?);
        unlock_ranges(&owner.0);
        Some(owner)
    }
}
