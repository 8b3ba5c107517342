//! A guest that is trusted does not make a `close` hang.

use crate::os::fd::OwnedFd;

/// Closes it.
pub fn close_without_hanging(_file: OwnedFd) {}
