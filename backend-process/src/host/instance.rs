//! The host's side of one worker.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::sys::socket::MsgFlags;
use sandgate_core::fault::{Cause, FaultKind, Location, Outcome, Termination};
use sandgate_core::host::{Control, GuestRefusals, Instance, SharedMemory, diagnose};
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::memfd;
use sandgate_core::policy::Switches;
use sandgate_core::protocol::mailbox::{self, FIRST_VIEW};
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};

use super::affinity::{Affinity, Place};
use super::crowding::{CROWDING, MICROSECOND, cpu, now};
use super::launch::ServerHandle;
use super::memory_usage::MemorySampler;
use super::output::OutputRelay;
use super::pacing::Pacer;
use super::servers::{MOST_GUESSES, Servers};
use super::worker_process::WorkerProcess;
use crate::options::Origin;
use crate::protocol::server::{ServerRequest, TEMP_DIR_OVERRUN};
use crate::protocol::{RefusalReader, WorkerStatus};
use crate::sys;
use crate::transport::ipc::{IpcChannel, IpcListener};
use crate::transport::turn;
use crate::transport::waiting::{Waiting, spin_briefly};
use crate::wait::{self, RESPONSE_TIMEOUT};

/// A worker that is killed cannot say so. The host looks this often during a long call.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// After this long in one turn, the scheduler may move a worker. A timer that is due before the
/// kernel's next tick would cost more to set.
const LONGEST_PIN: Duration = Duration::from_millis(5);
/// A worker records its termination before it walks its stack, which may never finish.
const BACKTRACE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct WorkerInstance {
    process: Arc<WorkerProcess>,
    server: Arc<ServerHandle>,
    refusals: GuestRefusals,
    refusal_reader: RefusalReader,
    /// Carries the descriptors of shared buffers.
    socket: UnixStream,
    relay: OutputRelay,
    channel: Option<IpcChannel>,
    pacer: Pacer,
    affinity: Affinity,
    backtraces: bool,
    is_hostile: bool,
    bounds_guesses: bool,
    /// Whether it may change something outside itself, whatever its status says.
    has_reach: bool,
}

/// What the host gives a new worker.
pub struct Birthright<'a> {
    pub mailbox_size: usize,
    pub ipc_name: Option<String>,
    /// Its mailbox, its socket and its output.
    pub descriptors: [BorrowedFd<'a>; 3],
}

impl WorkerInstance {
    /// Has `server` fork a worker.
    pub fn spawn(
        servers: &Servers,
        server: &Arc<ServerHandle>,
        is_template: bool,
    ) -> Outcome<(Mailbox, Self)> {
        let baseline = (servers.options.origin == Origin::Fresh).then_some(0);
        Self::start(
            servers,
            server,
            baseline,
            |Birthright { mailbox_size, ipc_name, descriptors }| {
                let request = ServerRequest::Spawn { mailbox_size, ipc_name, is_template };
                WorkerProcess::request(&server.connection, &request, &descriptors)
            },
        )
    }

