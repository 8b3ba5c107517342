//! Starts a sandbox's fork server.

use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::Config;
use sandgate_core::os::{cpus, image, mapping, threads};

use super::connection::ServerConnection;
use super::credentials::Credentials;
use super::exec::execute_server;
use super::fork::fork_server;
use super::preload::Preload;
use super::{privileges, required_calls};
use crate::coverage;
use crate::fork::child::ChildProcess;
use crate::options::{Options, Origin};
use crate::protocol::fingerprint;
use crate::protocol::server::{HandshakeReply, ServerConfig, ServerInfo};
use crate::wait::RESPONSE_TIMEOUT;

/// How long a server may take to load and run its constructors.
const LOAD_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the first fork of the host may take to answer. It loads nothing.
const FIRST_FORK_TIMEOUT: Duration = Duration::from_secs(1);

/// Dropping it ends the server.
pub struct ServerHandle {
    pub info: ServerInfo,
    pub connection: Arc<ServerConnection>,
    /// The host's, when it started the server.
    pub credentials: Credentials,
    /// How many of its workers have ended in a fault.
    pub faults: AtomicUsize,
    /// How many have ended in any way, since a blank template was last due.
    pub ended_workers: AtomicUsize,
    /// Whether a template may have given it a child that it does not know, and that only its end kills.
    pub may_have_orphan: AtomicBool,
}

impl ServerHandle {
    pub fn launch(config: &Config, options: Options) -> Outcome<Self> {
        let is_fork = options.origin != Origin::Fresh;
        if is_fork && thread::panicking() {
            return Self::launch_on_another_thread(config.clone(), options);
        }
        let (mut limit, step) = if is_fork {
            (
                FIRST_FORK_TIMEOUT,
                "reach the forked server, which may wait for a panic hook to return",
            )
        } else {
            (LOAD_TIMEOUT, "reach the fork server, which may have failed to load a library")
        };
        let counts = coverage::file_for_server().map_err(failed("share the coverage counters"))?;
        loop {
            let mut server = cpus::unpinned(|| Self::start(config, options))?;
            let error = match server.connection.request(
                &server_config(config, options),
                counts.as_slice(),
                limit,
            ) {
                Ok((HandshakeReply::Ok(info), _)) => {
                    server.info = info;
                    return Ok(server);
                }
                Ok((Err(reason), _)) => return Err(Cause::new(FaultKind::Unavailable, reason)),
                Err(error) => error,
            };
            // A fork needs locks that the host cannot hold for it: those on std's panic hook, and
            // on glibc's environment and exit handlers. If another thread had one, it never
            // answers.
            limit *= 2;
            if !(is_fork && error.kind() == io::ErrorKind::TimedOut && limit <= RESPONSE_TIMEOUT) {
                return Err(Cause::unavailable(step, error));
            }
        }
    }

    /// The copy of a thread that is unwinding would count as panicking for ever.
    #[cold]
    fn launch_on_another_thread(config: Config, options: Options) -> Outcome<Self> {
        let (send, launched) = mpsc::sync_channel(1);
        let launch = move || _ = send.send(Self::launch(&config, options));
        let failed = failed("fork the host from another thread");
        threads::spawn(c"sandgate fork", launch).map_err(failed)?.join();
        launched.try_recv().map_err(io::Error::other).map_err(failed)?
    }

    fn start(config: &Config, options: Options) -> Outcome<Self> {
        let pair = UnixStream::pair().and_then(|(socket, theirs)| {
            // For a server that stops in the middle of a message.
            socket.set_read_timeout(Some(LOAD_TIMEOUT))?;
            socket.set_write_timeout(Some(LOAD_TIMEOUT)).map(|()| (socket, theirs))
        });
        let (socket, theirs) = pair.map_err(failed("make a socket for the fork server"))?;
        let credentials = Credentials::of_this_thread();
        let id = match options.origin {
            Origin::Fresh => {
                let could_gain = privileges::could_be_gained()?;
                let library = image::is_library().then(Preload::own_library).transpose();
                let library = library.map_err(failed("open the library that holds sandgate"))?;
                execute_server(config, &credentials, could_gain, theirs.into(), library).map_err(failed(
                    "execute the program again; allow execve and mount /proc, or use Start::Fork",
                ))?
            }
            origin => fork_server(config, theirs, origin).map_err(failed("fork the host"))?,
        };
        let connection = Arc::new(ServerConnection::new(socket, ChildProcess(id)));
        let (info, faults, ended_workers, may_have_orphan) = Default::default();
        Ok(Self { info, connection, credentials, faults, ended_workers, may_have_orphan })
    }
}

fn server_config(config: &Config, options: Options) -> ServerConfig {
    ServerConfig {
        fingerprint: fingerprint(),
        host_id: std::process::id() as i32,
        guest: config.guest,
        stack_size: config.stack_size,
        policy: config.policy.clone(),
        hostile: options.hostile,
        pidfds: required_calls::may_try_pidfds(),
        ipc_channel: options.ipc_channel,
        is_overcommit_strict: mapping::is_overcommit_strict(),
    }
}

fn failed(step: &'static str) -> impl Fn(io::Error) -> Box<Cause> + Copy {
    move |error| Cause::unavailable(step, error)
}

impl Drop for ServerHandle {
    fn drop(&mut self) {
        self.connection.close();
    }
}
