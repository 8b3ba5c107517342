//! The ways of building and running a program that rule this backend out.

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::required_calls;
use sandgate_core::os::process::is_user_with_capabilities;
use sandgate_core::os::{checkers, image, probe};
use sandgate_core::system_calls;

use super::sys::capabilities::Suspended;

fn unavailable(reason: impl Into<String>) -> Outcome<()> {
    Err(Cause::new(FaultKind::Unavailable, reason.into()))
}

/// Checks that a second copy of the program can be loaded into this process.
pub fn check_program() -> Outcome<()> {
    if image::is_library() {
        return unavailable("sandgate is in a shared library, not in the executable");
    }
    if image::started_through_loader() {
        return unavailable("the program was started through ld.so");
    }
    if image::bias() == 0 {
        return unavailable("the executable is not position-independent");
    }
    if let Some(name) = checkers::sanitizer() {
        return unavailable(format!("{name}'s shadow memory has room for one copy of the program"));
    }
    if checkers::is_under_valgrind() {
        return unavailable("the program runs under Valgrind, which has no protection keys");
    }
    Ok(())
}

/// A guest's code is scanned and patched first, and becomes executable afterwards.
pub fn check_new_code() -> Outcome<()> {
    match probe::may_make_code() {
        Ok(true) => Ok(()),
        Ok(false) => unavailable(
            "the host may not make memory executable, as under systemd's MemoryDenyWriteExecute or without SELinux's execmem",
        ),
        Err(error) => Err(Cause::unavailable("find out whether memory may become code", error)),
    }
}

/// Whether the monitor has to suspend the host's capabilities. Fails if it has to and cannot.
pub fn must_suspend_capabilities() -> Outcome<bool> {
    if !is_user_with_capabilities() {
        return Ok(false);
    }
    let failed = |error: String| {
        Cause::unavailable("keep the host's capabilities from its guests; allow capset", error)
    };
    required_calls::require(&[system_calls!(SYS_capget SYS_capset)], [])
        .map_err(|cause| failed(cause.to_string()))?;
    Suspended::new()
        .map_err(|errno| failed(std::io::Error::from_raw_os_error(errno).to_string()))?;
    Ok(true)
}
