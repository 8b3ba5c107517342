//! The system calls that this backend makes in the host, whose seccomp filter may kill for any.

use sandgate_core::fault::Outcome;
use sandgate_core::host::required_calls::{self, Calls};
use sandgate_core::policy::Switches;
use sandgate_core::policy::action::Action;
use sandgate_core::policy::files::OPTIONAL_CALLS;
use sandgate_core::policy::table::{Check, RULES};
use sandgate_core::system_calls;

/// What it cannot do without, beyond what every Rust program with threads needs.
const ALWAYS: Calls = system_calls!(
    SYS_pkey_alloc SYS_pkey_mprotect SYS_pkey_free SYS_rseq SYS_rt_tgsigqueueinfo SYS_rt_sigtimedwait
    SYS_fstatfs SYS_fstat SYS_readlinkat SYS_faccessat SYS_mkdirat SYS_unlinkat SYS_renameat2
    SYS_ppoll SYS_pselect6 SYS_clock_nanosleep SYS_fcntl SYS_mremap SYS_madvise SYS_getrandom
    SYS_ioctl SYS_getrusage SYS_pread64 SYS_clock_gettime
);
const WITH_NETWORK: Calls = system_calls!(SYS_setsockopt SYS_getsockopt);

/// Fails if the backend cannot run. Otherwise returns the calls that it must not make for a guest.
pub fn fatal_calls(switches: Switches) -> Outcome<Vec<i64>> {
    let network = switches.contains(Switches::NETWORK);
    let is_off = |check: &Check| matches!(check, Check::Switch(it) if !switches.contains(*it));
    let forwarded = RULES.iter().filter(|rule| {
        !matches!(rule.action, Action::Files(_) | Action::Refuse | Action::Deny)
            && !matches!(rule.action, Action::Ignore | Action::Decline(_))
            && !rule.checks.iter().any(is_off)
    });
    let forwarded = forwarded.map(|rule| rule.number).chain([libc::SYS_process_vm_writev]);
    let forwarded = forwarded.chain(OPTIONAL_CALLS.iter().copied());
    required_calls::require(&[ALWAYS, if network { WITH_NETWORK } else { &[] }], forwarded)
}
