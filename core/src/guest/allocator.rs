//! Tells the C library's allocator how much freed memory a guest may keep.

use crate::os::c_library::{set_heap_thresholds, set_most_heaps};

/// Ordinary buffers stay on the heap, where they cost no system call or page fault. Huge ones are
/// mapped, and so given back when freed. glibc itself adapts to these values over time.
const SMALLEST_MAPPED: usize = 32 << 20;
const MOST_KEPT: usize = 64 << 20;
/// Threads that share one heap wait for each other.
const FEWEST_HEAPS: usize = 4;

/// Favours speed.
pub fn prepare() {
    set_heap_thresholds(SMALLEST_MAPPED, MOST_KEPT);
}

/// Keeps what is free at the ends of the heaps below a quarter of `limit`. The kernel counts it as
/// used, and only the threads of its own heap can use it again.
pub fn fit_to(limit: usize) {
    let in_all = limit / 4;
    let in_each = (in_all / FEWEST_HEAPS).clamp(1, MOST_KEPT);
    set_heap_thresholds(in_each.min(SMALLEST_MAPPED), in_each);
    set_most_heaps(in_all / in_each);
}
