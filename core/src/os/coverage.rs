//! The counters that LLVM's instrumentation adds to the image, as for `cargo llvm-cov`.
//!
//! A guest never writes a profile, so its counts are moved to the host's counters.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::mapping::Mapping;

// These exist only in an instrumented build. So they are weak, which Rust cannot say.
std::arch::global_asm!(
    ".weak __start___llvm_prf_cnts, __stop___llvm_prf_cnts, __llvm_profile_set_dumped",
    ".hidden __start___llvm_prf_cnts, __stop___llvm_prf_cnts, __llvm_profile_set_dumped",
    ".pushsection .data.rel.ro.sandgate_counters, \"aw\"",
    ".balign 8",
    ".globl sandgate_counters",
    ".hidden sandgate_counters",
    "sandgate_counters: .quad __start___llvm_prf_cnts, __stop___llvm_prf_cnts, __llvm_profile_set_dumped",
    ".popsection",
);

#[repr(C)]
struct Instrumentation {
    start: usize,
    end: usize,
    set_dumped: Option<extern "C" fn()>,
}

unsafe extern "C" {
    safe static sandgate_counters: Instrumentation;
}

/// This image's counters. A build without instrumentation has none.
pub fn counters() -> &'static [AtomicU64] {
    let Instrumentation { start, end, .. } = sandgate_counters;
    // Clang's counters of one byte can leave the section unaligned.
    if start == end || !(start | end).is_multiple_of(size_of::<u64>()) {
        return &[];
    }
    // SAFETY: the section is aligned and writable, lasts as long as the image, and holds only
    // integers, to which no Rust code has a reference.
    unsafe {
        std::slice::from_raw_parts(start as *const AtomicU64, (end - start) / size_of::<u64>())
    }
}

/// Whether the image has any.
pub fn is_on() -> bool {
    !counters().is_empty()
}

/// Keeps a guest that calls `exit` from trying to write a profile.
pub fn leave_profile_to_host() {
    sandgate_counters.set_dumped.inspect(|set_dumped| set_dumped());
}

/// Forgets what this copy of the image has counted.
pub fn clear() {
    drain(counters(), |_, _| {});
}

/// Adds each of `from` to its like in `to`, and leaves it zero. A signal handler may call it.
pub fn move_counts(from: &[AtomicU64], to: &[AtomicU64]) {
    drain(from, |index, count| _ = to[index].fetch_add(count, Relaxed));
}

fn drain(counters: &[AtomicU64], take: impl Fn(usize, u64)) {
    const STEP: usize = 64;
    static ZEROS: [u64; STEP] = [0; STEP];
    for (step, group) in counters.chunks(STEP).enumerate() {
        // Nearly all are zero, and an unoptimised loop would take milliseconds to find that out.
        // SAFETY: both have that many bytes. A count that this misses is taken the next time.
        if unsafe { libc::memcmp(group.as_ptr().cast(), ZEROS.as_ptr().cast(), size_of_val(group)) }
            != 0
        {
            for (index, counter) in group.iter().enumerate() {
                take(step * STEP + index, counter.swap(0, Relaxed));
            }
        }
    }
}

/// A second set of counters, in a file that several processes map.
pub struct SharedCounters(Mapping);

impl SharedCounters {
    /// The size that the file must have, and keep.
    pub fn size() -> usize {
        size_of_val(counters())
    }

    /// Maps them.
    pub fn map(file: BorrowedFd<'_>) -> io::Result<Self> {
        Mapping::shared(file, Self::size(), true).map(Self)
    }

    /// One for each of [`counters`].
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and that long, and any bytes are valid atomics.
        unsafe { std::slice::from_raw_parts(self.0.start().cast(), counters().len()) }
    }
}
