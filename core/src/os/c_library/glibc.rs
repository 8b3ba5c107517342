//! glibc.

use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{AT_PHDR, AT_PHNUM, Elf64_Phdr, getauxval};

/// Has `malloc` map blocks from one size on, and keep no more than the other free at a heap's end.
pub fn set_heap_thresholds(smallest_mapped: usize, most_kept: usize) {
    set(libc::M_MMAP_THRESHOLD, smallest_mapped);
    set(libc::M_TRIM_THRESHOLD, most_kept);
}

/// Limits the heaps that `malloc` makes for threads.
pub fn set_most_heaps(count: usize) {
    set(libc::M_ARENA_MAX, count);
}

fn set(parameter: i32, value: usize) {
    // SAFETY: `mallopt` only sets parameters of the allocator.
    unsafe { libc::mallopt(parameter, value.try_into().unwrap_or(i32::MAX)) };
}

/// glibc puts the program's thread-local variables on each stack, however large they are.
pub fn stack_overhead(attributes: &libc::pthread_attr_t) -> usize {
    static OVERHEAD: AtomicUsize = AtomicUsize::new(0);
    if OVERHEAD.load(Relaxed) == 0 {
        // SAFETY: glibc's function of that name has this type, and null becomes `None`.
        let smallest_stack: Option<extern "C" fn(&libc::pthread_attr_t) -> usize> = unsafe {
            mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"__pthread_get_minstack".as_ptr()))
        };
        let size = smallest_stack.map_or(libc::PTHREAD_STACK_MIN, |ask| ask(attributes));
        OVERHEAD.store(size, Relaxed);
    }
    OVERHEAD.load(Relaxed)
}

/// How many CPUs the machine has.
pub fn cpus_in_machine() -> Option<u32> {
    let count = nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_CONF);
    Some(count.ok()?? as u32)
}

/// The headers of the program itself, whichever image holds sandgate.
pub fn program_headers() -> &'static [Elf64_Phdr] {
    // SAFETY: the kernel, or `ld.so` when it was run, has put their place and number there. They stay
    // mapped.
    unsafe { std::slice::from_raw_parts(getauxval(AT_PHDR) as _, getauxval(AT_PHNUM) as usize) }
}
