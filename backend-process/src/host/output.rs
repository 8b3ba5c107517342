//! Carries out a worker's calls on stdout and stderr, on a thread for each worker that needs one.
//! Whatever it receives is hostile.
//!
//! It is not the caller's thread, which must stay free to time out while a write blocks. It blocks
//! the host's signals, so `SIGPIPE` and `SIGXFSZ` reach the guest as errors only.

use std::ffi::CStr;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use nix::poll::PollFlags;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, socketpair};
use nix::unistd;
use rustix::fs::{OFlags, fcntl_getfl};
use sandgate_core::host::LogInbox;
use sandgate_core::os::Errno;
use sandgate_core::os::memory_files::MemoryFiles;
use sandgate_core::os::threads::{self, Thread};
use sandgate_core::protocol::logs::LOG_DESCRIPTOR;

use super::output_copies::{OutputCopies, WriteSome};
use super::worker_socket::WorkerSocket;
use crate::protocol::output::{ANSWER_SIZE, LARGEST_WRITE, OutputHeader, RESULT_SIZE};
use crate::sys::descriptor::{self, StreamQuery};
use crate::sys::{self, poll};
use crate::wait::ATTEMPT_TIMEOUT;

/// Drop it only once the worker has gone.
pub struct OutputRelay {
    socket: Arc<WorkerSocket>,
    /// Takes the place of the host's stderr, if the sandbox forwards logs.
    pub logs: Option<Arc<LogInbox>>,
    /// When the thread's work ends, it leaves in the channel what must outlive the worker.
    thread: Option<(Thread, Receiver<OutputCopies>)>,
}

impl OutputRelay {
    /// Returns the worker's end as well.
    pub fn new(has_network: bool, logs: Option<Arc<LogInbox>>) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let socket = Arc::new(WorkerSocket::new(ours.into(), has_network));
        Ok((Self { socket, logs, thread: None }, theirs))
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.thread.is_some()
    }

    #[cold]
    pub fn start(&mut self, memory_files: Arc<MemoryFiles>) -> io::Result<()> {
        let (socket, (end, ended)) = (Arc::clone(&self.socket), mpsc::channel());
        let logs = self.logs.clone();
        let thread = threads::spawn(c"sandgate output", move || {
            let mut copies = OutputCopies::default();
            serve_output(&socket, &mut copies, &memory_files, logs.as_deref());
            let _ = socket.shutdown(Shutdown::Both);
            drop((socket, memory_files, logs));
            let _ = end.send(copies);
        })?;
        self.thread = Some((thread, ended));
        Ok(())
    }

    /// Waits for the last of the output of a worker that has gone.
    pub fn finish(&mut self) {
        let Some((thread, ended)) = self.thread.take() else { return };
        let _ = self.socket.shutdown(Shutdown::Both);
        // A thread that is blocked in a write is left to end when that does.
        if !matches!(ended.recv_timeout(ATTEMPT_TIMEOUT), Err(RecvTimeoutError::Timeout)) {
            thread.join();
        }
    }
}

impl Drop for OutputRelay {
    fn drop(&mut self) {
        self.finish();
    }
}

