//! A guest that asked for a lock which was lost in a fork would sleep for ever. A second filter
//! turns that sleep into a fault.

use sandgate_core::policy::supervise::Syscall;

use crate::bpf::{Assembler, FIRST_ARGUMENT, HIGH_HALF, IF_EQUAL, LOAD, NUMBER};
use crate::fork::lost_locks::futexes;

/// A filter that traps the calls on those locks, if there are any.
pub fn filter() -> Option<Vec<libc::sock_filter>> {
    futexes().next()?;
    let mut code = Assembler::default();
    let [trap, allow] = [libc::SECCOMP_RET_TRAP, libc::SECCOMP_RET_ALLOW].map(|it| code.end(it));
    let mut test = |offset: u32, value: usize, equal, different| {
        let branch = code.branch(IF_EQUAL, value as u32, equal, different);
        code.step(LOAD, offset, branch)
    };
    let any_futex = futexes().fold(allow, |next, futex| {
        let high_half = test(FIRST_ARGUMENT + HIGH_HALF, futex >> 32, trap, next);
        test(FIRST_ARGUMENT, futex, high_half, next)
    });
    let start = test(NUMBER, libc::SYS_futex as usize, any_futex, allow);
    Some(code.finish(start))
}

/// The text of the fault, if `call` is one that the filter traps.
pub fn explain(call: &Syscall) -> Option<&'static str> {
    (call.number == libc::SYS_futex && futexes().any(|futex| futex == call.args[0])).then_some(
        "cannot print: another thread kept stdout or stderr locked when the guest was forked; \
         start the sandbox before taking that lock",
    )
}
