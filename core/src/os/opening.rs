//! Which file a descriptor leads to, and what it may do there.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::Path;

use rustix::fs::{
    CWD, FsWord, Mode, OFlags, PROC_SUPER_MAGIC, Stat, fcntl_getfl, fstat, fstatfs, openat,
};
use rustix::net::sockopt::{set_socket_linger, socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketType, getpeername};
use serde::{Deserialize, Serialize};

use super::numbers::O_ACCMODE;
use super::syscall;

/// A file, whatever its names are. Both ends of a pipe are one file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// It comes first, so that a sorted set can be searched by it alone.
    pub inode: u64,
    /// The file system's device.
    pub device: u64,
}

impl From<&Stat> for FileId {
    fn from(status: &Stat) -> Self {
        Self { inode: status.st_ino, device: status.st_dev }
    }
}

/// What a descriptor or a mapping may do. One that only names its file has neither right.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rights(u8);

bitflags::bitflags! {
    impl Rights: u8 {
        /// To read.
        const READ = 1;
        /// To write.
        const WRITE = 2;
    }
}

impl Rights {
    /// Those of a descriptor that was opened with these flags.
    pub fn of(flags: i32) -> Self {
        match flags & (libc::O_PATH | O_ACCMODE) {
            libc::O_RDONLY => Self::READ,
            libc::O_WRONLY => Self::WRITE,
            libc::O_RDWR => Self::all(),
            _ => Self::empty(),
        }
    }
}

/// A file, as one descriptor has it open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    /// The file.
    pub id: FileId,
    /// What the descriptor may do.
    pub rights: Rights,
    /// One of the `S_IF*` values.
    pub kind: u32,
}

impl Opening {
    /// Asks the kernel.
    pub fn of(descriptor: BorrowedFd<'_>) -> std::io::Result<Self> {
        let (status, flags) = (fstat(descriptor)?, fcntl_getfl(descriptor)?);
        let (rights, kind) = (Rights::of(flags.bits() as i32), status.st_mode & libc::S_IFMT);
        Ok(Self { id: FileId::from(&status), rights, kind })
    }

    /// Whether the file is a socket.
    pub fn is_socket(&self) -> bool {
        self.kind == libc::S_IFSOCK
    }
}

/// Whether each descriptor with this one's inode leads to the same data. All `eventfd`s share an inode,
/// and a device such as `/dev/ptmx` makes something new for each `open`.
pub fn is_told_by_inode(file: BorrowedFd<'_>, opening: Opening) -> std::io::Result<bool> {
    const ANON_INODE_FS_MAGIC: FsWord = 0x0904_1934;
    Ok(opening.kind != libc::S_IFCHR && fstatfs(file)?.f_type != ANON_INODE_FS_MAGIC)
}

/// Opens with `O_PATH`. Under musl, std's `custom_flags` drops that flag, and opens for reading.
pub fn open_name(path: impl AsRef<Path>, flags: i32) -> std::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::from_bits_retain(flags as u32);
    Ok(openat(CWD, path.as_ref(), flags, Mode::empty())?)
}

/// Whether the file lies in a proc file system, wherever that is mounted.
pub fn is_in_proc(file: impl AsFd) -> std::io::Result<bool> {
    Ok(fstatfs(file)?.f_type == PROC_SUPER_MAGIC)
}

/// The file behind a number that may not be open. Some versions of glibc would turn `fstat` into a
/// call on a path.
pub fn file_at(number: RawFd) -> Option<FileId> {
    // Those two are the record's first fields.
    let mut record = [0u64; size_of::<libc::stat>() / size_of::<u64>()];
    // SAFETY: the kernel writes one `stat`, for which `record` has room.
    unsafe { syscall::plain(libc::SYS_fstat, [number as usize, record.as_mut_ptr() as usize]) }
        .ok()?;
    Some(FileId { device: record[0], inode: record[1] })
}

/// The `AF_*` value of a socket, if it sends to whatever address a call names.
pub fn datagram_family(socket: BorrowedFd<'_>) -> std::io::Result<Option<i32>> {
    let is_connected_for_life =
        matches!(socket_type(socket)?, SocketType::STREAM | SocketType::SEQPACKET);
    Ok(if is_connected_for_life { None } else { Some(socket_domain(socket)?.as_raw().into()) })
}

/// Whether an `AF_*` value is one of IP's.
pub fn is_internet(family: i32) -> bool {
    matches!(family, libc::AF_INET | libc::AF_INET6)
}

/// Whether a stream socket has no peer, and is of a family in which `sendmsg` could give it one.
pub fn can_connect_by_sending(socket: BorrowedFd<'_>) -> std::io::Result<bool> {
    Ok(socket_domain(socket)? != AddressFamily::UNIX && getpeername(socket).is_err())
}

/// Keeps the last `close` of a socket from waiting for its peer.
pub fn stop_lingering(socket: BorrowedFd<'_>) -> std::io::Result<()> {
    Ok(set_socket_linger(socket, None)?)
}
