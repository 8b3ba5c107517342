//! The host's side of one worker.

mod files;
mod start;
mod turns;

use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::sys::socket::MsgFlags;
use sandgate_core::fault::{Cause, FaultKind, Location, Outcome, Termination};
use sandgate_core::host::{
    Control, GuestFiles, GuestRefusals, Instance, LogInbox, SharedMemory, diagnose,
};
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};

use self::files::FileTraffic;
pub use self::start::Birthright;
use super::affinity::{Affinity, Place};
use super::crowding::cpu;
use super::launch::ServerHandle;
use super::memory_usage::MemorySampler;
use super::output::OutputRelay;
use super::pacing::Pacer;
use super::servers::MOST_GUESSES;
use super::worker_process::WorkerProcess;
use crate::protocol::server::TEMP_DIR_OVERRUN;
use crate::protocol::{RefusalReader, WorkerStatus};
use crate::sys;
use crate::transport::ipc::IpcChannel;
use crate::transport::turn;

/// A worker records its termination before it walks its stack, which may never finish.
const BACKTRACE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct WorkerInstance {
    process: Arc<WorkerProcess>,
    server: Arc<ServerHandle>,
    refusals: GuestRefusals,
    refusal_reader: RefusalReader,
    /// Carries the descriptors of shared buffers and of arguments.
    socket: UnixStream,
    traffic: FileTraffic,
    relay: OutputRelay,
    channel: Option<IpcChannel>,
    pacer: Pacer,
    affinity: Affinity,
    backtraces: bool,
    is_hostile: bool,
    bounds_guesses: bool,
    /// Whether it may change something outside itself, whatever its status says.
    has_reach: bool,
    /// Whether it has ever been sent a shared buffer.
    has_buffers: bool,
    is_retired: bool,
}

impl WorkerInstance {
    #[inline]
    fn take_answer(&mut self, mailbox: &Mailbox, answered: bool) -> Outcome<()> {
        self.receive_refusals(mailbox);
        if answered && !self.has_terminated(mailbox) {
            self.start_relay_if_needed(mailbox)
        } else {
            Err(self.explain(mailbox))
        }
    }

    #[inline]
    fn receive_refusals(&mut self, mailbox: &Mailbox) {
        self.refusal_reader.receive(&WorkerStatus::of(mailbox).refusals, &self.refusals);
    }

    /// Most workers never print, and cost the host no thread.
    #[inline]
    fn start_relay_if_needed(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        let is_needed = WorkerStatus::of(mailbox).needs_relay.load(Relaxed) != 0;
        if is_needed && !self.relay.is_running() { self.start_relay() } else { Ok(()) }
    }

    #[cold]
    fn start_relay(&mut self) -> Outcome<()> {
        let started = self.relay.start(Arc::clone(&self.process.memory_files));
        started.map_err(|error| Cause::unavailable("start the thread for a worker's output", error))
    }

    #[inline]
    fn has_terminated(&self, mailbox: &Mailbox) -> bool {
        self.process.is_stopped() || WorkerStatus::of(mailbox).has_terminated()
    }

    /// Whether nothing that it holds or does can be seen outside it, but for shared buffers.
    fn is_inert(&self, mailbox: &Mailbox) -> bool {
        // Its locks on files, and what it prints, must not outlast the call.
        let has_files = WorkerStatus::of(mailbox).has_files.load(Relaxed) != 0;
        !(self.has_reach || has_files || self.relay.is_running())
    }

    #[cold]
    fn explain(&mut self, mailbox: &Mailbox) -> Box<Cause> {
        let reported = WorkerStatus::of(mailbox);
        if self.backtraces && reported.termination().is_some() {
            self.process.wait_for_exit(BACKTRACE_TIMEOUT, || self.process.is_stopped());
        }
        // Its handler has ended it, and only its memory is left to free.
        match reported.termination().is_some() && !self.has_buffers && self.is_inert(mailbox) {
            true => self.process.terminate_in_background(),
            false => self.process.terminate(),
        }
        if self.relay.logs.is_some() {
            self.relay.finish();
        }
        self.server.faults.fetch_add(1, Relaxed);
        let known =
            reported.termination().or(self.process.is_stopped().then_some(Termination::Stopped));
        let termination = known.unwrap_or_else(|| match self.process.status() {
            Some(TEMP_DIR_OVERRUN) => Termination::TempDirOverrun,
            Some(status) if libc::WIFEXITED(status) => Termination::Exit(libc::WEXITSTATUS(status)),
            // The handler reports any other. A thread without a signal stack has no room to run it.
            Some(status) if libc::WTERMSIG(status) == libc::SIGSEGV => {
                Termination::StackOverflow(None)
            }
            Some(status) => Termination::Signal(libc::WTERMSIG(status)),
            None => Termination::Signal(libc::SIGKILL),
        });
        self.receive_refusals(mailbox);
        let locate = |address| Location::find(&self.server.info.code, address);
        let cause = diagnose(termination, mailbox.crash_log(), &reported.stderr, locate);
        Box::new(Cause { refusals: self.refusals.take_lines(), ..*cause })
    }

