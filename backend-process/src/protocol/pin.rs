//! Whether the host keeps a worker's main thread from some of its CPUs.
//!
//! The guest's code must not see that, nor pass it on to a thread. A worker may not set its own
//! affinity, so it asks the host.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::sys::futex;

const UNPINNED: u32 = 0;
const PINNED: u32 = 1;
const ASKED: u32 = 2;

/// A hostile worker gains by it only the CPUs that it began with.
#[repr(transparent)]
pub struct PinState(AtomicU32);

impl PinState {
    /// In the host, after it has set the affinity.
    pub fn announce(&self, is_pinned: bool) {
        if self.0.swap(if is_pinned { PINNED } else { UNPINNED }, SeqCst) == ASKED {
            futex::wake_all(&self.0);
        }
    }

    /// In the host: whether the worker waits to be unpinned.
    pub fn is_asked(&self) -> bool {
        self.0.load(SeqCst) == ASKED
    }

    /// In the worker: waits to be unpinned, for as long as `wake_host` says that the host listens.
    pub fn ask(&self, wake_host: impl Fn() -> bool) {
        let _ = self.0.compare_exchange(PINNED, ASKED, SeqCst, SeqCst);
        // The host may have been just about to sleep.
        while self.is_asked() && wake_host() {
            futex::wait(&self.0, ASKED, Some(Duration::from_micros(100)));
        }
    }
}
