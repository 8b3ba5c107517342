//! Descriptors that no value owns.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};

/// The numbers that are open. One of them is the listing's own, and is closed again.
pub fn list_open() -> io::Result<Vec<RawFd>> {
    let entries = std::fs::read_dir("/proc/self/fd")?.collect::<io::Result<Vec<_>>>()?;
    Ok(entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// Whether `number` is open, and is not close-on-exec.
pub fn is_inheritable(number: RawFd) -> bool {
    // SAFETY: `F_GETFD` takes no argument, and changes nothing.
    unsafe { syscall::plain(libc::SYS_fcntl, [number as usize, libc::F_GETFD as usize]) == Ok(0) }
}

/// `number` as an argument with which a worker's filter lets a call on 1 or 2 through. The kernel
/// reads only the lower half. Some of these calls have no sixth argument to spare for the mark.
pub const fn marked_number(number: RawFd) -> usize {
    (syscall::MARK as usize) << 32 | number as u32 as usize
}

/// A file's device and inode.
pub type FileId = [u64; 2];

pub fn file_id(number: RawFd) -> Result<FileId, Errno> {
    // Those two are the record's first fields.
    let mut record = [0; size_of::<libc::stat>() / size_of::<u64>()];
    let args = [marked_number(number), record.as_mut_ptr() as usize];
    // SAFETY: the kernel writes one `stat`.
    unsafe { syscall::plain(libc::SYS_fstat, args) }?;
    Ok([record[0], record[1]])
}

/// Leaves a copy of `descriptor` open at `number` for good. Fails if that is taken.
pub fn copy_to_free_number(descriptor: BorrowedFd<'_>, number: RawFd) -> io::Result<()> {
    let copy = rustix::io::fcntl_dupfd_cloexec(descriptor, number)?;
    if copy.as_raw_fd() != number {
        return Err(io::Error::from_raw_os_error(libc::EBUSY));
    }
    std::mem::forget(copy);
    Ok(())
}

/// Makes `number`, which is open, refer to what `other` does. It keeps its `FD_CLOEXEC`.
pub fn replace(number: RawFd, other: &Descriptor) -> Result<(), Errno> {
    let [number, other] = [number, other.number() as RawFd].map(marked_number);
    // SAFETY: the calls take only integers, and `number` stays open for whoever owns it.
    unsafe {
        let closes = syscall::plain(libc::SYS_fcntl, [number, libc::F_GETFD as usize])? != 0;
        let flags = if closes { libc::O_CLOEXEC as usize } else { 0 };
        syscall::plain(libc::SYS_dup3, [other, number, flags]).map(drop)
    }
}

/// Puts a `/dev/null` of this process's own at 0, or nothing. It must have one thread.
pub fn reopen_stdin() {
    // SAFETY: no value owns standard input, and the kernel only reads the path.
    unsafe {
        let _ = syscall::plain(libc::SYS_close, [0]);
        let _ = syscall::plain(libc::SYS_openat, [0, c"/dev/null".as_ptr() as usize]);
    }
}

/// Releases the locks that belong to this opening of a file, if it has any.
pub fn unlock(file: &Descriptor) {
    let (l_type, l_whence) = (libc::F_UNLCK as i16, libc::SEEK_SET as i16);
    let all = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    let number = marked_number(file.number() as RawFd);
    // SAFETY: the kernel only reads the record.
    unsafe {
        let _ = syscall::plain(libc::SYS_flock, [number, libc::LOCK_UN as usize]);
        let _ = syscall::plain(
            libc::SYS_fcntl,
            [number, libc::F_OFD_SETLK as usize, &raw const all as usize],
        );
    }
}

/// Sets `FD_CLOEXEC`.
pub fn close_on_exec(number: RawFd) -> Result<usize, Errno> {
    let args = [marked_number(number), libc::F_SETFD as usize, libc::FD_CLOEXEC as usize];
    // SAFETY: the call takes only integers.
    unsafe { syscall::plain(libc::SYS_fcntl, args) }
}

/// Whether `number` is open.
pub fn is_open(number: RawFd) -> bool {
    let number = marked_number(number);
    // SAFETY: `F_GETFD` takes no argument, and changes nothing.
    unsafe { syscall::plain(libc::SYS_fcntl, [number, libc::F_GETFD as usize]) }.is_ok()
}

/// Clears `FD_CLOEXEC`.
pub fn keep_on_exec(descriptor: &Descriptor) -> Result<(), Errno> {
    let args = [marked_number(descriptor.number() as RawFd), libc::F_SETFD as usize, 0];
    // SAFETY: the call takes only integers.
    unsafe { syscall::plain(libc::SYS_fcntl, args) }.map(drop)
}

/// A copy that closes on exec.
pub fn duplicate(number: RawFd) -> Result<Descriptor, Errno> {
    let args = [marked_number(number), libc::F_DUPFD_CLOEXEC as usize, 0];
    // SAFETY: the call takes only integers, and the descriptor that it returns is new.
    unsafe { Ok(Descriptor::own(syscall::plain(libc::SYS_fcntl, args)?)) }
}

/// Stdout or stderr, if `number` is one of them. `io::stdout` would set up std's buffer and lock.
pub fn output_stream(number: usize) -> Option<BorrowedFd<'static>> {
    match number {
        1 => Some(rustix::stdio::stdout()),
        2 => Some(rustix::stdio::stderr()),
        _ => None,
    }
}

/// Room for the result of any [`StreamQuery`].
pub const LARGEST_RECORD: usize = size_of::<libc::stat>();

/// A call that changes nothing, and fills in one record.
#[derive(Clone, Copy)]
pub enum StreamQuery {
    Stat,
    /// `F_GETFL`, whose record is empty.
    Flags,
    Termios,
    Termios2,
    WindowSize,
}

/// Returns the call's result, and how many bytes of `record` it has filled in.
pub fn query(
    stream: BorrowedFd<'_>,
    query: StreamQuery,
    record: &mut [u8; LARGEST_RECORD],
) -> Result<(usize, usize), Errno> {
    /// The kernel's `termios`, which is shorter than glibc's.
    const TERMIOS_SIZE: usize = 36;
    let (stream, record) = (stream.as_raw_fd() as usize, record.as_mut_ptr() as usize);
    let ioctl = |request, size| (libc::SYS_ioctl, [stream, request as usize, record], size);
    let (number, args, size) = match query {
        StreamQuery::Stat => (libc::SYS_fstat, [stream, record, 0], size_of::<libc::stat>()),
        StreamQuery::Flags => (libc::SYS_fcntl, [stream, libc::F_GETFL as usize, 0], 0),
        StreamQuery::Termios => ioctl(libc::TCGETS, TERMIOS_SIZE),
        StreamQuery::Termios2 => ioctl(libc::TCGETS2, size_of::<libc::termios2>()),
        StreamQuery::WindowSize => ioctl(libc::TIOCGWINSZ, size_of::<libc::winsize>()),
    };
    // SAFETY: each of these calls only writes `size` bytes, and `stat` is the largest of the
    // records.
    Ok((unsafe { syscall::plain(number, args) }?, size))
}
