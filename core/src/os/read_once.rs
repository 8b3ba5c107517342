//! The read-once rule: how the host reads memory that a guest may be changing.
//!
//! A compiler assumes that nobody else writes what a program reads. So after a plain copy it may
//! serve a read of the copy from the source, and a guest could change a byte between its check and
//! its use. What these functions return is one snapshot, which may be torn but never changes.

/// Copies `len` bytes out of memory that a guest may be changing.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes, and the two do not overlap.
#[inline]
pub unsafe fn copy_once(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise is that function's precondition. It only moves the bytes, and
    // nothing depends on their values until the barrier.
    unsafe { serde_fast::copy(from, to, len) };
    // SAFETY: the block is empty. The Reference ("Rules for inline assembly") lets a block that is
    // neither `nomem` nor `readonly` write whatever a foreign function with its operands could,
    // and forbids the compiler to look inside it. So the copy must be complete before the block,
    // and after it the compiler knows nothing that relates the bytes at `to` to those at `from`.
    // Miri runs no assembly, and needs none: it does not optimise. A target without backends may have
    // no assembly either, and has no guest to distrust.
    #[cfg(all(has_backends, not(miri)))]
    unsafe {
        std::arch::asm!("/* {0} */", in(reg) to, options(nostack, preserves_flags));
    }
}

/// [`copy_once`] for a value that belongs in a register. A volatile read is an observable event,
/// so the compiler may not add a second one.
///
/// # Safety
/// `from` is readable for `N` bytes.
#[inline]
pub unsafe fn read_once<const N: usize>(from: *const u8) -> [u8; N] {
    /// A volatile read of a byte array would go byte by byte.
    #[repr(C, packed)]
    #[derive(Clone, Copy)]
    struct Unaligned<T: Copy>(T);

    // SAFETY: the caller vouches for `N` bytes. Each arm reads exactly `N`, with no alignment.
    unsafe {
        match N {
            8 => std::mem::transmute_copy(&from.cast::<Unaligned<u64>>().read_volatile()),
            4 => std::mem::transmute_copy(&from.cast::<Unaligned<u32>>().read_volatile()),
            _ => from.cast::<[u8; N]>().read_volatile(),
        }
    }
}
