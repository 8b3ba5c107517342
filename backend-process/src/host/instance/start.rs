//! Gives a new worker its mailbox and sockets, and waits until it is ready.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::{GuestRefusals, LogInbox};
use sandgate_core::os::checkers::is_under_valgrind;
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::memfd;
use sandgate_core::policy::Switches;
use sandgate_core::protocol::Mailbox;
use sandgate_core::protocol::mailbox::{self, FIRST_VIEW};

use super::WorkerInstance;
use crate::host::affinity::Affinity;
use crate::host::crowding::CROWDING;
use crate::host::launch::ServerHandle;
use crate::host::memory_usage::MemorySampler;
use crate::host::output::OutputRelay;
use crate::host::pacing::Pacer;
use crate::host::servers::Servers;
use crate::host::worker_process::WorkerProcess;
use crate::options::Origin;
use crate::protocol::RefusalReader;
use crate::protocol::server::{Role, ServerRequest};
use crate::transport::ipc::IpcListener;
use crate::transport::turn;

/// What the host gives a new worker.
pub struct Birthright<'a> {
    pub mailbox_size: usize,
    pub ipc_name: Option<String>,
    /// Its mailbox, its socket and its output.
    pub descriptors: [BorrowedFd<'a>; 3],
}

fn host_view(file: &File, size: usize) -> io::Result<Mapping> {
    Mapping::shared(file.as_fd(), size, true)?.keep_from_children()?.keep_from_dumps()
}

impl WorkerInstance {
    /// Has `server` fork a worker.
    pub fn spawn(
        servers: &Servers,
        server: &Arc<ServerHandle>,
        role: Role,
    ) -> Outcome<(Mailbox, Self)> {
        let baseline = (servers.options.origin == Origin::Fresh).then_some(0);
        Self::start(
            servers,
            server,
            baseline,
            |Birthright { mailbox_size, ipc_name, descriptors }| {
                let request = ServerRequest::Spawn { mailbox_size, ipc_name, role };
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
        let view = host_view(&file, FIRST_VIEW).map_err(failed("map the mailbox"))?;
        let mut mailbox = Mailbox::of_file(view, size, max_message)
            .map_err(failed("get memory for the mailbox"))?;
        // Valgrind cannot map a mapping's pages again, so the file stays open.
        if is_under_valgrind() {
            let file = file.try_clone().map_err(failed("map the mailbox"))?;
            mailbox = mailbox.with_viewer(Arc::new(move |size| host_view(&file, size)));
        }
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
        let (relay, output) = OutputRelay::new(has_network, LogInbox::new(config))
            .map_err(failed("make a socket for a worker"))?;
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
            traffic: Default::default(),
            relay,
            channel: None,
            pacer: Pacer::new(&CROWDING),
            backtraces: config.guest.backtraces,
            is_hostile: options.hostile,
            bounds_guesses: servers.bounds_guesses(),
            has_buffers: false,
            is_retired: false,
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
            let sampler = MemorySampler::accept(&worker.socket, baseline, options.hostile)
                .map_err(failed("measure a worker's memory"))?;
            worker.process.sampler.get_or_init(|| sampler);
        }
        // A lingering socket that the worker left in this queue would block the host's `close`.
        if has_network {
            worker.socket.shutdown(Shutdown::Read).map_err(failed("shut a worker's socket"))?;
        }
        Ok((mailbox, worker))
    }
}
