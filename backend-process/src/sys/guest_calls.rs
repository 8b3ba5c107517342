//! Calls whose arguments a guest has chosen. The kernel checks its pointers, so a bad one gives
//! `EFAULT` and not a fault.

use std::time::Duration;

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};
use sandgate_core::policy::supervise::Syscall;

use super::descriptor::marked_number;
use super::futex::{FutexOperation, futex};

/// Whether the kernel can read the byte at `address`.
pub fn try_to_read(address: usize) -> bool {
    const UNLIKELY: u32 = 0x8d3f_51c7;
    let timeout = Some(Duration::ZERO);
    let wait = FutexOperation::Wait { expected: UNLIKELY, timeout, is_private: true };
    futex(address & !(align_of::<u32>() - 1), wait) != Err(libc::EFAULT)
}

/// Whether the kernel can write the byte at `address`.
///
/// # Safety
/// The byte, if it is mapped, must be free to be overwritten with any value.
pub unsafe fn try_to_write(address: usize) -> bool {
    let args = [address, 1, libc::GRND_NONBLOCK as usize];
    // SAFETY: the kernel writes only that byte, which the caller has given up.
    unsafe { syscall::plain(libc::SYS_getrandom, args) != Err(libc::EFAULT) }
}

/// Issues a call that a worker's filter allows outright. The sixth argument is dropped, so a
/// guest's mark is too.
///
/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn issue(call: &Syscall) -> Result<usize, Errno> {
    let [args @ .., _] = call.args;
    // SAFETY: passed on to the caller.
    unsafe { syscall::plain(call.number, args) }
}

/// Issues a call that a worker's filter admits only with the mark.
///
/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn issue_marked(call: &Syscall) -> Result<usize, Errno> {
    let [args @ .., _] = call.args;
    // SAFETY: passed on to the caller.
    unsafe { syscall::marked(call.number, args) }
}

/// Issues a call with all six arguments. A thread may be cancelled in it, which Rust allows only in
/// a function that has nothing to clean up, so it is never a part of another.
///
/// # Safety
/// The call must be sound with these arguments.
#[inline(never)]
pub unsafe fn issue_cancellable(call: &Syscall) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { syscall::raw(call.number, call.args) as usize }
}

/// Issues an `mmap` of shared anonymous memory as one of `file`.
///
/// # Safety
/// The call must be sound with its other arguments.
pub unsafe fn map_file_instead(call: &Syscall, file: &Descriptor) -> Result<usize, Errno> {
    let [address, len, protection, flags, ..] = call.args;
    let (flags, file) =
        (flags & !(libc::MAP_ANONYMOUS as usize), marked_number(file.number() as i32));
    // SAFETY: passed on to the caller.
    unsafe { syscall::plain(libc::SYS_mmap, [address, len, protection, flags, file, 0]) }
}

/// Ends the calling thread of a worker, past its filter.
///
/// # Safety
/// No destructor runs, so nothing may still refer to the thread's stack once it has been joined.
pub unsafe fn exit_thread() -> ! {
    loop {
        // SAFETY: the call takes an integer, and the caller answers for the thread's frames.
        let _ = unsafe { syscall::marked(libc::SYS_exit, [0]) };
    }
}
