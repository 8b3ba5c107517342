//! The process id that a guest sees.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};

use sandgate_core::os::fork::PerProcess;

use crate::x86::sys::process::random;

/// The kernel's ids lie below this range, and the number of a thread's clock has room for 28 bits.
const IDS: Range<usize> = 1 << 22..1 << 28;

/// A guest's idea of its process id. No real process has it, so it cannot be the host's.
pub struct ProcessId {
    current: AtomicI32,
    /// The one that it had when its snapshot was taken.
    parent: AtomicI32,
    awaits_fork: AtomicBool,
}

/// Counts on from a random start, so that the guests of different hosts differ too.
fn next_id() -> i32 {
    static NEXT: PerProcess<AtomicUsize> = PerProcess::new();
    let start = || random().map_or(std::process::id() as usize, |[word]| word);
    let number = NEXT.get_or(|| start().into()).fetch_add(1, Relaxed);
    (IDS.start + number % IDS.len()) as i32
}

impl ProcessId {
    pub fn new() -> Self {
        let first = next_id();
        Self { current: first.into(), parent: first.into(), awaits_fork: false.into() }
    }

    #[inline]
    pub fn get(&self) -> i32 {
        self.current.load(Relaxed)
    }

    /// Call it when a snapshot is taken.
    pub fn become_parent(&self) {
        self.parent.store(self.get(), Relaxed);
    }

    /// Call it when the guest is as its snapshot has it.
    pub fn await_fork(&self) {
        self.current.store(self.parent.load(Relaxed), Relaxed);
        self.awaits_fork.store(true, SeqCst);
    }

    /// Whether the guest has yet to fork. It says so only once.
    pub fn take_awaited_fork(&self) -> bool {
        self.awaits_fork.swap(false, SeqCst)
    }

    /// Gives the guest the id of a new process.
    pub fn renew(&self) -> i32 {
        let id = Some(next_id()).filter(|id| *id != self.get()).unwrap_or_else(next_id);
        self.current.store(id, Relaxed);
        id
    }
}
