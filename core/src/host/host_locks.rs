//! Keeps the `close` of a guest's descriptor, or of a copy, from dropping the host's record locks.
//!
//! When a process closes any descriptor of a file, Linux drops all its record locks on that file.
//! So a descriptor whose file the host has locked stays open until that lock has gone. A lock that
//! the host takes between the check and the `close` is still lost.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use nix::fcntl::{FcntlArg, fcntl};

use super::closing::close_without_hanging;
use super::events::warn_of_lost_lock;
use crate::fault::{Cause, Outcome};
use crate::os::descriptor::Descriptor;
use crate::os::fork::PerProcess;
use crate::os::lock;

/// Guests must not use up the host's descriptors. Beyond this, the host's locks go.
const MOST_KEPT: usize = 128;
/// How many of other owners' locks are looked at.
const MOST_PROBES: usize = 16;

static KEPT: PerProcess<Mutex<Vec<Descriptor>>> = PerProcess::new();

/// Whether the host's process has a record lock on a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostLock {
    /// It has none.
    No,
    /// Another owner's lock may hide one.
    Maybe,
    /// It has one.
    Yes,
}

impl HostLock {
    /// The kernel names only one lock in a range, so this looks on both sides of each.
    pub fn on(file: impl AsFd) -> Self {
        let (mut answer, mut later) = (Self::No, Vec::new());
        let mut range = 0..i64::MAX;
        for _ in 0..MOST_PROBES {
            let (l_type, l_start, l_len) =
                (libc::F_WRLCK as _, range.start, range.end - range.start);
            let mut found = libc::flock { l_type, l_whence: 0, l_start, l_len, l_pid: 0 };
            let asked = fcntl(&file, FcntlArg::F_OFD_GETLK(&mut found));
            let libc::flock { l_type: kind, l_start: start, l_len: len, l_pid: owner, .. } = found;
            if asked.is_ok() && i32::from(kind) != libc::F_UNLCK {
                if owner as u32 == std::process::id() {
                    return Self::Yes;
                }
                if i32::from(kind) == libc::F_RDLCK {
                    answer = Self::Maybe;
                }
                let end = start.saturating_add(if len == 0 { i64::MAX } else { len });
                let sides = [range.start..start, end..range.end];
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

/// A descriptor that the host holds on its way to or from a guest. Dropping it spares the host's
/// locks, and does not wait for the guest.
pub struct HeldFile(Option<OwnedFd>);

impl HeldFile {
    /// A copy above the standard numbers, which closes on exec.
    pub fn copy_of(file: BorrowedFd<'_>) -> Outcome<Self> {
        let copy = file.try_clone_to_owned().map(Self::from);
        copy.map_err(|error| Cause::unavailable("copy a descriptor", error))
    }

    /// Leaves the closing to a new owner.
    pub fn into_inner(mut self) -> OwnedFd {
        self.0.take().expect("only this and `drop` take it")
    }
}

impl From<OwnedFd> for HeldFile {
    fn from(file: OwnedFd) -> Self {
        Self(Some(file))
    }
}

impl AsFd for HeldFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_ref().expect("only `into_inner` and `drop` take it").as_fd()
    }
}

impl Drop for HeldFile {
    fn drop(&mut self) {
        let Some(file) = self.0.take() else { return };
        match HostLock::on(&file) {
            HostLock::No => {
                close_without_hanging(file);
                close_unlocked();
            }
            host_lock => close_later(file.into(), host_lock),
        }
    }
}

/// Closes those whose locks have gone.
pub fn close_unlocked() {
    if let Some(kept) = KEPT.existing() {
        lock(kept).retain(|file| HostLock::on(file) != HostLock::No);
    }
}
