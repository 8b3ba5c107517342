//! A guest that is a thread of the host ends only by its own word. A crash ends the host.

use crate::fault::{Cause, FaultKind, Location, Termination};
use crate::protocol::{CrashLog, StderrTail};
use crate::text::printable;

/// The cause that the guest has declared.
pub fn diagnose(
    _: Termination,
    log: &CrashLog,
    _: &StderrTail,
    _: impl Fn(usize) -> Location,
) -> Box<Cause> {
    match log.declared() {
        Some(kind) => Cause::new(kind, printable(&log.text.take(), 2048)),
        None => Cause::new(FaultKind::Exit, "its thread has ended"),
    }
}
