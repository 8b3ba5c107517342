//! Chooses a sandbox's backend, and starts it.

use std::sync::Arc;

use sandgate_backend_process::{Options, Origin};
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::in_guest;
use sandgate_core::host::{self, Config, NewGuest, RefusalLog};
use sandgate_core::os::{image, mapping};
use sandgate_core::policy::{Policy, environment};
use sandgate_core::protocol::{CallFlags, GuestConfig};

use crate::settings::environment::{codec_flag, default_codec, unavailable, unknown, variable};
use crate::settings::{
    Backend, HostMemory, LARGEST_STACK, SMALLEST_STACK, Settings, Start, Threat, Transport,
};

/// A backend that has started.
pub struct ActiveBackend {
    pub backend: Box<dyn host::Backend>,
    pub kind: Backend,
    /// Why it was chosen.
    pub reason: String,
    pub config: Config,
    /// The flags of a call from the host.
    pub flags: CallFlags,
}

/// One of a backend's ways to start a guest.
pub type Spawn = fn(&dyn host::Backend) -> Outcome<NewGuest>;

pub fn config(settings: &Settings, identity: u64, refusals: &Arc<RefusalLog>) -> Outcome<Config> {
    environment::check(&settings.grants)?;
    if !(SMALLEST_STACK..=LARGEST_STACK).contains(&settings.stack_size) {
        return Err(unavailable(format!(
            "stack_size is {}; it must be from 64 KiB to 2 GiB",
            settings.stack_size
        )));
    }
    let guest = GuestConfig {
        identity,
        max_message: settings.max_message,
        max_depth: settings.max_depth,
        memory_limit: settings.memory_limit,
        backtraces: std::env::var_os("RUST_BACKTRACE").is_some_and(|value| value != "0"),
        // A bad value is reported by the sandbox that it would apply to.
        default_codec: default_codec().unwrap_or_default().bits(),
        forwards_logs: settings.forwards_logs,
    };
    let stack_size = settings.stack_size.next_multiple_of(mapping::page_size());
    Ok(Config {
        name: settings.name.to_string(),
        guest,
        stack_size,
        policy: Policy {
            counts_memory: settings.memory_limit.is_some(),
            ..Policy::new(&settings.grants)
        },
        refusals: Arc::clone(refusals),
    })
}

/// The backend that the settings or the environment ask for, and why. `None` is `auto`.
fn wanted(settings: &Settings) -> Outcome<Option<(Backend, &'static str)>> {
    let needs_process = match (settings.threat, settings.start) {
        (Threat::HostileCode, _) => Some("Threat::HostileCode needs it"),
        (_, Start::Fork) => Some("Start::Fork needs it"),
        _ => None,
    };
    #[cfg(feature = "audit")]
    if settings.audit {
        return crate::audit::pin(settings, needs_process).map(Some);
    }
    Ok(match (settings.backend, needs_process) {
        (Some(pinned), Some(why)) if pinned != Backend::Process => {
            return Err(unavailable(format!(
                "the sandbox pins {pinned} instead of the process backend, but {why}"
            )));
        }
        (_, Some(why)) => Some((Backend::Process, why)),
        (Some(pinned), None) => Some((pinned, "the sandbox pins it")),
        (None, None) => match variable("SANDGATE_BACKEND").as_deref() {
            None | Some("auto") => settings
                .prefers_fork
                .then_some((Backend::Process, "the sandbox starts as a fork of the host")),
            Some("mpk") => Some((Backend::Mpk, "SANDGATE_BACKEND names it")),
            Some("process") => Some((Backend::Process, "SANDGATE_BACKEND names it")),
            #[cfg(feature = "none")]
            Some("none") => Some((Backend::None, "SANDGATE_BACKEND names it")),
            Some(other) => return Err(unknown("SANDGATE_BACKEND", other, "auto, mpk or process")),
        },
    })
}

/// Starts a backend. Only a first guest proves that it works, so that comes with it.
pub fn start(
    settings: &Settings,
    identity: u64,
    refusals: &Arc<RefusalLog>,
    spawn: Spawn,
) -> Outcome<(ActiveBackend, NewGuest)> {
    if in_guest() {
        return Err(Cause::new(
            FaultKind::Denied,
            "a guest cannot start or manage a sandbox; it may only call #[sandboxed] functions",
        ));
    }
    keep_hook_linked();
    let (wanted, codec, config) =
        (wanted(settings)?, codec_flag(settings)?, config(settings, identity, refusals)?);
    let attempt = |kind: Backend, reason: String| -> Outcome<(ActiveBackend, NewGuest)> {
        let backend = match kind {
            #[cfg(feature = "audit")]
            Backend::Mpk if settings.audit => crate::audit::start(settings, &config)?,
            Backend::Mpk => {
                sandgate_backend_mpk::start(&config, settings.host_memory == HostMemory::Readable)?
            }
            #[cfg(feature = "none")]
            Backend::None => Box::new(super::none::Unprotected(config.clone())),
            Backend::Process => {
                let origin = if settings.start == Start::Fork || settings.prefers_fork {
                    Origin::Fork
                } else {
                    Origin::Fresh
                };
                sandgate_backend_process::start(
                    &config,
                    Options {
                        origin,
                        hostile: settings.threat == Threat::HostileCode,
                        ipc_channel: settings.transport != Transport::Memfd,
                    },
                )?
            }
        };
        let first = spawn(&*backend)?;
        tracing::info!(target: "sandgate", sandbox = &*settings.name, backend = %kind, reason, "sandbox started");
        Ok((
            ActiveBackend {
                flags: backend.flags() | codec,
                backend,
                kind,
                reason,
                config: config.clone(),
            },
            first,
        ))
    };
    match wanted {
        Some((Backend::Mpk, why)) => attempt(Backend::Mpk, why.into())
            .map_err(|cause| unavailable(format!("the mpk backend cannot run, and {why}: {cause}; choose auto or the process backend"))),
        Some((kind, why)) => attempt(kind, why.into()).map_err(|cause| unavailable(format!("the {kind} backend cannot run: {cause}"))),
        None => attempt(Backend::Mpk, "it works here, and is the fastest".into()).or_else(|first| {
            tracing::warn!(target: "sandgate", sandbox = &*settings.name, reason = %first, "fallback to the process backend");
            attempt(Backend::Process, format!("mpk cannot run: {first}"))
                .map_err(|second| unavailable(format!("no backend can run. mpk: {first}. process: {second}")))
        }),
    }
}

/// Makes sure that the linker keeps the hook in any program that can start a guest, and that the
/// loader keeps the library that holds it.
fn keep_hook_linked() {
    std::hint::black_box(&crate::guest::hook::HOOK);
    if image::is_library() {
        image::keep_loaded();
    }
}
