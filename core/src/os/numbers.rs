//! The number of every system call: those of the `libc` crate, and those that it lacks.
//! The same for the constants on which the C libraries disagree.
#![allow(non_upper_case_globals, missing_docs)] // a constant is its system call's name

pub use libc::*;

macro_rules! numbers {
    ($($call:ident = $number:literal,)*) => { $(pub const $call: i64 = $number;)* };
}

macro_rules! resources {
    ($($name:ident)*) => { $(pub const $name: u32 = libc::$name as _;)* };
}

// musl's are signed.
resources! {
    RLIMIT_AS RLIMIT_CORE RLIMIT_CPU RLIMIT_DATA RLIMIT_FSIZE RLIMIT_NOFILE RLIMIT_NPROC
    RLIMIT_SIGPENDING RLIMIT_STACK
}

/// musl's includes `O_PATH`.
pub const O_ACCMODE: i32 = O_WRONLY | O_RDWR;

// From 424 on, all architectures agree.
numbers! {
    SYS_cachestat = 451,
    SYS_fchmodat2 = 452,
    SYS_map_shadow_stack = 453,
    SYS_futex_wake = 454,
    SYS_futex_wait = 455,
    SYS_futex_requeue = 456,
    SYS_statmount = 457,
    SYS_listmount = 458,
    SYS_lsm_get_self_attr = 459,
    SYS_lsm_set_self_attr = 460,
    SYS_lsm_list_modules = 461,
    SYS_mseal = 462,
    SYS_setxattrat = 463,
    SYS_getxattrat = 464,
    SYS_listxattrat = 465,
    SYS_removexattrat = 466,
    SYS_open_tree_attr = 467,
    SYS_file_getattr = 468,
    SYS_file_setattr = 469,
    SYS_listns = 470,
    SYS_rseq_slice_yield = 471,
}

#[cfg(target_arch = "x86_64")]
numbers! {
    SYS_create_module = 174,
    SYS_get_kernel_syms = 177,
    SYS_query_module = 178,
    SYS_io_pgetevents = 333,
    SYS_uretprobe = 335,
    SYS_uprobe = 336,
}

#[cfg(target_arch = "aarch64")]
numbers! {
    SYS_renameat = 38,
    SYS_sync_file_range = 84,
    SYS_getrlimit = 163,
    SYS_setrlimit = 164,
    SYS_io_pgetevents = 292,
    SYS_kexec_file_load = 294,
}
