//! What a sandbox says about itself.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandgate_core::fault::Outcome;
use sandgate_core::policy::Switches;
use sandgate_core::protocol::CallFlags;

use super::concessions;
use crate::backends::ActiveBackend;
use crate::host::{Runtime, Sandbox};

/// Counts from [`Sandbox::stats`](crate::Sandbox::stats).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that reached an instance, whether or not they returned.
    pub calls: u64,
    /// Calls that ended in a fault.
    pub faults: u64,
    /// Times that an instance was discarded: by a fault, by `reset` or after a transient call.
    pub restarts: u64,
    /// The time that callers have waited for an instance, added up.
    pub time_queued: Duration,
}

impl Stats {
    pub(super) fn of(Runtime { pool, counters, .. }: &Runtime) -> Self {
        Self {
            calls: pool.slots.iter().map(|slot| slot.calls.load(Relaxed)).sum(),
            faults: counters.faults.load(Relaxed),
            restarts: counters.restarts.load(Relaxed),
            time_queued: counters.time_queued(),
        }
    }
}

/// What a sandbox enforces, and why on this backend, from [`Sandbox::report`](crate::Sandbox::report).
///
/// Its `Display` text is for people, and may change.
#[derive(Clone, Debug)]
pub struct Report {
    name: &'static str,
    lines: Vec<String>,
}

impl Report {
    pub(crate) fn new(sandbox: &Sandbox, active: Outcome<Arc<ActiveBackend>>) -> Self {
        let lines = active.map_or_else(
            |cause| vec![format!("unavailable: {cause}")],
            |active| describe(sandbox, &active),
        );
        Self { name: sandbox.settings.name, lines }
    }
}

fn describe(sandbox: &Sandbox, active: &ActiveBackend) -> Vec<String> {
    let settings = &sandbox.settings;
    let (grants, policy) = (&settings.grants, &active.config.policy);
    let mut lines = vec![format!("backend: {}, because {}", active.kind, active.reason)];
    lines.extend(active.backend.report());
    lines.push(format!(
        "codec: {}",
        if active.flags.contains(CallFlags::BINCODE) { "bincode" } else { "fast" }
    ));
    lines.push(format!(
        "limits: timeout {}; memory {}; stack {} bytes; message {} bytes; instances {}{}; spares {}; depth {}",
        settings.timeout.map_or("none".into(), |timeout| format!("{timeout:?}")),
        settings.memory_limit.map_or("none".into(), |bytes| format!("{bytes} bytes")),
        settings.stack_size,
        settings.max_message,
        settings.instances,
        if settings.transient { ", transient" } else { "" },
        settings.spares,
        settings.max_depth,
    ));
    let callees: Vec<&str> = sandbox.callees.iter().map(|callee| callee.settings.name).collect();
    lines.push(format!(
        "granted: read {:?}; write {:?}; network {}; variables {:?}; calls {callees:?}",
        grants.read,
        grants.write,
        if policy.allows(Switches::NETWORK) { "on" } else { "off" },
        grants.environment,
    ));
    if !policy.missing.is_empty() {
        lines.push(format!("granted, but missing at the start: {:?}", policy.missing));
    }
    lines.extend(concessions::describe(grants, active));
    if let Some(settings) = active.config.refusals.settings_to_add(grants) {
        lines.push(format!("to allow what its guests were refused: {settings}"));
    }
    lines
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sandbox {:?}", self.name)?;
        self.lines.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}
