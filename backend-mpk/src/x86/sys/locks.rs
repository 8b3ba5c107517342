//! The calls on file locks. Every lock here belongs to an open file, none to the host's process.

use std::ffi::c_int;
use std::ptr;

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

/// A `struct flock`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FileLock {
    pub kind: i16,
    pub whence: i16,
    padding: u32,
    pub start: i64,
    /// 0 stands for all that follows.
    pub len: i64,
    pub process: i32,
    end_padding: u32,
}

impl FileLock {
    pub fn new(kind: c_int, start: i64, len: i64) -> Self {
        Self { kind: kind as i16, start, len, ..Self::zeroed() }
    }

    pub fn is(&self, kind: c_int) -> bool {
        c_int::from(self.kind) == kind
    }
}

/// `fcntl` with one of the three `F_OFD_*` commands.
pub fn lock_open_file(file: usize, command: c_int, lock: &mut FileLock) -> Result<usize, Errno> {
    assert!(matches!(command, libc::F_OFD_GETLK | libc::F_OFD_SETLK | libc::F_OFD_SETLKW));
    let args = [file, command as usize, ptr::from_mut(lock) as usize];
    // SAFETY: these commands read and write one `flock`, whose layout `lock` has.
    unsafe { syscall::plain(libc::SYS_fcntl, args) }
}

/// Gives up the open file's locks on ranges.
pub fn unlock_ranges(file: &Descriptor) {
    let all = &mut FileLock::new(libc::F_UNLCK, 0, 0);
    let _ = lock_open_file(file.number(), libc::F_OFD_SETLK, all);
}

/// Gives up the lock that `flock` has taken.
pub fn unlock_whole(file: &Descriptor) {
    // SAFETY: the call takes only integers.
    let _ = unsafe { syscall::plain(libc::SYS_flock, [file.number(), libc::LOCK_UN as usize]) };
}
