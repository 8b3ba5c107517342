//! The shared memory of a guest that has a memory limit.
//!
//! Such memory stays in use without being mapped, so the guest's page tables do not show it. The
//! host therefore makes each file itself, and keeps it open to see how large it gets.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use rustix::fs::{MemfdFlags, fstat, memfd_create};

use super::stdio::ReservedStdio;
use super::{Errno, lease, lock, memfd};

/// Each takes a descriptor of the host's.
const MOST_FILES: usize = 128;

/// The memory files that one guest may still be using.
#[derive(Default)]
pub struct MemoryFiles(Mutex<Vec<File>>);

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::ENOMEM)
}

/// A file that `memfd_create` returns is not counted among those that have it open.
fn reopen(file: &File) -> Result<File, Errno> {
    let path = format!("/proc/thread-self/fd/{}", file.as_raw_fd());
    File::options().read(true).write(true).open(path).map_err(errno)
}

/// Makes a file of `size` zeros that no limit counts. It closes on exec.
pub fn memory_file(name: &CStr, flags: u32, size: usize) -> Result<File, Errno> {
    let flags = MemfdFlags::from_bits_retain(flags) | MemfdFlags::CLOEXEC;
    if flags.contains(MemfdFlags::HUGETLB) {
        return Err(libc::EINVAL);
    }
    if size > memfd::largest_file().min(isize::MAX as usize) {
        return Err(libc::ENOMEM);
    }
    let file = File::from(memfd_create(name, flags).map_err(|error| error.raw_os_error())?);
    file.set_len(size as u64).map_err(errno).map(|()| file)
}

impl MemoryFiles {
    /// Like [`memory_file`], but it is counted. `ENFILE` means that the guest has too many.
    pub fn create(&self, name: &CStr, flags: u32, size: usize) -> Result<File, Errno> {
        if lock(&self.0).len() >= MOST_FILES {
            self.release_unused();
        }
        // At 1 or 2, the file would receive the output of the host and of other guests.
        let _reserved = ReservedStdio::reserve().map_err(errno)?;
        let first = memory_file(name, flags, size)?;
        let (for_guest, kept) = (reopen(&first)?, reopen(&first)?);
        let mut files = lock(&self.0);
        if files.len() >= MOST_FILES {
            return Err(libc::ENFILE);
        }
        files.push(kept);
        Ok(for_guest)
    }

    /// Lets go of those that the guest has neither open nor mapped.
    pub fn release_unused(&self) {
        // A descriptor that only names the file would keep its pages.
        let release = |file: &File| lease::take_if_sole_user(file).then(|| _ = file.set_len(0));
        lock(&self.0).retain(|file| release(file).is_none());
    }

    /// The bytes that those in use hold.
    pub fn bytes(&self) -> io::Result<usize> {
        const BLOCK: usize = 512;
        self.release_unused();
        lock(&self.0).iter().map(|file| Ok(fstat(file)?.st_blocks as usize * BLOCK)).sum()
    }
}
