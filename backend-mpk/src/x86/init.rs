//! Readies the process for guests, once.

use std::io;
use std::sync::Mutex;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::process::{at_fork, auxiliary};
use sandgate_core::os::{image, lock};

#[cfg(feature = "audit")]
use super::audit;
use super::machine::Machine;
use super::sys::arena::{self, INDICES, SPAN};
use super::sys::thread::pthread_key_create;
use super::{gate, keys, registers, selftest, signals, thread};

/// Tests a machine whose processor has the features and, if it passes, takes over the process's
/// signals.
pub fn machine() -> Outcome<Machine> {
    // A forked child inherits a pass, with all that it set up. A failure is tried again.
    static PASSED: PerProcess<Machine> = PerProcess::new();
    static TESTING: PerProcess<Mutex<()>> = PerProcess::new();
    let _alone = lock(TESTING.get());
    if let Some(machine) = PASSED.existing().or_else(|| PASSED.inherited()) {
        return Ok(*machine);
    }
    let dispatch_boundary = dispatch_boundary()?;
    let signal_key = selftest::run()?;
    let thread_key = register_handlers()
        .map_err(|error| Cause::unavailable("register thread and fork handlers", error))?;
    let machine = Machine { signal_key, dispatch_boundary, thread_key };
    gate::prepare();
    registers::prepare();
    signals::take_over(&machine)?;
    Ok(*PASSED.get_or(|| machine))
}

/// The address below which arenas may lie. It leaves the host room to map more code downwards.
fn dispatch_boundary() -> Outcome<usize> {
    // The other libraries lie next to the loader and glibc, and either may be the lowest.
    let (program, loader) = (auxiliary(libc::AT_PHDR), auxiliary(libc::AT_BASE));
    let code = [program, loader, image::base(), libc::getauxval as *const () as usize];
    let lowest = code.into_iter().filter(|address| *address != 0).min().unwrap_or(0);
    let arenas = (lowest / 4 * 3 / SPAN).min(INDICES.end);
    if arenas <= INDICES.start {
        return Err(Cause::new(
            FaultKind::Unavailable,
            "the program's code lies too low to put guests below it",
        ));
    }
    Ok(arenas * SPAN)
}

fn register_handlers() -> io::Result<libc::pthread_key_t> {
    let mut thread_key = 0;
    match pthread_key_create(&mut thread_key, thread::release) {
        0 => at_fork(None, None, after_fork).map(|()| thread_key),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// A child starts its own guests. It must not keep the memory and keys of its parent's. Other
/// threads' locks may be held, so this makes only raw system calls.
extern "C" fn after_fork() {
    thread::forget_after_fork();
    // SAFETY: glibc runs this handler only in the child.
    unsafe { arena::unmap_all_after_fork() };
    keys::free_all_after_fork();
    #[cfg(feature = "audit")]
    audit::forget_after_fork();
}
