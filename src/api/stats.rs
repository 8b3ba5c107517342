//! What a sandbox counts.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sandgate_core::fault::{FAULT_KINDS, FaultKind};

use crate::host::Runtime;
use crate::pool::Slot;

/// Counts from [`Sandbox::stats`](crate::Sandbox::stats). They include the sandbox's sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Calls that reached an instance, whether or not they returned.
    pub calls: u64,
    /// Calls that ended in a fault, and sessions that could not be had.
    pub faults: u64,
    /// Times that an instance was discarded: by a fault, `reset` or `max_calls`, or after a
    /// transient call or a session.
    pub restarts: u64,
    /// The time that callers have waited for an instance, added up.
    pub time_queued: Duration,
    /// Instances that a call or a session has now.
    pub busy: usize,
    /// Instances that have a guest and are not busy now. Spares do not count.
    pub idle: usize,
    /// Callers that wait now.
    pub queued: usize,
    /// The most bytes that any one guest has been seen to use. Guests are measured only under a
    /// [`memory_limit`](crate::Sandbox::memory_limit), so this is `None` without one. It
    /// comes from samples, which can miss a brief peak, and under `mpk` the end of a rise: about an
    /// eighth of it, or 4 MiB if that is more. It can miss more where a guest has mapped gigabytes
    /// that it does not use, or the host is not dumpable.
    pub peak_memory: Option<usize>,
    faults_by_kind: FaultCounts,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct FaultCounts([u64; FAULT_KINDS.len()]);

impl FaultCounts {
    fn iter(self) -> impl Iterator<Item = (FaultKind, u64)> {
        FAULT_KINDS.into_iter().zip(self.0)
    }
}

impl fmt::Debug for FaultCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().filter(|(_, count)| *count != 0)).finish()
    }
}

impl Stats {
    pub(super) fn of(runtime: &Runtime) -> Self {
        let Runtime { pool, counters, settings, source, .. } = runtime.root();
        let faults_by_kind = FaultCounts(counters.faults.each_ref().map(|it| it.load(Relaxed)));
        let (calls, queued) = source.roster.visit(|runtimes| {
            let pools = || runtimes.iter().map(|runtime| &runtime.pool);
            let calls = pools().map(|pool| pool.calls()).sum::<u64>();
            let queued = pools().map(|pool| pool.queued()).sum();
            (calls + counters.calls_of_sessions.load(Relaxed), queued)
        });
        let free = pool.slots.iter().filter(|slot| !slot.is_busy());
        // A caller whose slot lacks room for a guest is in the queue.
        let is_in_use =
            |slot: &&Slot| slot.is_reserved() || slot.is_busy() && !slot.lacks_room.load(Relaxed);
        Self {
            calls,
            faults: faults_by_kind.0.iter().sum(),
            restarts: counters.restarts.load(Relaxed),
            time_queued: counters.time_queued(),
            busy: pool.slots.iter().filter(is_in_use).count(),
            idle: free.filter(|slot| runtime.root().has_guest_for(slot)).count(),
            queued,
            peak_memory: settings.memory_limit.map(|_| counters.peak_memory.load(Relaxed)),
            faults_by_kind,
        }
    }

    /// How many of the [`faults`](Self::faults) were of this kind.
    pub fn faults_of(&self, kind: FaultKind) -> u64 {
        self.faults_by_kind.0[kind as usize]
    }

    /// Every kind of fault with its count, also where that is 0.
    pub fn faults_by_kind(&self) -> impl Iterator<Item = (FaultKind, u64)> + use<> {
        self.faults_by_kind.iter()
    }
}
