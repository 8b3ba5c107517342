//! The sockets behind the copies that a guest makes of its stdout and stderr. The worker writes to
//! them without asking, so the host's relay empties them before each request.
//!
//! They are not pipes: a `splice` that waits keeps its pipe locked, and no signal ends the wait for
//! that lock. A host that read from one could not even exit.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::PollFlags;
use rustix::net::sockopt::set_socket_oobinline;
use sandgate_core::os::Errno;
use sandgate_core::os::stdio::ReservedStdio;

use super::worker_socket::WorkerSocket;
use crate::protocol::output::LARGEST_WRITE;
use crate::sys::{descriptor, poll};
use crate::wait::ATTEMPT_TIMEOUT;

/// Writes some of the bytes to one of the host's streams.
pub trait WriteSome: Fn(BorrowedFd<'_>, &[u8]) -> Result<usize, Errno> {}

impl<F: Fn(BorrowedFd<'_>, &[u8]) -> Result<usize, Errno>> WriteSome for F {}

#[derive(Default)]
enum Source {
    #[default]
    None,
    Open(WorkerSocket),
    /// It is shut down. Closing it must wait until the worker has gone.
    Failed {
        _socket: WorkerSocket,
    },
}

impl Source {
    fn socket(&self) -> Option<&WorkerSocket> {
        if let Self::Open(socket) = self { Some(socket) } else { None }
    }
}

/// Those for stdout and for stderr.
#[derive(Default)]
pub struct OutputCopies([Source; 2]);

impl OutputCopies {
    pub fn count(&self) -> usize {
        self.0.iter().filter_map(Source::socket).count()
    }

    /// Returns the worker's end of a new socket for `stream`, which is 1 or 2.
    pub fn open(&mut self, stream: usize, has_network: bool) -> io::Result<OwnedFd> {
        let source @ Source::None = &mut self.0[stream - 1] else {
            return Err(io::Error::from_raw_os_error(libc::EBUSY));
        };
        let _reserved = ReservedStdio::reserve()?;
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        // Otherwise a read would discard urgent data unseen, with any descriptors that it carries.
        set_socket_oobinline(&ours, true)?;
        // Nothing ever comes the other way, so a read of the guest's must fail and not wait.
        theirs.set_read_timeout(Some(Duration::from_micros(1)))?;
        *source = Source::Open(WorkerSocket::new(ours, has_network));
        Ok(theirs.into())
    }

    /// Passes on what arrives, until there is no copy or `requests` is readable.
    pub fn serve_until_request(&mut self, requests: BorrowedFd<'_>, write: &impl WriteSome) {
        const LONG: Duration = Duration::from_secs(3600);
        while self.count() != 0 {
            let [first, second] =
                self.0.each_ref().map(|it| it.socket().map_or(requests, |it| it.as_fd()));
            let sources = [requests, first, second].map(|source| (source, PollFlags::POLLIN));
            if poll::ready(sources, LONG)[0] {
                return;
            }
            self.drain(write);
        }
    }

    /// Passes on what has arrived by now. If a stream fails, so does the guest's next write.
    pub fn drain(&mut self, write: &impl WriteSome) {
        for (source, stream) in self.0.iter_mut().zip([1, 2].map(descriptor::output_stream)) {
            *source = match (std::mem::take(source), stream) {
                (Source::Open(socket), Some(stream)) => match pass_on(&socket, stream, write) {
                    Some(true) => Source::Open(socket),
                    Some(false) => Source::None,
                    None => {
                        let _ = socket.shutdown(Shutdown::Both);
                        Source::Failed { _socket: socket }
                    }
                },
                (other, _) => other,
            };
        }
    }
}

/// Returns whether more may come, or `None` after a failure.
fn pass_on(socket: &WorkerSocket, stream: BorrowedFd<'_>, write: &impl WriteSome) -> Option<bool> {
    // A guest that never stops writing must not keep its other requests waiting.
    let mut left = rustix::io::ioctl_fionread(socket.as_fd()).ok()? as usize;
    let mut buffer = vec![0; left.clamp(1, LARGEST_WRITE)];
    loop {
        let len = match socket.receive(&mut buffer) {
            Err(rustix::io::Errno::AGAIN) => return Some(true),
            Ok(0) => return Some(false),
            received => received.ok()?,
        };
        let mut bytes = &buffer[..len];
        while !bytes.is_empty() {
            match write(stream, bytes) {
                Err(libc::EAGAIN) => {
                    _ = poll::ready([(stream, PollFlags::POLLOUT)], ATTEMPT_TIMEOUT)
                }
                written => bytes = &bytes[written.ok().filter(|len| *len != 0)?..],
            }
        }
        left = left.saturating_sub(len);
        if left == 0 {
            return Some(true);
        }
    }
}
