//! The calls on paths that take descriptors by their numbers, or whose records go to a guest as
//! they are. A `directory` is a descriptor's number, or [`CWD`].

use std::ffi::{CStr, CString, OsString};
use std::mem;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::descriptor::Descriptor;
use super::syscall::{Errno, plain};

/// The working directory.
pub const CWD: usize = libc::AT_FDCWD as usize;
/// The size of what `stat` fills in.
pub const STAT_SIZE: usize = size_of::<libc::stat>();
/// The size of what `statx` fills in.
pub const STATX_SIZE: usize = size_of::<libc::statx>();
/// The size of what `statfs` fills in.
pub const STATFS_SIZE: usize = size_of::<libc::statfs>();

/// `openat`. The descriptor closes on exec.
pub fn open(directory: usize, path: &CStr, flags: i32, mode: u32) -> Result<Descriptor, Errno> {
    let flags = flags | libc::O_CLOEXEC;
    let args = [directory, path.as_ptr() as usize, flags as usize, mode as usize];
    // SAFETY: the kernel only reads the path, and the descriptor that it returns is new.
    unsafe { Ok(Descriptor::own(plain(libc::SYS_openat, args)?)) }
}

/// Opens a directory with `O_PATH`. It fails if there is a link anywhere in `path`.
pub fn open_directory_without_links(directory: usize, path: &CStr) -> Result<Descriptor, Errno> {
    const FLAGS: i32 = libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC;
    let how: [u64; 3] = [FLAGS as u64, 0, libc::RESOLVE_NO_SYMLINKS];
    let args = [directory, path.as_ptr() as usize, how.as_ptr() as usize, size_of_val(&how)];
    // SAFETY: the kernel only reads the path and `how`, and the descriptor that it returns is new.
    unsafe { Ok(Descriptor::own(plain(libc::SYS_openat2, args)?)) }
}

/// A path that leads to the very file behind a descriptor.
pub fn link_to(descriptor: usize) -> CString {
    CString::new(format!("/proc/thread-self/fd/{descriptor}")).unwrap_or_default()
}

/// Opens the file behind a descriptor anew.
pub fn reopen(descriptor: usize, flags: i32) -> Result<Descriptor, Errno> {
    open(CWD, &link_to(descriptor), flags, 0)
}

/// Where the kernel says that the file behind a descriptor is.
pub fn location(descriptor: usize) -> Result<PathBuf, Errno> {
    let path = rustix::fs::readlink(link_to(descriptor), Vec::new());
    Ok(OsString::from_vec(path.map_err(rustix::io::Errno::raw_os_error)?.into_bytes()).into())
}

/// `F_GETFL`.
pub fn status_flags(descriptor: usize) -> Result<i32, Errno> {
    // SAFETY: it takes no pointer, and changes nothing.
    unsafe { plain(libc::SYS_fcntl, [descriptor, libc::F_GETFL as usize]) }.map(|it| it as i32)
}

/// `inotify_add_watch`.
pub fn watch(instance: usize, path: &CStr, mask: u32) -> Result<usize, Errno> {
    // SAFETY: the kernel only reads the path.
    unsafe { plain(libc::SYS_inotify_add_watch, [instance, path.as_ptr() as usize, mask as usize]) }
}

/// `fstat`.
pub fn stat(file: &Descriptor) -> Result<[u8; STAT_SIZE], Errno> {
    let mut record = [0; STAT_SIZE];
    // SAFETY: the kernel writes one `stat`.
    unsafe { plain(libc::SYS_fstat, [file.number(), record.as_mut_ptr() as usize]) }.map(|_| record)
}

/// `fstatfs`.
pub fn statfs(file: &Descriptor) -> Result<[u8; STATFS_SIZE], Errno> {
    let mut record = [0; STATFS_SIZE];
    // SAFETY: the kernel writes one `statfs`.
    unsafe { plain(libc::SYS_fstatfs, [file.number(), record.as_mut_ptr() as usize]) }?;
    Ok(record)
}

/// `statx` of the file itself.
pub fn statx(file: &Descriptor, flags: i32, mask: u32) -> Result<[u8; STATX_SIZE], Errno> {
    let (mut record, flags) = ([0; STATX_SIZE], (flags | libc::AT_EMPTY_PATH) as usize);
    let args =
        [file.number(), c"".as_ptr() as usize, flags, mask as usize, record.as_mut_ptr() as usize];
    // SAFETY: the kernel only reads the empty path, and writes one `statx`.
    unsafe { plain(libc::SYS_statx, args) }.map(|_| record)
}

/// The same facts as `statx` gives them. Its mask says that the others are unknown.
pub fn stat_to_statx(record: [u8; STAT_SIZE]) -> [u8; STATX_SIZE] {
    // SAFETY: both are made of integers alone, so any bytes are a valid value.
    let (old, mut new) = unsafe {
        (mem::transmute::<[u8; STAT_SIZE], libc::stat>(record), mem::zeroed::<libc::statx>())
    };
    new.stx_mask = libc::STATX_BASIC_STATS;
    (new.stx_ino, new.stx_mode, new.stx_nlink) = (old.st_ino, old.st_mode as _, old.st_nlink as _);
    (new.stx_uid, new.stx_gid) = (old.st_uid, old.st_gid);
    (new.stx_size, new.stx_blocks) = (old.st_size as _, old.st_blocks as _);
    new.stx_blksize = old.st_blksize as _;
    (new.stx_dev_major, new.stx_dev_minor) = (libc::major(old.st_dev), libc::minor(old.st_dev));
    (new.stx_rdev_major, new.stx_rdev_minor) = (libc::major(old.st_rdev), libc::minor(old.st_rdev));
    for (time, seconds, nanoseconds) in [
        (&mut new.stx_atime, old.st_atime, old.st_atime_nsec),
        (&mut new.stx_mtime, old.st_mtime, old.st_mtime_nsec),
        (&mut new.stx_ctime, old.st_ctime, old.st_ctime_nsec),
    ] {
        (time.tv_sec, time.tv_nsec) = (seconds, nanoseconds as _);
    }
    // SAFETY: the kernel's record has no gaps, and libc's reserved fields were zeroed above.
    unsafe { mem::transmute(new) }
}
