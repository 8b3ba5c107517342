//! What the portable layers need of the system, on a target without backends.
//!
//! Each item stands in for its namesake in `os`, and does as much as the `none` backend needs.
#![allow(missing_docs, reason = "the namesakes have them")]

#[cfg_attr(unix, path = "system/unix.rs")]
#[cfg_attr(windows, path = "system/windows.rs")]
#[cfg_attr(not(any(unix, windows)), path = "system/other.rs")]
#[allow(unsafe_code)] // calls the system's library
mod system;
#[path = "../../os/locking.rs"]
mod locking;
pub mod process;
#[path = "../../os/fork.rs"]
#[allow(unsafe_code)] // keeps a value behind an atomic pointer
pub mod fork;
#[allow(unsafe_code)] // owns ranges of addresses
pub mod mapping;
#[path = "../../os/read_once.rs"]
#[allow(unsafe_code)] // copies between raw pointers
pub mod read_once;
#[path = "../../os/bulk_copy.rs"]
#[allow(unsafe_code)] // copies between raw pointers
pub mod bulk_copy;
#[cfg(not(unix))]
#[allow(unsafe_code)] // owns files by their numbers
pub mod fd;
pub mod opening;
pub mod files;
pub mod threads;

#[cfg(unix)]
pub use std::os::fd;

pub use locking::lock;

pub type Errno = i32;

/// Host and guests are one copy of the program, so an address serves as an offset.
pub mod image {
    pub fn base() -> usize {
        0
    }

    pub fn size() -> usize {
        usize::MAX
    }

    pub fn range() -> std::ops::Range<usize> {
        base()..size()
    }
}

pub mod checkers {
    use std::io;

    use super::mapping::Mapping;

    pub type Viewer = fn(usize) -> io::Result<Mapping>;

    pub fn memory_under_valgrind(_: usize) -> io::Result<Option<Viewer>> {
        Ok(None)
    }
}

pub mod cpus {
    pub fn unpinned<T>(work: impl FnOnce() -> T) -> T {
        work()
    }

    pub fn in_machine() -> u32 {
        std::thread::available_parallelism().map_or(u32::MAX, |count| count.get() as u32)
    }
}

pub mod signals {
    pub use super::system::without_signals;
}
