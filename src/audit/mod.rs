//! Audit mode: finds out which host memory a guest's code relies on.
//!
//! The `mpk` backend lets each access through and tells this module, which counts it.
#![cfg_attr(not(has_backends), allow(dead_code, reason = "no guest is observed"))]

#[allow(unsafe_code)] // a global allocator
mod allocator;
mod report;
mod site;

use std::collections::HashMap;
use std::sync::Mutex;

use sandgate_core::fault::{Cause, FaultKind, Location, Outcome};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::{image, lock};

pub use allocator::TrackingAllocator;
pub use report::{AuditReport, HostAccess};

use self::site::Stack;
use crate::settings::{Backend, Settings};

/// What each sandbox's guests have done, by the address of its settings. It outlasts the guests.
static LOGS: PerProcess<Mutex<HashMap<usize, Log>>> = PerProcess::new();

type Log = HashMap<Distinct, Tally>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Distinct {
    instruction: Location,
    is_write: bool,
    memory: Memory<Stack>,
}

/// What an address belongs to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Memory<Site> {
    Allocated(Site),
    Static,
    Other,
}

#[derive(Clone, Copy, Debug)]
struct Tally {
    /// How many distinct accesses came before.
    order: usize,
    count: u64,
    first_address: usize,
    /// The size of the allocation that holds `first_address`.
    size: Option<usize>,
}

/// The accesses that have been recorded for the sandbox with these settings.
pub fn report(settings: &Settings) -> AuditReport {
    let log = lock(LOGS.get()).get(&key(settings)).cloned();
    AuditReport::new(settings, log.unwrap_or_default())
}

/// Frees the log of a sandbox that has gone, whose address another may get.
pub fn forget(settings: &Settings) {
    if settings.audit {
        lock(LOGS.get()).remove(&key(settings));
    }
}

fn key(settings: &Settings) -> usize {
    std::ptr::from_ref(settings).addr()
}

/// The backend of an audited sandbox, and why. `other` is what rules it out, if anything does.
pub(crate) fn pin(settings: &Settings, other: Option<&str>) -> Outcome<(Backend, &'static str)> {
    let pinned = settings.backend.filter(|pinned| *pinned != Backend::Mpk);
    let conflict = match (pinned, other) {
        (Some(pinned), _) => format!("the sandbox pins {pinned}"),
        (None, Some(why)) => format!("that is not the process backend, and {why}"),
        (None, None) => return Ok((Backend::Mpk, "audit mode needs it")),
    };
    let text = format!("audit mode needs the mpk backend, but {conflict}");
    Err(Cause::new(FaultKind::Unavailable, text))
}

/// Records the accesses of a guest of the sandbox with these settings.
pub(crate) fn observer(settings: &Settings) -> impl Fn(Location, usize, bool) + use<> {
    let sandbox = key(settings);
    // This runs in a signal handler, from where no stack can be walked.
    move |instruction, address, is_write| {
        allocator::untracked(|| record(sandbox, instruction, address, is_write));
    }
}

fn record(sandbox: usize, instruction: Location, address: usize, is_write: bool) {
    let (memory, size) = match allocator::find(address) {
        Some(block) => (Memory::Allocated(block.stack), Some(block.size)),
        None if image::range().contains(&address) => (Memory::Static, None),
        None => (Memory::Other, None),
    };
    let mut logs = lock(LOGS.get());
    let log = logs.entry(sandbox).or_default();
    let first = Tally { order: log.len(), count: 0, first_address: address, size };
    log.entry(Distinct { instruction, is_write, memory }).or_insert(first).count += 1;
}
