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

/// Whether `number` is open.
pub fn is_open(number: usize) -> bool {
    // SAFETY: `F_GETFD` takes no argument, and changes nothing.
    unsafe { syscall::plain(libc::SYS_fcntl, [number, libc::F_GETFD as usize]) }.is_ok()
}

/// Clears `FD_CLOEXEC`.
pub fn keep_on_exec(descriptor: &Descriptor) -> Result<(), Errno> {
    let args = [descriptor.number(), libc::F_SETFD as usize, 0];
    // SAFETY: the call takes only integers.
    unsafe { syscall::plain(libc::SYS_fcntl, args) }.map(drop)
}

/// A copy that closes on exec.
pub fn duplicate(number: usize) -> Result<Descriptor, Errno> {
    let args = [number, libc::F_DUPFD_CLOEXEC as usize, 0];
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
        StreamQuery::Termios => ioctl(libc::TCGETS, TERMIOS_SIZE),
        StreamQuery::Termios2 => ioctl(libc::TCGETS2, size_of::<libc::termios2>()),
        StreamQuery::WindowSize => ioctl(libc::TIOCGWINSZ, size_of::<libc::winsize>()),
    };
    // SAFETY: each of these calls only writes `size` bytes, and `stat` is the largest of the
    // records.
    Ok((unsafe { syscall::plain(number, args) }?, size))
}
