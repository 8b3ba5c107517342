//! Keeps a guest's `close` from dropping the host's record locks.
//!
//! When a process closes any descriptor of a file, Linux drops all its record locks on that file.
//! So a descriptor whose file the host has locked stays open until that lock has gone. A lock that
//! the host takes between the check and the `close` is still lost.

use std::sync::Mutex;

use sandgate_core::host::warn_of_lost_lock;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::lock;

use crate::x86::sys::locks::{FileLock, lock_open_file};

/// Guests must not use up the host's descriptors. Beyond this, the host's locks go.
const MOST_KEPT: usize = 128;
/// How many of other owners' locks are looked at.
const MOST_PROBES: usize = 16;

static KEPT: PerProcess<Mutex<Vec<Descriptor>>> = PerProcess::new();

/// Whether the host's process has a record lock on a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostLock {
    No,
    /// Another owner's lock may hide one.
    Maybe,
    Yes,
}

impl HostLock {
    /// The kernel names only one lock in a range, so this looks on both sides of each.
    pub fn on(file: &Descriptor) -> Self {
        let (mut answer, mut later) = (Self::No, Vec::new());
        let mut range = 0..i64::MAX;
        for _ in 0..MOST_PROBES {
            let mut found = FileLock::new(libc::F_WRLCK, range.start, range.end - range.start);
            let asked = lock_open_file(file.number(), libc::F_OFD_GETLK, &mut found);
            if asked.is_ok() && !found.is(libc::F_UNLCK) {
                if found.process as u32 == std::process::id() {
                    return Self::Yes;
                }
                if found.is(libc::F_RDLCK) {
                    answer = Self::Maybe;
                }
                let end =
                    found.start.saturating_add(if found.len == 0 { i64::MAX } else { found.len });
                let sides = [range.start..found.start, end..range.end];
                later.extend(sides.into_iter().filter(|side| !side.is_empty()));
            }
            let Some(next) = later.pop() else { return answer };
            range = next;
        }
        Self::Maybe
    }
}

/// Closes `file` once the host's lock on it has gone, or now if too many are waiting.
#[cold]
pub fn close_later(file: Descriptor, host_lock: HostLock) {
    close_unlocked();
    let mut kept = lock(KEPT.get());
    // Doubtful cases leave room for certain ones.
    if kept.len() < if host_lock == HostLock::Yes { MOST_KEPT } else { MOST_KEPT / 2 } {
        kept.push(file);
    } else if host_lock == HostLock::Yes {
        drop(kept);
        warn_of_lost_lock();
    }
}

/// Closes those whose locks have gone.
pub fn close_unlocked() {
    if let Some(kept) = KEPT.existing() {
        lock(kept).retain(|file| HostLock::on(file) != HostLock::No);
    }
}
