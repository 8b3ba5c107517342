//! Chooses a sandbox's backend, and starts it.

use std::sync::Arc;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::in_guest;
use sandgate_core::host::{self, Config, NewGuest, RefusalLog};
use sandgate_core::os::mapping;
use sandgate_core::policy::Policy;
use sandgate_core::protocol::{CallFlags, GuestConfig};

use super::platform;
use crate::settings::environment::{codec_flag, default_codec, unavailable, unknown, variable};
use crate::settings::{Backend, LARGEST_STACK, SMALLEST_STACK, Settings, Start, Threat};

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
    settings.grants.check_variables()?;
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
        (None, None) => named_by_environment(settings)?,
    })
}

fn named_by_environment(settings: &Settings) -> Outcome<Option<(Backend, &'static str)>> {
    const WHY: &str = "SANDGATE_BACKEND names it";
    let name = variable("SANDGATE_BACKEND");
    #[cfg(feature = "none")]
    if name.as_deref() == Some("none") {
        return Ok(Some((Backend::None, WHY)));
    }
    platform::require_backends(None)?;
    Ok(match name.as_deref() {
        None | Some("auto") => settings
            .prefers_fork
            .then_some((Backend::Process, "the sandbox starts as a fork of the host")),
        Some("mpk") => Some((Backend::Mpk, WHY)),
        Some("process") => Some((Backend::Process, WHY)),
        Some(other) => return Err(unknown("SANDGATE_BACKEND", other, "auto, mpk or process")),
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
    platform::prepare();
    let (wanted, codec, config) =
        (wanted(settings)?, codec_flag(settings)?, config(settings, identity, refusals)?);
    if matches!(wanted, Some((Backend::Mpk | Backend::Process, _))) {
        platform::require_backends(wanted)?;
    }
    let attempt = |kind: Backend, reason: String| -> Outcome<(ActiveBackend, NewGuest)> {
        let backend = match kind {
            Backend::Mpk => platform::start_mpk(settings, &config)?,
            Backend::Process => platform::start_process(settings, &config)?,
            #[cfg(feature = "none")]
            Backend::None => Box::new(super::none::Unprotected(config.clone())),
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
