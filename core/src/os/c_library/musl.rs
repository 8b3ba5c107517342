//! musl.

/// musl's `malloc` has no settings. It maps blocks from about 128 KiB on, and keeps little.
pub fn set_heap_thresholds(_smallest_mapped: usize, _most_kept: usize) {}

/// All threads share one heap.
pub fn set_most_heaps(_count: usize) {}

/// musl adds the program's thread-local variables to the size that it is asked for.
pub fn stack_overhead(_: &libc::pthread_attr_t) -> usize {
    libc::PTHREAD_STACK_MIN
}

/// How many CPUs the machine has. musl's `sysconf` counts only those that this thread may use.
pub fn cpus_in_machine() -> Option<u32> {
    let ranges = std::fs::read_to_string("/sys/devices/system/cpu/possible").ok()?;
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<u32>().ok()? + 1).checked_sub(first.parse().ok()?)
    };
    ranges.trim().split(',').map(count).sum()
}
