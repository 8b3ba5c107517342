//! The signal that makes a thread look whether its guest has been stopped, or has a signal.
//!
//! A kick carries no order of its own. It may arrive after the thread has gone on to another guest,
//! and without its details if the user's signal queue is full.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::x86::sys::signal::{self, PlainSiginfo};

/// If a kick swallows a real one, the instruction that raised that one runs again; `SIGSYS` would
/// lose a system call.
pub(super) const KICK: c_int = libc::SIGFPE;
/// The `si_value` that tells a kick from any other queued signal.
const VALUE: u64 = u64::from_be_bytes(*b"sandgate");
const NUDGE_VALUE: u64 = VALUE + 1;

/// Kicks merge with each other, so those that are on their way cannot be counted.
static HAS_KICKED: AtomicBool = AtomicBool::new(false);

/// Interrupts a thread of this process. It leaves its guest if that guest's stop flag is set.
pub fn kick(thread: i32) {
    HAS_KICKED.store(true, SeqCst);
    signal::queue(thread, KICK, VALUE);
}

/// A kick that also takes the thread from its guest's code to the monitor, with all its registers.
pub fn nudge(thread: i32) {
    HAS_KICKED.store(true, SeqCst);
    signal::queue(thread, KICK, NUDGE_VALUE);
}

/// Whether a kick may be a nudge.
pub(super) fn is_nudge(info: &PlainSiginfo) -> bool {
    info.value() != VALUE
}

pub(super) fn is_kick(signal: c_int, info: &PlainSiginfo) -> bool {
    let has_value = info.code == libc::SI_QUEUE && matches!(info.value(), VALUE | NUDGE_VALUE);
    signal == KICK && (has_value || info.has_lost_details() && HAS_KICKED.load(SeqCst))
}
