//! A copy over memory that another core has just read, and will read again.
//!
//! Vector stores first fetch each cache line from that core. `rep movsb` writes whole lines without
//! that, and on Zen 5 passes 64 KiB between cores in less than half the time.

/// Below this, `rep movsb` takes too long to start.
pub const SHORTEST: usize = 2048;
const PAGE: usize = 4096;

/// How many bytes of a buffer at `from` to skip, so that [`copy`] from there to `to` is quickest.
/// It is less than [`MOST_SKIPPED`].
pub fn best_skip(from: usize, to: usize) -> usize {
    (to.wrapping_add(PAGE / 2) & !63).wrapping_sub(from) % PAGE
}

/// The room that a buffer needs for [`best_skip`].
pub const MOST_SKIPPED: usize = PAGE;

/// Copies `len` bytes.
///
/// # Safety
/// `from` is readable and `to` is writable for `len` bytes, and the two do not overlap.
#[inline]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // On AMD it is many times slower between nearly the same offsets in two pages.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    if len >= SHORTEST && (512..PAGE - 512).contains(&(to.addr().wrapping_sub(from.addr()) % PAGE))
    {
        // SAFETY: the direction flag is clear on entry to assembly, so it touches just the two ranges
        // that the caller vouches for.
        return unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        };
    }
    // SAFETY: the caller's promise is this function's precondition.
    unsafe { serde_fast::copy(from, to, len) }
}
