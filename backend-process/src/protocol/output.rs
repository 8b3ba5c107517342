//! A worker's stdout and stderr. The host carries out each call on them, on its own descriptors.
//!
//! A copy of the host's descriptors would go stale when the host redirects or closes them, and a
//! worker could read from or truncate one that it was sent later. So a worker has a socket for
//! both. It sends an [`OutputHeader`] followed by the bytes to write, and gets the call's result
//! followed by the record that the kernel filled in.
//!
//! For `dup` it gets a socket that leads to the stream. For `fsync` it gets the number of such
//! sockets that are open, once the host has emptied them.
//!
//! A log record is a write to `LOG_DESCRIPTOR`.
//!
//! A worker with a memory limit also asks here for `memfd_create`, with a size and flags in the
//! header and a name behind it, and gets a file that the host counts.

use crate::sys::descriptor::LARGEST_RECORD;

/// The call's number, its descriptor, and an `ioctl`'s request.
pub type OutputHeader = [usize; 3];

/// The most bytes that one message writes.
pub const LARGEST_WRITE: usize = 32 << 10;
pub const RESULT_SIZE: usize = size_of::<isize>();
/// Room for a result and the largest record.
pub const ANSWER_SIZE: usize = RESULT_SIZE + LARGEST_RECORD;
