//! System calls that leave `errno` alone, for use in signal handlers and on a guest's behalf.
//!
//! Only this folder and a backend's `sys` may use them, each time inside a typed function.

use std::arch::asm;
use std::io;

/// An `errno` value.
pub type Errno = i32;

/// Marks a call as one that a worker's own supervisor issues, so that the filter lets it through.
///
/// It travels in the sixth argument. It is no secret: whatever it lets through affects only the
/// worker, or is checked by its host or its broker.
pub const MARK: u32 = 0x5a4d_6a7e;

/// Issues a system call and returns the kernel's own result: `-errno` on failure.
///
/// # Safety
/// The call must be sound with these arguments.
#[inline]
pub unsafe fn raw(number: i64, args: [usize; 6]) -> isize {
    let result: isize;
    // The sixth register is cleared, so that no later call carries the mark by accident.
    // SAFETY: the registers are the kernel's convention; the caller answers for the call itself.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", "xor r9d, r9d", inlateout("rax") number => result, in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], inout("r9") args[5] => _, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", "mov x5, xzr", in("x8") number, inlateout("x0") args[0] => result, in("x1") args[1], in("x2") args[2],
            in("x3") args[3], in("x4") args[4], inout("x5") args[5] => _, options(nostack));
    }
    result
}

/// Splits a kernel result into value and `errno`.
#[inline]
pub fn split(result: isize) -> Result<usize, Errno> {
    if (-4095..0).contains(&result) { Err(-result as Errno) } else { Ok(result as usize) }
}

/// Issues a system call with the arguments that it takes.
///
/// # Safety
/// The call must be sound with these arguments.
#[inline]
pub unsafe fn plain<const N: usize>(number: i64, args: [usize; N]) -> Result<usize, Errno> {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&args);
    // SAFETY: passed on to the caller.
    split(unsafe { raw(number, all) })
}

/// Issues a system call that a worker's filter admits only with the [`MARK`].
///
/// # Safety
/// The call must be sound with these arguments.
#[inline]
pub unsafe fn marked<const N: usize>(number: i64, args: [usize; N]) -> Result<usize, Errno> {
    const { assert!(N < 6, "the mark is the sixth argument") };
    let mut all = [0, 0, 0, 0, 0, MARK as usize];
    all[..N].copy_from_slice(&args);
    // SAFETY: passed on to the caller.
    split(unsafe { raw(number, all) })
}

/// Turns the result of a libc function that sets `errno` into a `Result`.
pub fn check<T: PartialOrd + Default>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
