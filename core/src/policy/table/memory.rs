//! The calls that map memory.

use libc::*;

use super::Check::*;
use super::{Check, Rule};
use crate::os::mapping::{MADV_COLLAPSE, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE};
use crate::policy::Switches;

const KIND: i32 = MAP_ANONYMOUS | MAP_SHARED;
const NOT_CODE: Check = Bits(2, PROT_EXEC, 0);
const NOT_WRITABLE_CODE: Check = NotAll(2, PROT_WRITE | PROT_EXEC);
const JIT: Check = Switch(Switches::JIT);
const FILE_FLAGS: u32 = MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL | MFD_EXEC;
const ADVICE: &[i32] = &[
    MADV_DONTNEED,
    MADV_NORMAL,
    MADV_RANDOM,
    MADV_SEQUENTIAL,
    MADV_WILLNEED,
    MADV_HUGEPAGE,
    MADV_NOHUGEPAGE,
    MADV_DONTDUMP,
    MADV_DODUMP,
    MADV_WIPEONFORK,
    MADV_KEEPONFORK,
    MADV_POPULATE_READ,
    MADV_POPULATE_WRITE,
    MADV_DONTNEED_LOCKED,
];

pub const RULES: &[Rule] = rules! {
    "no memory limit counts the machine's pool of huge pages, which is empty as a rule":
        Decline [Bits(3, MAP_HUGETLB, MAP_HUGETLB)] else ENOMEM => SYS_mmap.
    "private memory, which the memory limit counts; not writable and executable at once":
        Memory [Bits(3, KIND, MAP_ANONYMOUS), NOT_WRITABLE_CODE] else EACCES => SYS_mmap.
    "private copies of the guest's own files, likewise": Memory [Bits(3, KIND, 0), Own(4), NOT_WRITABLE_CODE] else EACCES => SYS_mmap.
    "the files themselves, but not as code, which another mapping could write":
        Memory [Bits(3, KIND, MAP_SHARED), Own(4), NOT_CODE] else EACCES => SYS_mmap.
    "shared memory, likewise": SharedMemory [Bits(3, KIND, KIND), NOT_CODE] else EACCES => SYS_mmap.
    "a JIT's private memory": Memory [JIT, Bits(3, KIND, MAP_ANONYMOUS)] else EACCES => SYS_mmap.
    "its files": Memory [JIT, Bits(3, MAP_ANONYMOUS, 0), Own(4)] else EACCES => SYS_mmap.
    "its shared memory": SharedMemory [JIT, Bits(3, KIND, KIND)] else EACCES => SYS_mmap.
    "any other data has no descriptor of the guest's behind it": Decline [NOT_CODE] else EBADF => SYS_mmap.
    "any other code could be written": Refuse [] else EACCES => SYS_mmap.
    "guard pages, relocation, and code that is written first and run later": Memory [NOT_WRITABLE_CODE] else EACCES => SYS_mprotect.
    "a JIT's code": Memory [JIT] else EACCES => SYS_mprotect.
    "files in memory, but not of huge pages": SharedMemory [Bits(1, !FILE_FLAGS as i32, 0)] else EINVAL => SYS_memfd_create.
    "it fills such a file faster than anything else": Memory [Own(0)] else EBADF => SYS_fallocate.
    "its pages are locked, and no memory limit counts them": Refuse [] else ENOSYS => SYS_memfd_secret.

    "allocators": Memory [] else EPERM => SYS_brk SYS_munmap SYS_mremap.
    "its own mappings and their files": Memory [] else EPERM => SYS_msync SYS_mincore.
    "allocators' hints": Memory [OneOf(2, ADVICE)] else EINVAL => SYS_madvise.
    "pages that are freed lazily would still count against the memory limit, so they go at once":
        Supervise [OneOf(2, &[MADV_FREE])] else EINVAL => SYS_madvise.
    "a hole in shared memory": SharedMemory [OneOf(2, &[MADV_REMOVE])] else EINVAL => SYS_madvise.
    "swapping would hide pages from the memory limit, and merging would share them with other programs":
        Ignore [OneOf(2, &[MADV_COLD, MADV_PAGEOUT, MADV_MERGEABLE, MADV_UNMERGEABLE])] else EINVAL => SYS_madvise.
    "a guest cannot fork, and one that starts from a snapshot needs all of its memory":
        Ignore [OneOf(2, &[MADV_DONTFORK, MADV_DOFORK])] else EINVAL => SYS_madvise.
    "older kernels lack these too":
        Decline [OneOf(2, &[MADV_COLLAPSE, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE])] else EINVAL => SYS_madvise.
    "locked pages would come out of the host's allowance, and a guest cannot tell the difference": Ignore [] else EPERM =>
        SYS_mlock SYS_mlock2 SYS_munlock SYS_mlockall SYS_munlockall.
    "as on a kernel without NUMA; under mpk a policy would stay with the host's thread": Decline [] else ENOSYS =>
        SYS_get_mempolicy SYS_set_mempolicy SYS_set_mempolicy_home_node SYS_mbind SYS_migrate_pages SYS_move_pages.
    "as on older kernels; under mpk sealed pages could never be taken back": Decline [] else ENOSYS => SYS_mseal.
};
