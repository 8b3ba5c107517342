//! The host's connection to a fork server, on which no wait is unbounded.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use sandgate_core::os::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fork::child::ChildProcess;
use crate::protocol::server::ServerRequest;
use crate::sys::poll;
use crate::transport::framing;
use crate::wait::{self, ATTEMPT_TIMEOUT, RESPONSE_TIMEOUT};

pub struct ServerConnection {
    socket: UnixStream,
    /// Held from a request to its answer.
    exchange: Mutex<()>,
    server: ChildProcess,
    gone: AtomicBool,
}

impl ServerConnection {
    pub fn new(socket: UnixStream, server: ChildProcess) -> Self {
        Self { socket, exchange: Mutex::new(()), server, gone: AtomicBool::new(false) }
    }

    /// A server that does not answer within `limit` is killed, and its workers end with it.
    pub fn request<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
        descriptors: &[BorrowedFd<'_>],
        limit: Duration,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        let _exchange = lock(&self.exchange);
        self.wait_for(PollFlags::POLLOUT, limit)?;
        framing::send(&self.socket, request, descriptors).inspect_err(|error| {
            // The kernel is short of something, and has sent nothing.
            if !matches!(error.raw_os_error(), Some(libc::ETOOMANYREFS | libc::ENOMEM)) {
                self.give_up();
            }
        })?;
        self.wait_for(PollFlags::POLLIN, limit)?;
        framing::receive(&self.socket).inspect_err(|_| self.give_up())
    }

    /// The socket's own timeouts would not do: each of the host's signals starts them afresh.
    fn wait_for(&self, event: PollFlags, limit: Duration) -> io::Result<()> {
        let is_ready = wait::retry(limit, |waited| {
            if waited >= ATTEMPT_TIMEOUT {
                self.resume();
            }
            poll::ready([(self.socket.as_fd(), event)], ATTEMPT_TIMEOUT) == [true]
        });
        if is_ready {
            return Ok(());
        }
        self.give_up();
        let text = format!("the fork server did not answer within {limit:?}");
        Err(io::Error::new(ErrorKind::TimedOut, text))
    }

    /// Sends a request that has no answer, without waiting. It is so short that the kernel takes
    /// all of it or none, so it needs no lock.
    pub fn notify(&self, request: &ServerRequest) {
        let _ = framing::try_send(&self.socket, request);
    }

    /// Continues a server that a signal has stopped.
    pub fn resume(&self) {
        self.server.signal(Signal::SIGCONT);
    }

    /// Every later request fails at once, so a late answer cannot be taken for another's.
    fn give_up(&self) {
        self.gone.store(true, Relaxed);
        let _ = self.socket.shutdown(Shutdown::Both);
        self.server.signal(Signal::SIGKILL);
    }

    /// The server's process id.
    pub fn id(&self) -> i32 {
        self.server.0.as_raw()
    }

    pub fn is_gone(&self) -> bool {
        self.gone.load(Relaxed)
    }

    /// Ends the server, and reaps it.
    pub fn close(&self) {
        // A working server ends when its socket does. `shutdown` also reaches a forked host's copy.
        let _ = self.socket.shutdown(Shutdown::Both);
        let has_ended = wait::with_backoff(RESPONSE_TIMEOUT, |waited| {
            if waited >= ATTEMPT_TIMEOUT {
                self.resume();
            }
            self.server.try_reap()
        });
        if !has_ended {
            self.server.kill_and_reap();
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::unistd::Pid;

    use super::*;

    #[test]
    fn a_server_that_never_answers_is_killed() {
        assert_is_killed_after(0);
    }

    #[test]
    fn a_server_that_lets_its_socket_fill_up_is_killed() {
        assert_is_killed_after(100_000);
    }

    fn assert_is_killed_after(unread_requests: u64) {
        use std::os::unix::process::ExitStatusExt;
        let mut silent = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let (socket, _theirs) = UnixStream::pair().unwrap();
        socket.set_write_timeout(Some(RESPONSE_TIMEOUT)).unwrap();
        let connection =
            ServerConnection::new(socket, ChildProcess(Pid::from_raw(silent.id() as i32)));
        (0..unread_requests).for_each(|key| connection.notify(&ServerRequest::Forget(key)));
        let request = |limit| {
            connection.request::<()>(&ServerRequest::Status(0), &[], limit).unwrap_err().kind()
        };
        assert_eq!(request(ATTEMPT_TIMEOUT), ErrorKind::TimedOut);
        assert!(connection.is_gone());
        assert_eq!(request(Duration::MAX), ErrorKind::BrokenPipe);
        assert_eq!(silent.wait().unwrap().signal(), Some(libc::SIGKILL));
    }
}
