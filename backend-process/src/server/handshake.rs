//! Takes the host's first message, prepares the server by it, and answers.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::parent_id;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use sandgate_core::fault::loaded_code;
use sandgate_core::guest;
use sandgate_core::os::checkers::is_under_valgrind;
use sandgate_core::os::mapping::LARGEST_PAGE;
use sandgate_core::os::process::{exit_now, umask};
use sandgate_core::os::seccomp;
use sandgate_core::policy::files::OPTIONAL_CALLS;
use sandgate_core::policy::process::ProcessState;
use sandgate_core::policy::temp_dir::TempDir;

use super::filter::{self, FilterConfig};
use super::requests::{ForkServer, Prepared};
use super::workers::WorkerTable;
use super::{lockdown, signals, stdio};
use crate::broker::BrokerConfig;
use crate::coverage;
use crate::protocol::fingerprint;
use crate::protocol::server::{HandshakeReply, ServerConfig, ServerInfo};
use crate::sys::c_library;
use crate::sys::signals::sigreturn_address;
use crate::sys::stack::GuardedStack;
use crate::transport::framing;
use crate::worker::{self, DescriptorLayout, STACK_GUARD, WorkerConfig};

/// Stack for the call loop's own frames.
const OWN_FRAMES: usize = LARGEST_PAGE;

/// `construct` runs the program's constructors, if they have not run, or reports an earlier failure
/// to list the host's files.
pub fn run_server(socket: UnixStream, construct: impl FnOnce() -> io::Result<()>) -> ! {
    // A panic must not unwind into a copy of the host's frames.
    let _ = catch_unwind(AssertUnwindSafe(|| -> io::Result<()> {
        let (config, counts): (ServerConfig, _) = framing::receive(&socket)?;
        match prepare(config, counts, &socket, construct) {
            Ok((info, prepared)) => {
                framing::send(&socket, &HandshakeReply::Ok(info), &[])?;
                ForkServer { workers: WorkerTable::default(), socket, prepared }.serve_requests()
            }
            Err(reason) => framing::send(&socket, &HandshakeReply::Err(reason), &[]),
        }
    }));
    exit_now(0)
}

fn prepare(
    mut config: ServerConfig,
    counts: Vec<OwnedFd>,
    socket: &UnixStream,
    construct: impl FnOnce() -> io::Result<()>,
) -> Result<(ServerInfo, Prepared), String> {
    if config.fingerprint != fingerprint() {
        return Err(
            "the program or library on disk is not the build that is running; restart the program"
                .into(),
        );
    }
    if is_under_valgrind() {
        return Err("Valgrind has followed the fork server, and a worker's filter cannot hold it; run it with --trace-children=no, or use the none backend".into());
    }
    for file in counts {
        coverage::share_with_workers(file.as_fd())
            .map_err(|error| format!("cannot share the coverage counters: {error}"))?;
    }
    // Until the server's loop watches the host, the kernel does. That also covers a slow
    // constructor.
    let _ = set_pdeathsig(Signal::SIGKILL);
    signals::reset();
    guest::prepare();
    construct().map_err(|error| format!("cannot list the host's files in /proc: {error}"))?;
    stdio::discard_output();
    let code = loaded_code().map_err(|error| format!("cannot read /proc: {error}"))?;
    worker::signals::adopt_handlers();
    let signalfd =
        signals::open_signalfd().map_err(|error| format!("cannot watch the host: {error}"))?;
    let descriptors = lockdown::limit_descriptors(&[socket.as_raw_fd(), signalfd.as_raw_fd()])?;
    let landlock = lockdown::confine_server(&config)?;
    let fatal_calls =
        seccomp::fatal_among([OPTIONAL_CALLS, &[libc::SYS_sched_setaffinity]].concat())
            .map_err(|error| format!("cannot find out what the seccomp filter allows: {error}"))?;
    // A constructor may have changed it.
    config.policy.umask = umask();
    let temp_storage = config.policy.temp_bytes.map(|_| TempDir::storage());
    // In a pid namespace of its own, it sees no parent, and its workers' ids are not the host's.
    let may_pin = parent_id() == config.host_id as u32
        && !fatal_calls.contains(&libc::SYS_sched_setaffinity)
        && c_library::announces_threads();
    let info = ServerInfo { code, has_landlock: landlock.is_some(), may_pin, temp_storage };
    let (host_id, pidfds) = (config.host_id, config.pidfds);
    let (worker, filter, stack) = prepare_workers(config, descriptors)
        .map_err(|error| format!("cannot map the guest's stack: {error}"))?;
    let broker = BrokerConfig { policy: &worker.policy, fatal_calls, server_id: worker.server_id };
    Ok((info, Prepared { signalfd, host_id, pidfds, worker, filter, broker, stack, landlock }))
}

/// Does once what each worker would otherwise have to.
fn prepare_workers(
    config: ServerConfig,
    descriptors: DescriptorLayout,
) -> io::Result<(&'static WorkerConfig, FilterConfig, GuardedStack)> {
    let stack_size = config.stack_size + OWN_FRAMES;
    let stack = GuardedStack::new(STACK_GUARD, stack_size)?.keep_apart()?;
    let bottom = stack.guard_start() + STACK_GUARD;
    c_library::declare_stack(&(bottom..bottom + stack_size))?;
    let signal_stack = signals::install_supervisor(config.policy.switches)?;
    let filter = FilterConfig {
        switches: config.policy.switches,
        descriptors,
        sigreturn: sigreturn_address(Signal::SIGSYS),
        ipc_channel: config.ipc_channel,
        counts_shared_memory: config.guest.memory_limit.is_some(),
        is_overcommit_strict: config.is_overcommit_strict,
        is_template: false,
    };
    let worker_config = WorkerConfig {
        guest: config.guest,
        policy: config.policy,
        descriptors,
        server_id: std::process::id(),
        guard_start: stack.guard_start(),
        process: ProcessState::new(stack_size),
        stack_top: stack.top(),
        signal_stack,
        filter: filter::compile(&filter),
    };
    // Not on the heap: under musl, an overflow would spoil it before the fault that it must explain.
    static WORKER_CONFIG: OnceLock<WorkerConfig> = OnceLock::new();
    Ok((WORKER_CONFIG.get_or_init(|| worker_config), filter, stack))
}
