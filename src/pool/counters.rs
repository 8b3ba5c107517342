//! What a sandbox counts beside its calls, which each slot counts for itself.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use sandgate_core::fault::FAULT_KINDS;

#[derive(Default)]
pub struct Counters {
    /// By kind.
    pub faults: [AtomicU64; FAULT_KINDS.len()],
    /// The most that any guest has been seen to use.
    pub peak_memory: AtomicUsize,
    pub restarts: AtomicU64,
    /// Of those that have ended.
    pub calls_of_sessions: AtomicU64,
    nanoseconds_queued: AtomicU64,
}

impl Counters {
    pub fn add_time_queued(&self, time: Duration) {
        self.nanoseconds_queued.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn time_queued(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds_queued.load(Relaxed))
    }
}
