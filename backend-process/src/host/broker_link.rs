//! The host's end of the socket to one worker's broker, on which no wait is unbounded.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;

use crate::protocol::loans::Order;
use crate::sys::poll;
use crate::transport::framing;
use crate::wait::{self, ATTEMPT_TIMEOUT, RESPONSE_TIMEOUT};

pub struct BrokerLink(pub UnixStream);

impl BrokerLink {
    /// It does not wait: a call leaves few orders unread, and the next answer shows that they have gone.
    pub fn tell(&self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        framing::send(&self.0, order, descriptors)
    }

    /// A stop of the worker ends its broker, and so this wait.
    pub fn ask<T: DeserializeOwned>(&self, order: &Order) -> io::Result<(T, Vec<OwnedFd>)> {
        self.tell(order, &[])?;
        if !self.await_input() {
            let text = format!("its broker did not answer within {RESPONSE_TIMEOUT:?}");
            return Err(io::Error::new(io::ErrorKind::TimedOut, text));
        }
        framing::receive(&self.0)
    }

    /// Returns once the broker will serve no more requests, and has finished the one in progress.
    pub fn dismiss(self) {
        let _ = self.0.shutdown(Shutdown::Write);
        self.await_input();
    }

    fn await_input(&self) -> bool {
        wait::retry(RESPONSE_TIMEOUT, |_| poll::is_readable(self.0.as_fd(), ATTEMPT_TIMEOUT))
    }
}
