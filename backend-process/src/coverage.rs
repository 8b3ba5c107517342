//! In an instrumented build, carries what workers have counted to the host's counters.
//!
//! The host makes one file, and each of its servers maps it. A worker adds its counts there before
//! it passes the turn, and the host takes the sums as it exits.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

use sandgate_core::os::coverage::{self, SharedCounters};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::memfd::sealed_file;
use sandgate_core::os::process::at_exit;

static IN_HOST: PerProcess<(File, SharedCounters)> = PerProcess::new();
static IN_SERVER: OnceLock<SharedCounters> = OnceLock::new();

/// In the host: the file to send to a new server, if there is anything to count.
pub fn file_for_server() -> io::Result<Option<BorrowedFd<'static>>> {
    extern "C" fn collect() {
        if let Some((_, sums)) = IN_HOST.existing() {
            coverage::move_counts(sums.get(), coverage::counters());
        }
    }
    if coverage::is_on() && IN_HOST.existing().is_none() {
        let file = sealed_file(SharedCounters::size())?;
        let sums = SharedCounters::map(file.as_fd())?;
        IN_HOST.get_or(|| (file, sums));
        // The profile's writer was registered before, so it runs afterwards.
        at_exit(collect);
    }
    Ok(IN_HOST.existing().map(|(file, _)| file.as_fd()))
}

/// In a server: maps that file for its workers.
pub fn share_with_workers(file: BorrowedFd<'_>) -> io::Result<()> {
    coverage::leave_profile_to_host();
    SharedCounters::map(file).map(|sums| _ = IN_SERVER.set(sums))
}

/// In a worker, also in a signal handler: gives up what it has counted.
pub fn hand_in() {
    if let Some(sums) = IN_SERVER.get() {
        coverage::move_counts(coverage::counters(), sums.get());
    }
}
