//! Finds out whether a file is still in use.

use std::fs::File;
use std::os::fd::AsRawFd;

/// Whether nothing but `file` has its file open or mapped, in any process. If so, others wait to
/// open it until `file` is closed. It is false on a file system that has no leases.
pub fn take_if_sole_user(file: &File) -> bool {
    const F_SETSIG: i32 = 10;
    // Whoever opens the file meanwhile sends the holder a signal, and the usual `SIGIO` is fatal.
    // SAFETY: neither command takes a pointer.
    unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0
    }
}
