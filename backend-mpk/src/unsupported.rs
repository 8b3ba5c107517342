//! The interface on targets other than x86-64 with glibc.

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::entry::Startup;
use sandgate_core::host::{Backend, Config};

const REASON: &str = if cfg!(target_arch = "x86_64") {
    "a guest is loaded by glibc's dynamic linker, and this program is built for musl; build it for \
     x86_64-unknown-linux-gnu, or use the process backend"
} else {
    "protection keys need an x86-64 processor"
};

/// Says why the backend cannot run.
pub fn start(_: &Config, _host_readable: bool) -> Outcome<Box<dyn Backend>> {
    Err(Cause::new(FaultKind::Unavailable, REASON))
}

/// Says why the backend cannot run.
#[cfg(feature = "audit")]
pub fn start_audited(
    config: &Config,
    host_readable: bool,
    _: crate::observer::Observer,
) -> Outcome<Box<dyn Backend>> {
    start(config, host_readable)
}

/// Returns: no copy of the program is an `mpk` guest here.
///
/// # Safety
/// None is needed here. The signature is the one that x86-64 has.
pub unsafe fn enter_if_guest(_: Startup) {}
