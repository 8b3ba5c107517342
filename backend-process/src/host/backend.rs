//! One sandbox's backend: a fork server, which is replaced when it can no longer serve.

use std::sync::{Arc, Mutex};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::{Backend, Config, Instance};
use sandgate_core::os::lock;
use sandgate_core::os::stdio::ReservedStdio;
use sandgate_core::policy::temp_dir::TempStorage;
use sandgate_core::protocol::{CallFlags, Mailbox};

use super::credentials::Credentials;
use super::instance::WorkerInstance;
use super::launch::ServerHandle;
use super::required_calls;
use crate::options::{Options, Origin};

struct ProcessBackend {
    config: Config,
    options: Options,
    server: Mutex<Arc<ServerHandle>>,
}

/// Starts the backend for one sandbox, or says why it cannot run.
pub fn start(config: &Config, options: Options) -> Outcome<Box<dyn Backend>> {
    if options.hostile && options.ipc_channel {
        return Err(Cause::new(
            FaultKind::Unavailable,
            "Threat::HostileCode refuses ipc-channel, which trusts its peer",
        ));
    }
    let _reserved = reserve_stdio()?;
    required_calls::check(options.origin)?;
    let server = Mutex::new(Arc::new(ServerHandle::launch(config, options)?));
    Ok(Box::new(ProcessBackend { config: config.clone(), options, server }))
}

fn reserve_stdio() -> Outcome<ReservedStdio> {
    ReservedStdio::reserve().map_err(|error| Cause::unavailable("open a descriptor", error))
}

impl ProcessBackend {
    /// A server that can still fork, and that has no right which the host has given up since. One
    /// that is replaced lives on for as long as its workers do.
    fn server(&self) -> Outcome<Arc<ServerHandle>> {
        let credentials = Credentials::of_this_thread();
        let mut current = lock(&self.server);
        let server = Arc::clone(&current);
        let why = match server.connection.is_gone() {
            true => "the fork server has ended",
            false if server.credentials == credentials => return Ok(server),
            false => "the host has changed its user, groups, root directory or namespaces",
        };
        let new = ServerHandle::launch(&self.config, self.options).map_err(|cause| {
            Cause::new(cause.kind, format!("{why}, and a new server cannot start: {cause}"))
        })?;
        *current = Arc::new(new);
        let new = Arc::clone(&current);
        // Ending the old one may take a while.
        drop(current);
        Ok(new)
    }
}

impl Backend for ProcessBackend {
    fn spawn(&self) -> Outcome<(Mailbox, Box<dyn Instance>)> {
        let _reserved = reserve_stdio()?;
        let server = self.server()?;
        let (mailbox, worker) = match WorkerInstance::spawn(&server, &self.config, self.options) {
            Err(_) if server.connection.is_gone() => {
                WorkerInstance::spawn(&self.server()?, &self.config, self.options)?
            }
            started => started?,
        };
        Ok((mailbox, Box::new(worker)))
    }

    fn flags(&self) -> CallFlags {
        CallFlags::empty()
    }

    fn report(&self) -> Vec<String> {
        let memory = match self.options.origin {
            Origin::Fresh => "memory: a separate process; host memory is hidden",
            _ => "memory: a separate process, which starts with a copy of the host's memory",
        };
        vec![
            memory.into(),
            match self.options.ipc_channel {
                true => "transport: ipc-channel, which trusts the worker and lets it make socket pairs".into(),
                false => "transport: a sealed memfd".into(),
            },
            "system calls: held by seccomp, with no new privileges, no capabilities and no core dumps".into(),
            match lock(&self.server).info.has_landlock {
                true => "files: opened by a broker; the worker's own calls on paths are held by seccomp and by Landlock".into(),
                false => "files: opened by a broker; the worker's own calls on paths are held by seccomp alone, because the kernel or the container has no Landlock".into(),
            },
        ]
    }

    fn temp_storage(&self) -> TempStorage {
        lock(&self.server).info.temp_storage.unwrap_or(TempStorage::Sampled)
    }
}
