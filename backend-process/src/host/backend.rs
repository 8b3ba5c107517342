//! One sandbox's backend.

use std::sync::Arc;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::{Backend, Config, NewGuest};
use sandgate_core::os::checkers::is_under_valgrind;
use sandgate_core::os::coverage;
use sandgate_core::policy::temp_dir::TempStorage;
use sandgate_core::protocol::{CallFlags, Mailbox};

use super::blank_template::BlankTemplate;
use super::instance::WorkerInstance;
use super::required_calls;
use super::servers::{MOST_GUESSES, Servers, reserve_stdio};
use super::template::FutureTemplate;
use crate::options::{Options, Origin};
use crate::protocol::server::Role;

struct ProcessBackend {
    servers: Arc<Servers>,
    blank: BlankTemplate,
}

/// Starts the backend for one sandbox, or says why it cannot run.
pub fn start(config: &Config, options: Options) -> Outcome<Box<dyn Backend>> {
    if options.hostile && options.ipc_channel {
        return Err(Cause::new(
            FaultKind::Unavailable,
            "Threat::HostileCode refuses ipc-channel, which trusts its peer",
        ));
    }
    if options.origin != Origin::Fresh && is_under_valgrind() {
        return Err(Cause::new(
            FaultKind::Unavailable,
            "a fork of the host would run under Valgrind too, which a worker's filter cannot hold; do without Start::Fork, or use the none backend",
        ));
    }
    let _reserved = reserve_stdio()?;
    required_calls::check(options.origin)?;
    let servers = Arc::new(Servers::launch(config, options)?);
    Ok(Box::new(ProcessBackend { servers, blank: BlankTemplate::default() }))
}

impl ProcessBackend {
    fn spawn_template(&self, role: Role) -> Outcome<NewGuest> {
        let (mailbox, worker) = self.spawn_worker(role)?;
        Ok((mailbox, Box::new(FutureTemplate::new(worker, Arc::clone(&self.servers)))))
    }

    fn spawn_worker(&self, role: Role) -> Outcome<(Mailbox, WorkerInstance)> {
        let _reserved = reserve_stdio()?;
        let server = self.servers.usable()?;
        match WorkerInstance::spawn(&self.servers, &server, role) {
            Err(_) if server.connection.is_gone() => {
                WorkerInstance::spawn(&self.servers, &self.servers.usable()?, role)
            }
            started => started,
        }
    }
}

impl Backend for ProcessBackend {
    fn spawn(&self) -> Outcome<NewGuest> {
        if let Some(guest) =
            self.blank.spawn(&self.servers, || self.spawn_template(Role::BlankTemplate))
        {
            return Ok(guest);
        }
        let (mailbox, worker) = self.spawn_worker(Role::Calls)?;
        Ok((mailbox, Box::new(worker)))
    }

    fn spawn_for_snapshot(&self) -> Outcome<NewGuest> {
        if self.servers.options.ipc_channel {
            return Err(Cause::new(
                FaultKind::Unavailable,
                "a snapshot needs the default transport: guests would share an ipc-channel",
            ));
        }
        self.spawn_template(Role::Snapshot)
    }

    fn flags(&self) -> CallFlags {
        CallFlags::empty()
    }

    fn report(&self) -> Vec<String> {
        let memory = match self.servers.options.origin {
            Origin::Fresh => "memory: a separate process; host memory is hidden",
            _ => "memory: a separate process, which starts with a copy of the host's memory",
        };
        let mut lines = vec![
            memory.into(),
            match self.servers.options.ipc_channel {
                true => "transport: ipc-channel, which trusts the worker and lets it make socket pairs".into(),
                false => "transport: a sealed memfd".into(),
            },
            "system calls: held by seccomp, with no new privileges, no capabilities and no core dumps; a worker is dumpable while it is examined after a loan, and hijacked code can stay so".into(),
            match self.servers.latest().info.has_landlock {
                true => "files: opened by a broker; the worker's own calls on paths are held by seccomp and by Landlock".into(),
                false => "files: opened by a broker; the worker's own calls on paths are held by seccomp alone, because the kernel or the container has no Landlock".into(),
            },
        ];
        if coverage::is_on() {
            lines.push("coverage: the build is instrumented, so the workers of all sandboxes share their counts, and can signal to each other through them".into());
        }
        if self.servers.options.hostile {
            lines.push(match self.servers.bounds_guesses() {
                true => format!("layout: drawn afresh after {MOST_GUESSES} faults"),
                false => "layout: the host's, in every guest, however many faults there are".into(),
            });
        }
        lines
    }

    fn temp_storage(&self) -> TempStorage {
        self.servers.latest().info.temp_storage.unwrap_or(TempStorage::Sampled)
    }
}
