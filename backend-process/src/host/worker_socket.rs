//! The host's end of a socket that a worker writes to.
//!
//! With the network, a worker has `sendmsg` and can leave descriptors in the socket's queue. Reading
//! past them or closing the socket closes those. A socket that lingers then blocks for as long as
//! the worker has chosen, and a pipe that the worker keeps locked for as long as that lives.

use std::io::IoSliceMut;
use std::ops::Deref;
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvAncillaryBuffer, RecvFlags, ReturnFlags};
use sandgate_core::os::threads;

/// Drop it only once the worker has gone, or the socket has been read to its end.
pub struct WorkerSocket {
    stream: Option<UnixStream>,
    has_network: bool,
}

impl WorkerSocket {
    pub fn new(stream: UnixStream, has_network: bool) -> Self {
        Self { stream: Some(stream), has_network }
    }

    pub fn has_network(&self) -> bool {
        self.has_network
    }

    /// Reads some bytes. If descriptors come with them it fails, and leaves those in the queue.
    pub fn receive(&self, mut buffer: &mut [u8]) -> Result<usize, Errno> {
        let receive = |buffer: &mut [u8], flags| {
            let (parts, no_room) =
                (&mut [IoSliceMut::new(buffer)], &mut RecvAncillaryBuffer::default());
            retry_on_intr(|| net::recvmsg(&**self, parts, no_room, flags))
        };
        if self.has_network {
            let next = receive(buffer, RecvFlags::PEEK)?;
            if next.flags.contains(ReturnFlags::CTRUNC) {
                return Err(Errno::BADMSG);
            }
            if next.bytes == 0 {
                return Ok(0);
            }
            buffer = &mut buffer[..next.bytes];
        }
        receive(buffer, RecvFlags::empty()).map(|received| received.bytes)
    }
}

impl Deref for WorkerSocket {
    type Target = UnixStream;

    fn deref(&self) -> &UnixStream {
        self.stream.as_ref().expect("only `drop` takes it")
    }
}

impl Drop for WorkerSocket {
    fn drop(&mut self) {
        if let Some(stream) = self.stream.take().filter(|_| self.has_network) {
            let _ = threads::spawn(c"sandgate close", move || drop(stream));
        }
    }
}
