//! What a sandbox says about itself.

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandgate_core::policy::Switches;
use sandgate_core::protocol::CallFlags;

use super::concessions;
use crate::backends::ActiveBackend;
use crate::host::Runtime;
use crate::settings::Backend;

/// What a sandbox enforces, and why on this backend, from [`Sandbox::report`](crate::Sandbox::report).
///
/// Its `Display` text is for people, and may change.
#[derive(Clone, Debug)]
pub struct Report {
    name: String,
    lines: Vec<String>,
}

impl Report {
    pub(crate) fn new(runtime: &Runtime) -> Self {
        let lines = runtime.started().map_or_else(
            |cause| vec![format!("unavailable: {cause}")],
            |active| describe(runtime.root(), &active),
        );
        Self { name: runtime.settings.name.to_string(), lines }
    }
}

fn describe(runtime: &Runtime, active: &ActiveBackend) -> Vec<String> {
    let settings = &runtime.settings;
    let (grants, policy) = (&settings.grants, &active.config.policy);
    let mut lines = vec![format!("backend: {}, because {}", active.kind, active.reason)];
    lines.extend(active.backend.report());
    lines.push(format!(
        "codec: {}",
        match active.flags & CallFlags::CODEC {
            CallFlags::BINCODE => "bincode",
            CallFlags::CBOR => "cbor",
            _ => "fast",
        }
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
    if runtime.pool.has_lacked_room.load(Relaxed) {
        lines.push(format!(
            "instances: the address space has had no room for all, so callers wait for those that have started, now {}",
            runtime.pool.slots.iter().filter(|slot| slot.watch.has_guest()).count(),
        ));
    }
    let time = |time: Option<Duration>| time.map_or("none".into(), |time| format!("{time:?}"));
    let count = |count: Option<u64>| count.map_or("none".into(), |count| count.to_string());
    lines.push(format!(
        "overload: deadline {}; max_queue {}; max_calls {}; idle_timeout {}",
        time(settings.deadline),
        count(settings.max_queue.map(|count| count as u64)),
        count(settings.max_calls),
        time(settings.idle_timeout),
    ));
    if settings.forwards_logs && matches!(active.kind, Backend::Mpk | Backend::Process) {
        lines.push("logs: its guests' records and stderr become events of the host".into());
    }
    let callees: Vec<&str> = runtime.source.callees().map(|callee| &*callee.name).collect();
    lines.push(format!(
        "granted: read {:?}; write {:?}; network {}; variables {:?}; calls {callees:?}",
        Vec::from_iter(grants.read.iter::<Path>()),
        Vec::from_iter(grants.write.iter::<Path>()),
        if policy.allows(Switches::NETWORK) { "on" } else { "off" },
        Vec::from_iter(grants.environment.iter::<str>()),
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
