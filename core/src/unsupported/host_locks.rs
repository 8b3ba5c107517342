//! A guest that shares the host's descriptors closes them itself, so no lock can be spared.

use crate::fault::{Cause, Outcome};
use crate::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// A descriptor that the host holds on its way to or from a guest.
pub struct HeldFile(OwnedFd);

impl HeldFile {
    /// A copy that no other program inherits.
    pub fn copy_of(file: BorrowedFd<'_>) -> Outcome<Self> {
        let copy = file.try_clone_to_owned().map(Self);
        copy.map_err(|error| Cause::unavailable("copy a descriptor", error))
    }

    /// Leaves the closing to a new owner.
    pub fn into_inner(self) -> OwnedFd {
        self.0
    }
}

impl From<OwnedFd> for HeldFile {
    fn from(file: OwnedFd) -> Self {
        Self(file)
    }
}

impl AsFd for HeldFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
