//! Runs a C function as the outermost frame of its thread.
//!
//! So an exception that leaves it finds no Rust frame to unwind. C++ ends the guest as it would a
//! program: at the throw, with the exception's text on stderr.

use std::arch::naked_asm;
use std::ffi::c_int;

use crate::arg::sandgate_arg;

/// # Safety
/// `address` must be that of a `sandgate_function`.
#[inline(always)]
pub(super) unsafe fn run(address: usize, args: &mut [sandgate_arg]) -> c_int {
    // SAFETY: the caller vouches for the function, which gets arguments that it may change.
    unsafe { call_without_a_caller(args.as_mut_ptr(), args.len(), address) }
}

/// The first two arguments stay in their registers.
///
/// ```text
/// x86-64:  | return address | padding to 16 | the function's frames ..
/// aarch64: | x29, and the return address in x30 | the function's frames ..
/// ```
#[unsafe(naked)]
unsafe extern "C" fn call_without_a_caller(
    args: *mut sandgate_arg,
    count: usize,
    address: usize,
) -> c_int {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        // An unwinder takes a frame with no return address for the last.
        ".cfi_undefined rip",
        "push rax",
        "call rdx",
        "pop rcx",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        ".cfi_undefined x30",
        "stp x29, x30, [sp, #-16]!",
        "blr x2",
        "ldp x29, x30, [sp], #16",
        "ret",
        ".cfi_endproc",
    );
}
