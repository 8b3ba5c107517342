//! The memory checkers that a program may run under.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use super::mapping::Mapping;
use super::memfd::sealed_file;

// Each sanitizer's runtime defines one of these. They are weak, which Rust cannot say.
std::arch::global_asm!(
    ".weak __asan_init, __tsan_init, __msan_init",
    ".pushsection .data.rel.ro.sandgate_sanitizers, \"aw\"",
    ".balign 8",
    ".globl sandgate_sanitizers",
    ".hidden sandgate_sanitizers",
    "sandgate_sanitizers: .quad __asan_init, __tsan_init, __msan_init",
    ".popsection",
);

/// The name of the sanitizer with shadow memory that the program is linked with, if any.
pub fn sanitizer() -> Option<&'static str> {
    unsafe extern "C" {
        safe static sandgate_sanitizers: [usize; 3];
    }
    let names = ["AddressSanitizer", "ThreadSanitizer", "MemorySanitizer"];
    names.into_iter().zip(sandgate_sanitizers).find(|(_, entry)| *entry != 0).map(|(name, _)| name)
}

/// Whether Valgrind runs this process. It preloads a library into each that it does, and takes that
/// out of the list for each that it does not follow.
pub fn is_under_valgrind() -> bool {
    const NAME: &[u8] = b"/vgpreload_core-";
    // The loader has removed the variable if the start was privileged.
    std::env::var_os("LD_PRELOAD")
        .is_some_and(|list| list.as_bytes().windows(NAME.len()).any(|part| part == NAME))
}

/// Valgrind refuses [`Mapping::another_view`]. Under it, this makes `size` bytes of shared memory, and
/// returns the means to map as many of them as are asked for.
pub fn memory_under_valgrind(
    size: usize,
) -> io::Result<Option<impl Fn(usize) -> io::Result<Mapping> + Send + Sync>> {
    let file = is_under_valgrind().then(|| sealed_file(size)).transpose()?;
    Ok(file.map(|file| move |size| Mapping::shared(file.as_fd(), size, true)))
}
