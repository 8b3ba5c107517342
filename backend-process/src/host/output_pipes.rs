//! The pipes behind the copies that a guest makes of its stdout and stderr. The worker writes to
//! them without asking, so the host's relay empties them before each request.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::poll::PollFlags;
use rustix::fs::{OFlags, fcntl_setfl};
use sandgate_core::os::Errno;
use sandgate_core::os::stdio::ReservedStdio;

use super::required_calls;
use crate::protocol::output::LARGEST_WRITE;
use crate::sys::{descriptor, poll};
use crate::wait::ATTEMPT_TIMEOUT;

/// Writes some of the bytes to one of the host's streams.
pub trait WriteSome: Fn(BorrowedFd<'_>, &[u8]) -> Result<usize, Errno> {}

impl<F: Fn(BorrowedFd<'_>, &[u8]) -> Result<usize, Errno>> WriteSome for F {}

#[derive(Default)]
pub struct OutputPipes {
    /// The one for stdout, and the one for stderr.
    pipes: [Option<PipeReader>; 2],
    /// Whether the host's seccomp filter allows them, once that is known.
    are_allowed: Option<bool>,
}

impl OutputPipes {
    pub fn count(&self) -> usize {
        self.pipes.iter().flatten().count()
    }

    /// Returns the worker's end of a new pipe for `stream`, which is 1 or 2.
    pub fn open(&mut self, stream: usize) -> io::Result<PipeWriter> {
        if !*self.are_allowed.get_or_insert_with(required_calls::may_make_pipes) {
            return Err(io::Error::from_raw_os_error(libc::EPERM));
        }
        let _reserved = ReservedStdio::reserve()?;
        let (reader, writer) = io::pipe()?;
        fcntl_setfl(&reader, OFlags::NONBLOCK)?;
        self.pipes[stream - 1] = Some(reader);
        Ok(writer)
    }

    /// Passes on what arrives, until there is no pipe or `socket` is readable.
    pub fn serve_until_request(&mut self, socket: BorrowedFd<'_>, write: &impl WriteSome) {
        const LONG: Duration = Duration::from_secs(3600);
        while self.count() != 0 {
            let [first, second] =
                self.pipes.each_ref().map(|it| it.as_ref().map_or(socket, AsFd::as_fd));
            let sources = [socket, first, second].map(|source| (source, PollFlags::POLLIN));
            if poll::ready(sources, LONG)[0] {
                return;
            }
            self.drain(write);
        }
    }

    /// Passes on what the pipes hold now. One whose stream fails is closed, so that the guest's
    /// next write fails too.
    pub fn drain(&mut self, write: &impl WriteSome) {
        for (place, stream) in self.pipes.iter_mut().zip([1, 2]) {
            if let (Some(pipe), Some(stream)) = (&*place, descriptor::output_stream(stream))
                && pass_on(pipe, stream, write).is_none()
            {
                *place = None;
            }
        }
    }
}

/// Returns `None` if the pipe is of no more use.
fn pass_on(mut pipe: &PipeReader, stream: BorrowedFd<'_>, write: &impl WriteSome) -> Option<()> {
    // A guest that never stops writing must not keep its other requests waiting.
    let mut left = rustix::io::ioctl_fionread(pipe).ok()? as usize;
    let mut buffer = vec![0; left.clamp(1, LARGEST_WRITE)];
    loop {
        let len = match pipe.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Some(()),
            read => read.ok().filter(|len| *len != 0)?,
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
            return Some(());
        }
    }
}
