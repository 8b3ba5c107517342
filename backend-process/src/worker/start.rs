//! Turns a fork of the server into a guest.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;

use landlock::RulesetCreated;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::socket::MsgFlags;
use nix::unistd::getpid;
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::opening::open_name;
use sandgate_core::os::{Errno, seccomp};
use sandgate_core::protocol::Mailbox;
use sandgate_core::protocol::mailbox::FIRST_VIEW;

use super::hidden::Hidden;
use super::link::{self, CHANNEL, MAILBOX};
use super::state::{WORKER, WorkerConfig, WorkerGlobals, insert_id};
use super::{lost_locks, signals, template};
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
    /// Carries the calls on stdout and stderr.
    pub output: OwnedFd,
    pub ipc_name: Option<String>,
}

/// What a worker takes over from its copy of the server.
pub struct FromServer {
    pub config: &'static WorkerConfig,
    pub stack: GuardedStack,
    /// Leads to its broker.
    pub broker: OwnedFd,
    /// A ruleset that allows nothing.
    pub landlock: Option<RulesetCreated>,
    /// For a worker that may become a template.
    pub template: Option<TemplateRules>,
}

/// What holds a template in the place of a worker's filter and ruleset.
pub struct TemplateRules {
    pub filter: Vec<libc::sock_filter>,
    /// Takes away again what `filter` adds. It has `OWN_ID` in the place of a worker's id.
    pub offspring_filter: Vec<libc::sock_filter>,
    pub landlock: Option<RulesetCreated>,
}

thread_local! {
    /// Carries the filter across the switch of stacks.
    static TEMPLATE_FILTER: Cell<Option<&'static [libc::sock_filter]>> = const { Cell::new(None) };
}

/// If that fails, the exit code tells the host the errno.
pub fn become_worker(from_server: FromServer, from_host: FromHost) -> ! {
    let error = set_up(from_server, from_host).err();
    sys::process::exit_worker(error.and_then(|error| error.raw_os_error()).unwrap_or(0))
}

/// Returns `Ok` only if the server has ended.
fn set_up(from_server: FromServer, from_host: FromHost) -> io::Result<()> {
    let FromServer { config, stack, broker, landlock, template } = from_server;
    let FromHost { mailbox: file, mailbox_size, socket, output, ipc_name } = from_host;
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
    drop(file);
    config.descriptors.hide(Hidden::Link, socket.into())?;
    config.descriptors.hide(Hidden::Output, output)?;
    config.descriptors.hide(Hidden::Broker, broker)?;
    config.descriptors.hide(Hidden::Maps, File::open("/proc/self/maps")?.into())?;
    // Flags and locks on the server's would outlive this guest.
    sys::descriptor::reopen_stdin();
    match template {
        None => confine(config, config.descriptors.limit, landlock)?,
        Some(rules) => {
            let ruleset: Option<OwnedFd> = landlock.and_then(Into::into);
            let has_ruleset = ruleset.is_some();
            ruleset.map_or(Ok(()), |ruleset| config.descriptors.hide(Hidden::Ruleset, ruleset))?;
            confine(config, config.descriptors.end(), rules.landlock)?;
            template::prepare(config, rules.offspring_filter, has_ruleset)?;
            TEMPLATE_FILTER.set(Some(rules.filter.leak()));
        }
    }
    let worker = WORKER.get_or_init(|| WorkerGlobals {
        config,
        crash_log: mailbox.crash_log(),
        status: WorkerStatus::of(mailbox),
        turn: mailbox.turn(),
        id: getpid().as_raw().into(),
    });
    signals::start_in_worker(worker).map_err(io::Error::from_raw_os_error)?;
    stack.switch_to(enter_guest)
}

/// `hard_limit` is the one on descriptors.
fn confine(
    config: &WorkerConfig,
    hard_limit: RawFd,
    landlock: Option<RulesetCreated>,
) -> io::Result<()> {
    setrlimit(Resource::RLIMIT_NOFILE, config.descriptors.limit as u64, hard_limit as u64)?;
    let restricted = landlock.map(RulesetCreated::restrict_self).transpose();
    restricted.map(drop).map_err(|_| io::Error::from_raw_os_error(libc::EPERM))
}

/// The first function on the guest's stack.
extern "C" fn enter_guest() -> ! {
    match install_filters(WORKER.get().expect("it is set before the switch")) {
        Ok(()) => link::serve_calls(),
        Err(errno) => sys::process::exit_worker(errno),
    }
}

fn install_filters(worker: &WorkerGlobals) -> Result<(), Errno> {
    lost_locks::filter().map_or(Ok(()), |filter| seccomp::install(&filter))?;
    let mut filter = TEMPLATE_FILTER.get().unwrap_or(&worker.config.filter).to_vec();
    insert_id(&mut filter, worker.id());
    seccomp::install(&filter)
}

/// Lets the host measure this process's memory. The host reports a failure, by missing the
/// descriptor.
fn send_status_file(socket: &UnixStream) {
    if let Ok(name) = open_name("/proc/self/status", 0) {
        let _ = sys::socket::send(socket, &[0], &[name.as_fd()], MsgFlags::empty());
    }
}
