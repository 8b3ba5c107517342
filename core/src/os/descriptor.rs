//! Descriptors as a signal handler may use them: no call here touches `errno`.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, OwnedFd};

use super::syscall::{self, Errno};

/// An owned descriptor.
#[derive(Debug)]
pub struct Descriptor(i32);

impl Descriptor {
    /// Takes over a descriptor.
    ///
    /// # Safety
    /// Nothing else may own `number`.
    pub unsafe fn own(number: usize) -> Self {
        Self(number as i32)
    }

    /// The number, as a system call takes it.
    pub fn number(&self) -> usize {
        self.0 as usize
    }

    /// Gives up ownership.
    pub fn leak(self) -> usize {
        std::mem::ManuallyDrop::new(self).number()
    }
}

impl From<std::fs::File> for Descriptor {
    fn from(file: std::fs::File) -> Self {
        Self(file.into_raw_fd())
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(file: OwnedFd) -> Self {
        Self(file.into_raw_fd())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: this value owns the descriptor, and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        let _ = unsafe { syscall::marked(libc::SYS_close, [self.number()]) };
    }
}

/// Makes `place` refer to what `other` does, under its own number.
pub(crate) fn redirect(place: &OwnedFd, other: OwnedFd) -> Result<(), Errno> {
    let args = [other.as_raw_fd(), place.as_raw_fd(), libc::O_CLOEXEC].map(|word| word as usize);
    // SAFETY: `place` stays open, and the caller has it only to hand out whatever is behind it.
    unsafe { syscall::plain(libc::SYS_dup3, args) }.map(drop)
}
