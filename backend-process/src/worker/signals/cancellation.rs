//! Lets a thread be cancelled in a call that the supervisor makes in place of the guest's.
//!
//! The handler of musl, and of glibc from 2.41 on, cancels a thread only if it finds it at libc's own
//! system call instruction. So it is shown that one. As with older versions of glibc, the call may
//! just have taken effect.

use std::cell::Cell;

thread_local! {
    static REPLACED_CALL: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Notes the instruction of the guest's that this thread stands in for, and returns the last one.
pub fn stand_in_for(instruction: Option<usize>) -> Option<usize> {
    REPLACED_CALL.replace(instruction)
}
