//! The system calls of macOS, the BSDs, and Linux on other processors.

use std::ffi::c_int;
use std::fs::File;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::FromRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::{io, ptr};

type Handler = extern "C" fn();

pub const NULL_DEVICE: &str = "/dev/null";

// Neither has a precondition.
unsafe extern "C" {
    safe fn atexit(handler: Handler) -> c_int;
    safe fn pthread_atfork(
        before: Option<Handler>,
        in_parent: Option<Handler>,
        in_child: Option<Handler>,
    ) -> c_int;
}

pub fn at_exit(handler: Handler) {
    atexit(handler);
}

pub fn at_fork(
    before: Option<Handler>,
    in_parent: Option<Handler>,
    in_child: Handler,
) -> io::Result<()> {
    match pthread_atfork(before, in_parent, Some(in_child)) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

#[cfg(any(target_os = "linux", target_os = "android"))]
pub fn is_privileged_start() -> bool {
    const AT_SECURE: std::ffi::c_ulong = 23;
    unsafe extern "C" {
        safe fn getauxval(tag: std::ffi::c_ulong) -> std::ffi::c_ulong;
    }
    getauxval(AT_SECURE) != 0
}

#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub fn is_privileged_start() -> bool {
    unsafe extern "C" {
        safe fn issetugid() -> c_int;
    }
    issetugid() != 0
}

/// A thread that `start` makes takes none of the host's signals.
pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    let (mut blocked, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises the one set before it is used, and the other is only written.
    let has_changed = unsafe {
        libc::sigfillset(blocked.as_mut_ptr());
        for raised_by_instructions in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS] {
            libc::sigdelset(blocked.as_mut_ptr(), raised_by_instructions);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr()) == 0
    };
    let thread = start();
    if has_changed {
        // SAFETY: the call that succeeded has filled `before` in.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    }
    thread
}

/// Inaccessible addresses, which read as zero once they are committed.
pub fn reserve(size: usize) -> io::Result<*mut u8> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: without `MAP_FIXED`, the kernel picks unused addresses.
    match unsafe { libc::mmap(ptr::null_mut(), size, libc::PROT_NONE, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.cast()),
    }
}

/// # Safety
/// The pages must be reserved.
pub unsafe fn commit(start: *mut u8, size: usize) -> io::Result<()> {
    // SAFETY: the caller owns the range, and no byte changes.
    match unsafe { libc::mprotect(start.cast(), size, libc::PROT_READ | libc::PROT_WRITE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// # Safety
/// The pages must be committed, and their contents no longer needed.
pub unsafe fn discard(start: *mut u8, size: usize) {
    // SAFETY: the caller's promise. The pages stay mapped.
    unsafe { libc::madvise(start.cast(), size, libc::MADV_DONTNEED) };
}

/// # Safety
/// The range must be all that one [`reserve`] returned, and no longer in use.
pub unsafe fn release(start: *mut u8, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { libc::munmap(start.cast(), size) };
}

/// Tells the file at `number` from others, if one is open there.
pub fn identify(number: c_int) -> Option<[u64; 2]> {
    // SAFETY: the value is not dropped, and only asks for a status, which the kernel refuses for a
    // closed number. `libc::fstat` would fail for a large file on some 32-bit systems.
    let status = ManuallyDrop::new(unsafe { File::from_raw_fd(number) }).metadata().ok()?;
    Some([status.dev(), status.ino()])
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)
}

#[cfg(target_vendor = "apple")]
pub fn last_known_path(number: c_int) -> io::Result<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    let mut path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the kernel writes at most `PATH_MAX` bytes.
    if unsafe { libc::fcntl(number, libc::F_GETPATH, path.as_mut_ptr()) } == -1 {
        return Err(io::Error::last_os_error());
    }
    let bytes = path.split(|byte| *byte == 0).next().unwrap_or_default();
    Ok(std::ffi::OsStr::from_bytes(bytes).into())
}

#[cfg(not(target_vendor = "apple"))]
pub fn last_known_path(number: c_int) -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/fd").join(number.to_string());
    link.read_link().map_err(|error| io::Error::other(format!("{}: {error}", link.display())))
}
