//! What a template's filter admits beyond a worker's, and the filter with which each of its workers
//! takes that away again.

use libc::sock_filter as Instruction;

use super::code::WordTest;
use super::{FilterConfig, argument, hidden};
use crate::bpf::{Assembler, FIRST_ARGUMENT, IF_EQUAL, LOAD, NUMBER};
use crate::sys::c_library::FORK_FLAGS;
use crate::sys::template::{TEMPLATE_MARK, TO_NAME, TO_READ};
use crate::worker::signals::SENDING_CALLS;
use crate::worker::{Hidden, LONGEST_OFFSPRING_FILTER, OWN_ID};

const CALLS: [i64; 7] = [
    libc::SYS_clone,
    libc::SYS_dup3,
    libc::SYS_landlock_restrict_self,
    libc::SYS_openat,
    libc::SYS_prctl,
    libc::SYS_readlinkat,
    libc::SYS_sendmsg,
];

/// The tests with which call `number` passes, if it is one of a template's own.
pub(super) fn exception(number: i64, config: &FilterConfig) -> Option<Vec<WordTest>> {
    let narrower = match number {
        libc::SYS_clone => Some(argument(0, !0, &[FORK_FLAGS | libc::CLONE_PARENT], true)),
        libc::SYS_openat => Some(argument(2, !0, &[TO_READ, TO_NAME], true)),
        libc::SYS_prctl => {
            Some(argument(0, !0, &[libc::PR_SET_PDEATHSIG, libc::PR_SET_SECCOMP], true))
        }
        libc::SYS_sendmsg => Some(hidden(0, &[Hidden::Link], config)),
        _ => None,
    };
    let marked = argument(5, !0, &[TEMPLATE_MARK as i32], true);
    CALLS.contains(&number).then(|| [marked].into_iter().chain(narrower).collect())
}

/// Traps those calls, and signals to any process but [`OWN_ID`]. The template's filter traps the
/// calls of other architectures.
pub fn offspring_filter() -> Vec<Instruction> {
    let mut code = Assembler::default();
    let [trap, allow] = [libc::SECCOMP_RET_TRAP, libc::SECCOMP_RET_ALLOW].map(|it| code.end(it));
    let mut test = |index: u32, value: u32, equal, different| {
        let branch = code.branch(IF_EQUAL, value, equal, different);
        code.step(LOAD, FIRST_ARGUMENT + 8 * index, branch)
    };
    let (unmarked, to_itself) =
        (test(5, TEMPLATE_MARK, trap, allow), test(0, OWN_ID as u32, allow, trap));
    let cases = CALLS
        .map(|call| (call, unmarked))
        .into_iter()
        .chain(SENDING_CALLS.map(|call| (call, to_itself)));
    let search =
        cases.fold(allow, |next, (call, test)| code.branch(IF_EQUAL, call as u32, test, next));
    let start = code.step(LOAD, NUMBER, search);
    let filter = code.finish(start);
    assert!(filter.len() <= LONGEST_OFFSPRING_FILTER);
    filter
}
