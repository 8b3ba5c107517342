//! The host's end of a socket that a worker writes to.
//!
//! With the network, a worker has `sendmsg` and can leave descriptors in the socket's queue. Closing
//! it then closes those, and one that lingers blocks for as long as the worker has chosen.

use std::ops::Deref;
use std::os::unix::net::UnixStream;

use sandgate_core::os::threads;

pub struct WorkerSocket {
    stream: Option<UnixStream>,
    has_network: bool,
}

impl WorkerSocket {
    pub fn new(stream: UnixStream, has_network: bool) -> Self {
        Self { stream: Some(stream), has_network }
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
