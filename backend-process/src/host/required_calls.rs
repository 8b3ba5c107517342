//! The system calls that this backend makes under the host's seccomp filter, which may kill for
//! any. The server and its workers inherit that filter.

use sandgate_core::fault::Outcome;
use sandgate_core::host::required_calls::{self, Calls};
use sandgate_core::os::checkers::is_under_valgrind;
use sandgate_core::os::seccomp;
use sandgate_core::system_calls;

use crate::options::Origin;
use crate::sys::c_library::{CALLS_TO_FORK, CALLS_TO_SPAWN};

/// What it cannot do without, beyond what every Rust program with threads needs.
const ALWAYS: Calls = system_calls!(
    SYS_memfd_create SYS_ftruncate SYS_socketpair SYS_sendmsg SYS_recvmsg SYS_setsockopt SYS_shutdown
    SYS_kill SYS_setsid SYS_signalfd4 SYS_getppid SYS_capget SYS_recvfrom SYS_sendto SYS_waitid
    SYS_tgkill SYS_writev SYS_ioctl SYS_clock_getres SYS_getresuid SYS_getresgid SYS_getgroups;
    SYS_dup2 SYS_poll; SYS_dup3 SYS_ppoll
);
const TO_EXECUTE: Calls = system_calls!(SYS_execve);

/// Whether the server and the host may try to use pidfds.
pub fn may_try_pidfds() -> bool {
    let fatal = seccomp::fatal_among([libc::SYS_pidfd_open, libc::SYS_pidfd_send_signal]);
    // Valgrind warns of each call that it does not know.
    fatal.is_ok_and(|fatal| fatal.is_empty()) && !is_under_valgrind()
}

/// Fails if the backend cannot run.
pub fn check(origin: Origin) -> Outcome<()> {
    let to_start: &[Calls] =
        if origin == Origin::Fresh { &[TO_EXECUTE, CALLS_TO_SPAWN] } else { &[] };
    required_calls::require(&[&[ALWAYS, CALLS_TO_FORK], to_start].concat(), []).map(drop)
}