    /// Starts the worker that `fork` makes. [`MemorySampler::accept`] says what `baseline` is.
    pub fn start(
        servers: &Servers,
        server: &Arc<ServerHandle>,
        baseline: Option<usize>,
        fork: impl FnOnce(Birthright<'_>) -> Outcome<WorkerProcess>,
    ) -> Outcome<(Mailbox, Self)> {
        let (config, options) = (&servers.config, servers.options);
        let failed = |step: &'static str| move |error: io::Error| Cause::unavailable(step, error);
        let max_message = config.guest.max_message;
        let size = mailbox::size_for(max_message)
            .min((memfd::largest_file() / FIRST_VIEW).max(1) * FIRST_VIEW);
        let file = memfd::sealed_file(size)
            .map_err(failed("make shared memory; the container must allow memfd_create"))?;
        let view = Mapping::shared(file.as_fd(), FIRST_VIEW, true)
            .and_then(Mapping::keep_from_children)
            .and_then(Mapping::keep_from_dumps)
            .map_err(failed("map the mailbox"))?;
        let mut mailbox = Mailbox::of_file(view, size, max_message)
            .map_err(failed("get memory for the mailbox"))?;
        let (listener, ipc_name) = options
            .ipc_channel
            .then(IpcListener::new)
            .transpose()
            .map_err(failed("listen for a channel"))?
            .unzip();
        if listener.is_some() {
            mailbox = mailbox.with_private_payloads().map_err(failed("map the mailbox"))?;
        }
        mailbox.set_guest_config(&config.guest);
        turn::pass(mailbox.turn(), turn::WORKER);

        let (socket, theirs) = UnixStream::pair().map_err(failed("make a socket for a worker"))?;
        let has_network = config.policy.allows(Switches::NETWORK);
        let (relay, output) =
            OutputRelay::new(has_network).map_err(failed("make a socket for a worker"))?;
        let descriptors = [file.as_fd(), theirs.as_fd(), output.as_fd()];
        let process = fork(Birthright { mailbox_size: size, ipc_name, descriptors })?;
        drop((file, theirs, output));
        let process = Arc::new(process);
        let mut worker = Self {
            affinity: Affinity::new(server.info.may_pin.then(|| Arc::clone(&process))),
            process,
            server: Arc::clone(server),
            refusals: GuestRefusals::new(&config.refusals),
            refusal_reader: RefusalReader::default(),
            socket,
            relay,
            channel: None,
            pacer: Pacer::new(&CROWDING),
            backtraces: config.guest.backtraces,
            is_hostile: options.hostile,
            bounds_guesses: servers.bounds_guesses(),
            has_reach: has_network
                || (options.hostile && config.policy.paths.lets_files_be_written()),
        };
        worker.wait_until_ready(&mailbox).map_err(|cause| match cause.exit_code {
            Some(errno) => failed("lock a worker down; the container must allow seccomp filters")(
                io::Error::from_raw_os_error(errno),
            ),
            None => Cause::unavailable("start a worker", cause),
        })?;
        worker.channel = listener
            .map(IpcListener::accept)
            .transpose()
            .map_err(failed("accept a worker's channel"))?;
        // While the host waits on a channel, it would not hear the worker ask.
        if worker.channel.is_some() {
            worker.start_relay()?;
        }
        if config.guest.memory_limit.is_some() {
            let sampler = MemorySampler::accept(&worker.socket, baseline)
                .map_err(failed("measure a worker's memory"))?;
            worker.process.sampler.get_or_init(|| sampler);
        }
        // A lingering socket that the worker left in this queue would block the host's `close`.
        if has_network {
            worker.socket.shutdown(Shutdown::Read).map_err(failed("shut a worker's socket"))?;
        }
        Ok((mailbox, worker))
    }

    /// No timeout of the sandbox's covers this wait.
    fn wait_until_ready(&mut self, mailbox: &Mailbox) -> Outcome<()> {
        let (mut answered, mut relay) = (false, Ok(()));
        let is_over = wait::retry(RESPONSE_TIMEOUT, |_| {
            // The guest's fork handlers may be running.
            relay = self.start_relay_if_needed(mailbox);
            self.receive_refusals(mailbox);
            answered = turn::sleep(mailbox.turn(), turn::HOST, Some(POLL_INTERVAL));
            answered || relay.is_err() || self.process.has_exited()
        });
        relay?;
        if !is_over {
            let text = format!("it was not ready within {RESPONSE_TIMEOUT:?}");
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        self.take_answer(mailbox, answered)
    }

    /// Gives the worker a turn. Returns false if it has ended without passing that back.
    #[inline]
    fn exchange_turns(&mut self, mailbox: &Mailbox) -> Outcome<bool> {
        let word = mailbox.turn();
        if !self.pacer.is_spinning() || turn::is_other_asleep(word) {
            let pin = &WorkerStatus::of(mailbox).pin;
            let waiting = self.pacer.choose(now(), cpu(), |place| self.affinity.put(place, pin));
            turn::pass_with_note(word, turn::WORKER, waiting as u32);
            return self.wait(mailbox, waiting);
        }
        turn::pass_with_note(word, turn::WORKER, Waiting::Spin as u32);
        if self.pacer.may_skip_clock() && spin_briefly(word, turn::HOST) {
            return Ok(true);
        }
        self.pacer.goes_on_spinning(now());
        self.wait(mailbox, Waiting::Spin)
    }

    fn wait(&mut self, mailbox: &Mailbox, waiting: Waiting) -> Outcome<bool> {
        let is_prompt = waiting.stay_awake(mailbox.turn(), turn::HOST);
        match (waiting, is_prompt) {
            (Waiting::Spin, true) => {
                self.pacer.has_spun(now());
                return Ok(true);
            }
            (Waiting::Yield, false) => self.pacer.has_yielded_in_vain(now(), cpu()),
            _ => {}
        }
        let answered = is_prompt || self.sleep(mailbox)?;
        let took = u64::from(turn::note(mailbox.turn())) * MICROSECOND;
        self.pacer.review(waiting, took, now(), cpu());
        Ok(answered)
    }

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

    /// Returns false if the worker has ended without passing the turn.
    fn sleep(&mut self, mailbox: &Mailbox) -> Outcome<bool> {
        let (start, pin) = (Instant::now(), &WorkerStatus::of(mailbox).pin);
        let mut polled: Option<Instant> = None;
        loop {
            self.start_relay_if_needed(mailbox)?;
            self.receive_refusals(mailbox);
            let is_asked = pin.is_asked();
            if is_asked {
                self.pacer.guest_needs_cpus(now());
            }
            if is_asked || start.elapsed() >= LONGEST_PIN {
                self.affinity.put(Place::Anywhere, pin);
            }
            let timeout = if self.affinity.is_pinned() { LONGEST_PIN } else { POLL_INTERVAL };
            if turn::sleep(mailbox.turn(), turn::HOST, Some(timeout)) {
                return Ok(true);
            }
            if self.has_terminated(mailbox) {
                return Ok(false);
            }
            // The worker can wake the host as often as it likes, but not make it flood the server.
            if polled.is_none_or(|polled| polled.elapsed() >= POLL_INTERVAL) {
                polled = Some(Instant::now());
                if self.process.has_exited() {
                    return Ok(false);
                }
            }
        }
    }

    #[cold]
    fn explain(&mut self, mailbox: &Mailbox) -> Box<Cause> {
        let reported = WorkerStatus::of(mailbox);
        if self.backtraces && reported.termination().is_some() {
            self.process.wait_for_exit(BACKTRACE_TIMEOUT, || self.process.is_stopped());
        }
        self.process.terminate();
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

    fn time_run(&self) -> Option<Duration> {
        self.channel.is_none().then(|| self.pacer.time_run())
    }

    fn rewind(&mut self, _: &Mailbox) -> bool {
        false
    }

    fn retire(&mut self, mailbox: &Mailbox) -> bool {
        if self.process.is_terminated() {
            return true;
        }
        // Its locks on files, and what it prints, must not outlast the call.
        let has_files = WorkerStatus::of(mailbox).has_files.load(Relaxed) != 0;
        if self.has_reach || has_files || self.relay.is_running() {
            return false;
        }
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

    fn control(&self) -> Arc<dyn Control> {
        Arc::clone(&self.process) as Arc<dyn Control>
    }
}

impl Drop for WorkerInstance {
    fn drop(&mut self) {
        // Ending takes it a while, for which this thread's CPU is free and its caller's may not be.
        self.affinity.bring_along(cpu());
        self.process.terminate();
    }
}
