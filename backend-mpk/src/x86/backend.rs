//! Starts the backend for a sandbox.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::{Backend, Config, Instance};
use sandgate_core::os::lock;
use sandgate_core::os::stdio::ReservedStdio;
use sandgate_core::protocol::{CallFlags, Mailbox};

use super::instance::MpkInstance;
use super::keys::ProtectionKey;
use super::sandbox::MpkSandbox;
use super::{cpu, host_checks, init, required_calls};

pub struct MpkBackend(Arc<MpkSandbox>);

/// Starts the backend for one sandbox, or says why it cannot run.
pub fn start(config: &Config, host_readable: bool) -> Outcome<Box<dyn Backend>> {
    Ok(Box::new(MpkBackend::new(config, host_readable)?))
}

impl MpkBackend {
    pub fn new(config: &Config, host_readable: bool) -> Outcome<Self> {
        host_checks::check_program()?;
        cpu::check_features()?;
        let fatal_calls = required_calls::fatal_calls(config.policy.switches)?;
        host_checks::check_new_code()?;
        let suspends_capabilities = host_checks::must_suspend_capabilities()?;
        let _reserved = reserve_stdio()?;
        let machine = init::machine()?;
        let key = ProtectionKey::allocate()?;
        let directory = File::options().read(true).custom_flags(libc::O_PATH).open(".");
        let directory =
            directory.map_err(|error| Cause::unavailable("open the working directory", error))?;
        let (arena_claim, libraries, gadgets) = Default::default();
        let config = config.clone();
        let sandbox = MpkSandbox {
            config,
            machine,
            key,
            host_readable,
            arena_claim,
            fatal_calls,
            suspends_capabilities,
            directory: Arc::new(directory.into()),
            libraries,
            gadgets,
        };
        Ok(Self(Arc::new(sandbox)))
    }

    #[cfg(feature = "audit")]
    pub fn key(&self) -> u32 {
        self.0.key.number()
    }
}

fn reserve_stdio() -> Outcome<ReservedStdio> {
    ReservedStdio::reserve().map_err(|error| Cause::unavailable("open a descriptor", error))
}

impl Backend for MpkBackend {
    fn spawn(&self) -> Outcome<(Mailbox, Box<dyn Instance>)> {
        let _reserved = reserve_stdio()?;
        let (mailbox, instance) = MpkInstance::boot(&self.0)?;
        Ok((mailbox, Box::new(instance)))
    }

    fn flags(&self) -> CallFlags {
        CallFlags::RUNS | if self.0.host_readable { CallFlags::BORROW } else { CallFlags::empty() }
    }

    fn report(&self) -> Vec<String> {
        let MpkSandbox { machine, key, host_readable, gadgets, .. } = &*self.0;
        let gadgets: Vec<String> = lock(gadgets).iter().cloned().collect();
        vec![
            format!(
                "memory: protection key {}; host memory is {}",
                key.number(),
                if *host_readable { "readable, never writable" } else { "hidden" }
            ),
            "system calls: held by an in-process monitor (Syscall User Dispatch)".into(),
            match machine.signal_key {
                Some(key) => format!(
                    "signal stack: under key {key}, which guests can reach, as this kernel requires"
                ),
                None => "signal stack: plain host memory".into(),
            },
            format!(
                "wrpkru and xrstor left in guest code: {}",
                if gadgets.is_empty() { "none".into() } else { gadgets.join(", ") }
            ),
            "not contained: code that has hijacked the guest's control flow".into(),
        ]
    }
}
