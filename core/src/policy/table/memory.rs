//! The calls that map memory.

use libc::*;

use super::Check::*;
use super::Rule;

const WRITE_AND_EXECUTE: i32 = libc::PROT_WRITE | libc::PROT_EXEC;
const ADVICE: &[i32] = &[
    libc::MADV_NORMAL,
    libc::MADV_RANDOM,
    libc::MADV_SEQUENTIAL,
    libc::MADV_WILLNEED,
    libc::MADV_DONTNEED,
    libc::MADV_HUGEPAGE,
    libc::MADV_NOHUGEPAGE,
    libc::MADV_DONTDUMP,
    libc::MADV_DODUMP,
    libc::MADV_WIPEONFORK,
    libc::MADV_KEEPONFORK,
    crate::os::mapping::MADV_POPULATE_WRITE,
];

pub const RULES: &[Rule] = rules! {
    "private memory, which the memory limit counts; never writable and executable at once":
        Memory [Bits(3, libc::MAP_ANONYMOUS | libc::MAP_SHARED, libc::MAP_ANONYMOUS), NotAll(2, WRITE_AND_EXECUTE)] else EACCES => SYS_mmap.
    "the guest's own files, likewise": Memory [Bits(3, libc::MAP_ANONYMOUS, 0), Own(4), NotAll(2, WRITE_AND_EXECUTE)] else EACCES => SYS_mmap.
    "guard pages and relocation, likewise": Memory [NotAll(2, WRITE_AND_EXECUTE)] else EACCES => SYS_mprotect.
    "allocators": Memory [] else EPERM => SYS_brk SYS_munmap SYS_mremap.
    "allocators' hints": Memory [OneOf(2, ADVICE)] else EINVAL => SYS_madvise.
    "pages that are freed lazily would still count against the memory limit, so they go at once":
        Supervise [OneOf(2, &[libc::MADV_FREE])] else EINVAL => SYS_madvise.
};
