//! Whether a fork server stays in the host's session, in a process group of its own.
//!
//! With autogroups, the scheduler shares a CPU evenly between sessions. A caller could then not
//! yield to its worker, and all of a sandbox's workers together would count as one program.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use sandgate_core::os::seccomp;

/// Only if the session has no terminal, which must be out of a guest's reach.
pub fn may_be_shared() -> bool {
    let flags = libc::O_NOCTTY | libc::O_NONBLOCK;
    let terminal = File::options().read(true).custom_flags(flags).open("/dev/tty");
    terminal.is_err_and(|error| error.raw_os_error() == Some(libc::ENXIO))
        && seccomp::fatal_among([libc::SYS_setpgid]).is_ok_and(|fatal| fatal.is_empty())
        && can_set_groups()
}

/// A filter may also fail the call. The kernel's own answer to this one is that there is no such
/// process.
fn can_set_groups() -> bool {
    let nobody = nix::unistd::Pid::from_raw(i32::MAX);
    nix::unistd::setpgid(nobody, nobody) == Err(nix::Error::ESRCH)
}
