//! musl.

/// musl's `malloc` has no settings. It maps blocks from about 128 KiB on, and keeps little.
pub fn set_heap_thresholds(_smallest_mapped: usize, _most_kept: usize) {}

/// All threads share one heap.
pub fn set_most_heaps(_count: usize) {}

/// musl adds the program's thread-local variables to the size that it is asked for.
pub fn stack_overhead(_: &libc::pthread_attr_t) -> usize {
    libc::PTHREAD_STACK_MIN
}