    /// Sends a template the `descriptors` of a new worker, and returns that worker's process id.
    pub fn fork(
        &mut self,
        mailbox: &Mailbox,
        descriptors: &[BorrowedFd<'_>],
    ) -> Outcome<io::Result<i32>> {
        match sys::socket::send(&self.socket, &[0], descriptors, MsgFlags::MSG_DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Err(self.explain(mailbox));
            }
            Err(error) => return Ok(Err(error)),
            Ok(()) => {}
        }
        // Its child would inherit a pin.
        self.affinity.put(Place::Anywhere, &WorkerStatus::of(mailbox).pin);
        mailbox.post(ToGuest::Fork);
        turn::pass(mailbox.turn(), turn::WORKER);
        let forked =
            self.wait_until_ready(mailbox).and_then(|()| match mailbox.message_from_guest() {
                Ok(ToHost::Forked(id)) => Ok(id.map_err(io::Error::from_raw_os_error)),
                _ => Err(Cause::bad_reply("the template did not answer a request to fork")),
            });
        // What its fork handlers have logged. Nobody else drives a template.
        self.relay.logs.iter().for_each(|logs| logs.emit_all(false));
        forked.inspect_err(|_| self.server.may_have_orphan.store(true, Relaxed))
    }

    pub fn server(&self) -> &Arc<ServerHandle> {
        &self.server
    }

    /// The memory that its limit does not count.
    pub fn memory_baseline(&self) -> usize {
        self.process.sampler.get().map_or(0, MemorySampler::baseline)
    }

    fn request_mapping(&mut self, mailbox: &Mailbox, request: ToGuest) -> Outcome<Option<usize>> {
        mailbox.post(request);
        self.run(mailbox)?;
        match mailbox.message_from_guest() {
            Ok(ToHost::Mapped(address)) => Ok(address),
            _ => Err(Cause::bad_reply("the worker did not answer a request to map memory")),
        }
    }
}

impl Instance for WorkerInstance {
    fn run(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        WorkerStatus::of(mailbox).stderr.forget_earlier_calls(mailbox);
        // Its other threads may have run since the last call.
        self.receive_refusals(mailbox);
        self.refusals.forget_earlier_calls(mailbox);
        if self.has_terminated(mailbox) {
            return Err(self.explain(mailbox));
        }
        if let Some(channel) = &self.channel {
            let answered = channel.send(mailbox).and_then(|()| channel.receive(mailbox)).is_some();
            return self.take_answer(mailbox, answered);
        }
        let answered = self.exchange_turns(mailbox)?;
        self.take_answer(mailbox, answered)
    }

    fn nanoseconds_run(&self) -> Option<u64> {
        self.channel.is_none().then(|| self.pacer.time_run())
    }

    fn rewind(&mut self, _: &Mailbox) -> bool {
        false
    }

    fn retire(&mut self, mailbox: &Mailbox) -> bool {
        if self.process.is_terminated() {
            return true;
        }
        if !self.is_inert(mailbox) {
            return false;
        }
        self.is_retired = true;
        // Without a relay it has neither threads nor handlers, so after a reply it only waits.
        if self.is_hostile || mailbox.header().reply().is_none() {
            self.process.stop();
        }
        true
    }

    fn is_overexposed(&self) -> bool {
        self.bounds_guesses && self.server.faults.load(Relaxed) >= MOST_GUESSES
    }

    #[allow(unsafe_code)] // the trait declares it so; it does nothing
    unsafe fn copy_out(&mut self, _: usize, _: *mut u8, _: usize) -> bool {
        false
    }

    fn map(&mut self, mailbox: &Mailbox, memory: &SharedMemory, writable: bool) -> Outcome<usize> {
        let file = memory.file(writable).ok_or_else(|| {
            Cause::new(FaultKind::Unavailable, "the buffer has no memfd, so a worker cannot map it")
        })?;
        self.has_buffers = true;
        // A worker that has ended is reported by the request below.
        if let Err(error) = sys::socket::send(&self.socket, &[0], &[file], MsgFlags::MSG_DONTWAIT)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(Cause::unavailable("send the shared buffer to the worker", error));
        }
        self.request_mapping(mailbox, ToGuest::Map { size: memory.view().size(), writable })?
            .ok_or_else(|| {
                Cause::new(FaultKind::OutOfMemory, "the worker cannot map the shared buffer")
            })
    }

    fn unmap(&mut self, mailbox: &Mailbox, address: usize, size: usize) -> Outcome<()> {
        self.request_mapping(mailbox, ToGuest::Unmap { address, size }).map(drop)
    }

    fn files(&mut self) -> &mut dyn GuestFiles {
        self
    }

    fn control(&self) -> Arc<dyn Control> {
        Arc::clone(&self.process) as Arc<dyn Control>
    }

    fn log_inbox(&self) -> Option<Arc<LogInbox>> {
        self.relay.logs.clone()
    }
}

impl Drop for WorkerInstance {
    fn drop(&mut self) {
        // Ending takes it a while, for which this thread's CPU is free and its caller's may not be.
        self.affinity.bring_along(cpu());
        match self.is_retired && !self.has_buffers {
            true => self.process.terminate_in_background(),
            false => self.process.terminate(),
        }
        self.traffic.end();
        self.server.ended_workers.fetch_add(1, Relaxed);
    }
}
