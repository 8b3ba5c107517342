//! Turns a fork of the server into a guest.

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::socket::MsgFlags;
use nix::unistd::{dup2, dup2_stderr, dup2_stdout, getpid};
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::seccomp;
use sandgate_core::protocol::Mailbox;
use sandgate_core::protocol::mailbox::FIRST_VIEW;

use super::link::{self, CHANNEL, MAILBOX};
use super::lost_locks;
use super::state::{WORKER, WorkerConfig, WorkerGlobals};
use crate::protocol::WorkerStatus;
use crate::sys;
use crate::sys::stack::GuardedStack;
use crate::transport::ipc;

/// What the host has sent for this worker.
pub struct FromHost {
    pub mailbox: OwnedFd,
    pub mailbox_size: usize,
    /// Carries the descriptors of shared buffers.
    pub socket: UnixStream,
    /// Becomes stdout and stderr.
    pub output: OwnedFd,
    pub ipc_name: Option<String>,
}

/// What a worker takes over from its copy of the server.
pub struct FromServer {
    pub config: &'static WorkerConfig,
    pub stack: GuardedStack,
    /// The worker's own socket replaces it.
    pub socket: OwnedFd,
    /// The worker closes it.
    pub signalfd: OwnedFd,
}

/// If that fails, the exit code tells the host the errno.
pub fn become_worker(from_server: FromServer, from_host: FromHost) -> ! {
    let error = set_up(from_server, from_host).err();
    sys::process::exit_worker(error.and_then(|error| error.raw_os_error()).unwrap_or(0))
}

/// Returns `Ok` only if the server has ended.
fn set_up(from_server: FromServer, from_host: FromHost) -> io::Result<()> {
    let FromServer { config, stack, socket: fixed_socket, signalfd } = from_server;
    let FromHost { mailbox: file, mailbox_size, socket, output, ipc_name } = from_host;
    // The filter does not let it be closed.
    let mut fixed_socket = ManuallyDrop::new(fixed_socket);
    if config.guest.memory_limit.is_some() {
        send_status_file(&socket);
    }
    let view = Mapping::shared(file.as_fd(), FIRST_VIEW, true)?;
    let mut mailbox = Mailbox::new(view, mailbox_size, config.guest.max_message);
    if let Some(name) = ipc_name {
        mailbox = mailbox.with_private_payloads()?;
        CHANNEL.set(Some(Box::leak(Box::new(ipc::connect(name)?))));
    }
    let mailbox: &Mailbox = Box::leak(Box::new(mailbox));
    MAILBOX.set(Some(mailbox));

    // The server has one thread that forks, so this fires only when the server has ended.
    set_pdeathsig(Signal::SIGKILL)?;
    if parent_id() != config.server_id {
        return Ok(());
    }
    dup2(&socket, &mut fixed_socket)?;
    dup2_stdout(&output)?;
    dup2_stderr(&output)?;
    drop((signalfd, file, socket, output));
    WORKER.get_or_init(|| WorkerGlobals {
        config,
        crash_log: mailbox.crash_log(),
        status: WorkerStatus::of(mailbox),
        turn: mailbox.turn(),
        id: getpid().as_raw(),
    });
    link::prepare_spinner();
    match stack.switch_to(link::serve_calls, || install_filters(config))? {}
}

fn install_filters(config: &WorkerConfig) -> io::Result<()> {
    let install = |filter: &[_]| seccomp::install(filter).map_err(io::Error::from_raw_os_error);
    lost_locks::filter().map_or(Ok(()), |filter| install(&filter))?;
    install(&config.filter)
}

/// Lets the host measure this process's memory. The host reports a failure, by missing the
/// descriptor.
fn send_status_file(socket: &UnixStream) {
    let name = File::options().read(true).custom_flags(libc::O_PATH).open("/proc/self/status");
    if let Ok(name) = name {
        let _ = sys::socket::send(socket, &[0], &[name.as_fd()], MsgFlags::empty());
    }
}
