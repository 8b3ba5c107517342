//! musl.

use std::ffi::{c_int, c_void};

use libc::{Elf64_Phdr, dl_phdr_info};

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

/// The headers of the program itself, whichever image holds sandgate. When musl's loader is run as a
/// command, the auxiliary vector goes on naming the loader's.
pub fn program_headers() -> &'static [Elf64_Phdr] {
    unsafe extern "C" fn first(image: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the record is live, and the first is the program's, which stays mapped. `found` is
        // the slice below.
        unsafe {
            *found.cast() =
                std::slice::from_raw_parts((*image).dlpi_phdr, (*image).dlpi_phnum.into());
        }
        1
    }
    let mut headers: &[Elf64_Phdr] = &[];
    // SAFETY: `first` takes its last argument for such a slice.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut headers).cast()) };
    headers
}
