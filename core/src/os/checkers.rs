//! The memory checkers that a program may run under.

use std::ffi::c_void;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::{io, ptr};

use super::mapping::Mapping;
use super::memfd::sealed_file;
use super::process::is_privileged_start;

// Only sanitizers' runtimes define these. So they are weak, which Rust cannot say.
std::arch::global_asm!(
    ".weak __asan_init, __tsan_init, __msan_init",
    ".weak __sanitizer_start_switch_fiber, __sanitizer_finish_switch_fiber",
    ".pushsection .data.rel.ro.sandgate_sanitizers, \"aw\"",
    ".balign 8",
    ".globl sandgate_sanitizers",
    ".hidden sandgate_sanitizers",
    "sandgate_sanitizers: .quad __asan_init, __tsan_init, __msan_init",
    ".quad __sanitizer_start_switch_fiber, __sanitizer_finish_switch_fiber",
    ".popsection",
);

#[repr(C)]
struct Runtimes {
    entries: [usize; 3],
    start_switch: Option<unsafe extern "C" fn(&mut *mut c_void, usize, usize)>,
    finish_switch: Option<unsafe extern "C" fn(*mut c_void, *mut usize, *mut usize)>,
}

unsafe extern "C" {
    safe static sandgate_sanitizers: Runtimes;
}

/// The name of the sanitizer with shadow memory that the program is linked with, if any.
pub fn sanitizer() -> Option<&'static str> {
    let names = ["AddressSanitizer", "ThreadSanitizer", "MemorySanitizer"];
    names
        .into_iter()
        .zip(sandgate_sanitizers.entries)
        .find(|(_, entry)| *entry != 0)
        .map(|(name, _)| name)
}

/// Tells AddressSanitizer the stack that this thread is about to move to for good. Otherwise a
/// `longjmp` or an exception there would lead to false reports.
pub fn announce_stack(stack: Range<usize>) {
    if let Runtimes { start_switch: Some(start), finish_switch: Some(finish), .. } =
        sandgate_sanitizers
    {
        let mut frames = ptr::null_mut();
        // SAFETY: the two only change the runtime's record of this thread, which gets its frames back.
        unsafe {
            start(&mut frames, stack.start, stack.len());
            finish(frames, ptr::null_mut(), ptr::null_mut());
        }
    }
}

/// Whether Valgrind runs this process. It preloads a library into each that it does, and takes that
/// out of the list for each that it does not follow.
pub fn is_under_valgrind() -> bool {
    const NAME: &[u8] = b"/vgpreload_core-";
    // A fork inherits the answer, so it does not need std's lock on the environment.
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    const UNKNOWN: u8 = 2;
    // Whoever makes a privileged start chooses the variable, and musl leaves it there.
    let look = || {
        let list = std::env::var_os("LD_PRELOAD").filter(|_| !is_privileged_start());
        list.is_some_and(|list| list.as_bytes().windows(NAME.len()).any(|part| part == NAME))
    };
    if ANSWER.load(Relaxed) == UNKNOWN {
        ANSWER.store(look().into(), Relaxed);
    }
    ANSWER.load(Relaxed) != 0
}

/// Valgrind refuses [`Mapping::another_view`]. Under it, this makes `size` bytes of shared memory, and
/// returns the means to map as many of them as are asked for.
pub fn memory_under_valgrind(
    size: usize,
) -> io::Result<Option<impl Fn(usize) -> io::Result<Mapping> + Send + Sync>> {
    let file = is_under_valgrind().then(|| sealed_file(size)).transpose()?;
    Ok(file.map(|file| move |size| Mapping::shared(file.as_fd(), size, true)))
}
