//! Watches and ends a worker's process. With a pidfd that works while the server stands still.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nix::sys::time::TimeValLike;
use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::Control;
use sandgate_core::os::memory_files::MemoryFiles;

use super::broker_link::BrokerLink;
use super::connection::ServerConnection;
use super::memory_usage::MemorySampler;
use crate::protocol::server::{ServerRequest, SpawnReply, WorkerId};
use crate::sys::{poll, process};
use crate::wait::{self, ATTEMPT_TIMEOUT, RESPONSE_TIMEOUT};

/// Dropping it never waits, so the watchdog may.
pub struct WorkerProcess {
    server: Arc<ServerConnection>,
    id: WorkerId,
    pidfd: Option<OwnedFd>,
    /// Set at the start, if the sandbox has a memory limit.
    pub sampler: OnceLock<MemorySampler>,
    pub memory_files: Arc<MemoryFiles>,
    stopped: AtomicBool,
    /// Whether it has been killed, and needs no more waiting for.
    terminated: AtomicBool,
    /// Its processor time when that was last asked for.
    nanoseconds_run: AtomicU64,
}

pub fn fork_failed(error: io::Error) -> Box<Cause> {
    Cause::unavailable("fork a worker", error)
}

impl WorkerProcess {
    /// Makes a `request` whose answer is a [`SpawnReply`].
    pub fn request(
        server: &Arc<ServerConnection>,
        request: &ServerRequest,
        descriptors: &[BorrowedFd<'_>],
    ) -> Outcome<Self> {
        let answer = server.request::<SpawnReply>(request, descriptors, RESPONSE_TIMEOUT);
        let (reply, mut pidfds) = answer.map_err(fork_failed)?;
        let id = reply.map_err(io::Error::from_raw_os_error).map_err(fork_failed)?;
        let (server, pidfd) = (Arc::clone(server), pidfds.pop());
        let (sampler, memory_files, stopped, terminated, nanoseconds_run) = Default::default();
        Ok(Self { server, id, pidfd, sampler, memory_files, stopped, terminated, nanoseconds_run })
    }

    pub fn is_terminated(&self) -> bool {
        self.terminated.load(SeqCst)
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst)
    }

    pub fn has_exited(&self) -> bool {
        match &self.pidfd {
            Some(pidfd) => poll::is_readable(pidfd.as_fd(), Duration::ZERO),
            None => !matches!(self.ask_for_status(), Ok(None)),
        }
    }

    /// Its id, unless another process may have that by now.
    pub fn live_id(&self) -> Option<Pid> {
        (self.pidfd.is_some() && !self.has_exited()).then(|| Pid::from_raw(self.id.pid))
    }

    /// Returns once the worker has gone, so that it can write to nothing any more. One that is
    /// stuck in the kernel is left there: it has been killed, and runs no further instruction.
    pub fn terminate(&self) {
        if self.terminated.swap(true, SeqCst) {
            return;
        }
        self.kill();
        self.wait_for_exit(RESPONSE_TIMEOUT, || false);
    }

    /// Like [`Self::terminate`], for a worker that can do no harm while it ends.
    pub fn terminate_in_background(&self) {
        if !self.terminated.swap(true, SeqCst) {
            self.kill();
        }
    }

    /// Returns when the worker has gone, `limit` is up, or it is time to `give_up`.
    pub fn wait_for_exit(&self, limit: Duration, give_up: impl Fn() -> bool) {
        match &self.pidfd {
            Some(pidfd) => wait::retry(limit, |_| {
                give_up() || poll::is_readable(pidfd.as_fd(), ATTEMPT_TIMEOUT)
            }),
            None => wait::with_backoff(limit, |_| give_up() || self.has_exited()),
        };
    }

    /// The wait status of a worker that has gone, if the server can still tell it.
    pub fn status(&self) -> Option<i32> {
        self.ask_for_status().ok().flatten()
    }

    /// It can be had once.
    pub fn link_to_broker(&self) -> io::Result<BrokerLink> {
        let request = ServerRequest::Broker(self.id.key);
        let ((), mut links) = self.server.request(&request, &[], RESPONSE_TIMEOUT)?;
        let text = "the worker has ended, or no process or descriptor is free";
        links.pop().map(|link| BrokerLink(link.into())).ok_or_else(|| io::Error::other(text))
    }

    fn ask_for_status(&self) -> io::Result<Option<i32>> {
        Ok(self.server.request(&ServerRequest::Status(self.id.key), &[], RESPONSE_TIMEOUT)?.0)
    }

    /// Does not wait.
    fn kill(&self) {
        let sent = self.pidfd.as_ref().map(|pidfd| process::kill_by_pidfd(pidfd.as_fd()));
        // There is no pidfd, or the host has become another user.
        if !matches!(sent, Some(Ok(()) | Err(libc::ESRCH))) {
            self.server.notify(&ServerRequest::Kill(self.id.key));
            self.server.resume();
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.server.notify(&ServerRequest::Forget(self.id.key));
    }
}

impl Control for WorkerProcess {
    /// The caller notices when it next looks for a silent death.
    fn stop(&self) {
        self.stopped.store(true, SeqCst);
        self.kill();
    }

    fn resident_bytes(&self) -> Outcome<usize> {
        let sampler = self.sampler.get().ok_or_else(|| io::Error::other("it has no memory limit"));
        let add_files = |bytes| self.memory_files.bytes().map(|in_files| bytes + in_files);
        match sampler.and_then(MemorySampler::sample).and_then(|it| it.map(add_files).transpose()) {
            Ok(Some(bytes)) => Ok(bytes),
            // Its other threads must not run on unmeasured. A worker that is dying already keeps
            // its status, so the fault still says why.
            Ok(None) => {
                self.kill();
                Ok(0)
            }
            Err(error) => Err(Cause::unavailable("measure the worker's memory", error)),
        }
    }

    fn may_have_run(&self) -> bool {
        let time = clock_getcpuclockid(Pid::from_raw(self.id.pid)).and_then(clock_gettime);
        let time = time.ok().map(|time| time.num_nanoseconds() as u64);
        time.is_none_or(|time| self.nanoseconds_run.swap(time, SeqCst) != time)
    }

    fn can_work_while_idle(&self) -> bool {
        self.sampler.get().is_none_or(MemorySampler::can_work_while_idle)
    }
}