fn serve_output(
    socket: &WorkerSocket,
    copies: &mut OutputCopies,
    memory_files: &MemoryFiles,
    logs: Option<&LogInbox>,
) {
    let mut request = vec![0; size_of::<OutputHeader>() + LARGEST_WRITE];
    let write_some = move |stream: BorrowedFd<'_>, bytes: &[u8]| match logs {
        Some(logs) if stream.as_raw_fd() == libc::STDERR_FILENO => {
            logs.receive_stderr(bytes);
            Ok(bytes.len())
        }
        _ => write(socket, stream, bytes),
    };
    loop {
        copies.serve_until_request(socket.as_fd(), &write_some);
        let len = socket.receive(&mut request).unwrap_or(0);
        copies.drain(&write_some);
        let Some((header, bytes)) = request[..len].split_at_checked(size_of::<OutputHeader>())
        else {
            return;
        };
        let header = bytemuck::pod_read_unaligned(header);
        let (mut answer, mut file) = ([0; ANSWER_SIZE], None::<OwnedFd>);
        let [number, first, second]: OutputHeader = header;
        let result = match number as i64 {
            libc::SYS_write if first == LOG_DESCRIPTOR => {
                logs.ok_or(libc::EBADF).and_then(|logs| Ok((logs.receive_record(bytes)?, 0)))
            }
            // It is no terminal, whatever the host's is.
            libc::SYS_ioctl if first == 2 && logs.is_some() => Err(libc::ENOTTY),
            libc::SYS_fsync => Ok((copies.count(), 0)),
            libc::SYS_dup => descriptor::output_stream(first)
                .ok_or(libc::EBADF)
                .and_then(|_| copies.open(first, socket.has_network()).map_err(errno_of))
                .map(|end| file = Some(end))
                .and(Ok((0, 0))),
            libc::SYS_memfd_create => CStr::from_bytes_with_nul(bytes)
                .map_err(|_| libc::EINVAL)
                .and_then(|name| memory_files.create(name, second as u32, first))
                .map(|created| file = Some(created.into()))
                .and(Ok((0, 0))),
            _ => carry_out(&write_some, header, bytes, &mut answer),
        };
        let (result, size) = match result {
            Ok((result, record)) => (result as isize, RESULT_SIZE + record),
            Err(errno) => (-errno as isize, RESULT_SIZE),
        };
        answer[..RESULT_SIZE].copy_from_slice(&result.to_ne_bytes());
        let file = file.as_ref().map(AsFd::as_fd);
        if sys::socket::send(socket, &answer[..size], file.as_slice(), MsgFlags::empty()).is_err() {
            return;
        }
    }
}

fn errno_of(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::EMFILE)
}

/// Returns the call's result, and the size of the record that it has put in `answer`.
fn carry_out(
    write: &impl WriteSome,
    [number, stream, request]: OutputHeader,
    bytes: &[u8],
    answer: &mut [u8; ANSWER_SIZE],
) -> Result<(usize, usize), Errno> {
    let stream = descriptor::output_stream(stream).ok_or(libc::EBADF)?;
    let query = match (number as i64, request as libc::Ioctl) {
        (libc::SYS_write, _) => return Ok((write(stream, bytes)?, 0)),
        (libc::SYS_fstat, _) => StreamQuery::Stat,
        (libc::SYS_fcntl, _) => StreamQuery::Flags,
        (libc::SYS_ioctl, libc::TCGETS) => StreamQuery::Termios,
        (libc::SYS_ioctl, libc::TCGETS2) => StreamQuery::Termios2,
        (libc::SYS_ioctl, libc::TIOCGWINSZ) => StreamQuery::WindowSize,
        _ => return Err(libc::ENOTTY),
    };
    descriptor::query(stream, query, answer.last_chunk_mut().expect("a record ends the answer"))
}

/// Waits for room first, so that a stream that nobody reads does not keep a thread for each
/// worker that has been discarded.
fn write(socket: &UnixStream, stream: BorrowedFd<'_>, bytes: &[u8]) -> Result<usize, Errno> {
    // Not nix's error, which has no room for an errno that it does not know.
    let write = |bytes| unistd::write(stream, bytes).map_err(|_| nix::Error::last_raw());
    let sources = [(socket.as_fd(), PollFlags::empty()), (stream, PollFlags::POLLOUT)];
    let mut timeout = Duration::ZERO;
    loop {
        match poll::ready(sources, timeout) {
            [true, _] => return Err(libc::EPIPE),
            [_, false] if is_blocking(stream)? => {
                // A descriptor that takes no writes at all never has room, and says so here.
                write(&bytes[..0])?;
                timeout = ATTEMPT_TIMEOUT;
            }
            _ => match write(bytes) {
                Err(libc::EINTR) => {}
                result => return result,
            },
        }
    }
}

fn is_blocking(stream: BorrowedFd<'_>) -> Result<bool, Errno> {
    let flags = fcntl_getfl(stream).map_err(rustix::io::Errno::raw_os_error)?;
    Ok(!flags.contains(OFlags::NONBLOCK))
}
