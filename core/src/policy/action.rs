//! What can happen to a call, and the calls that each handler serves.
//!
//! The table turns a call's name into the variant of that name, and each handler matches its enum
//! exhaustively. So a table that lists a call for a handler that does not know it does not compile.
#![allow(non_camel_case_types, missing_docs)] // a variant is its system call's name

use crate::os::Errno;

/// What happens to a call that passes its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// The kernel carries it out.
    Allow,
    /// Under `mpk` the monitor keeps the table of descriptors. A worker's kernel carries it out.
    Descriptors(DescriptorCall),
    /// Under `mpk` the monitor keeps it inside the guest's range. A worker's kernel carries it out.
    Memory(MemoryCall),
    /// Like `Memory`, but under a memory limit the host makes the file behind it, so as to count it.
    SharedMemory(SharedMemoryCall),
    /// Under `mpk` the thread and the process are the host's, so the monitor stands in for the
    /// kernel. A worker's kernel carries it out.
    Thread(ThreadCall),
    /// Under `mpk` the monitor keeps the guest's signals and timers. A worker's kernel does, but
    /// for the signals that its supervisor needs.
    Signals(SignalCall),
    /// [`supervise`](super::supervise) carries it out, on both backends.
    Supervise(SupervisedCall),
    /// [`files`](super::files) carries it out, on both backends.
    Files(PathCall),
    /// [`sockets`](super::sockets) carries it out, on both backends.
    Sockets(SocketCall),
    /// [`process`](super::process) carries it out, on both backends.
    Process(ProcessCall),
    /// It is a hint, so it returns 0 and does nothing.
    Ignore,
    /// It gets the rule's errno, and the user is not told: Linux may answer the same, and callers
    /// then reach the same result in another way.
    Decline(Errno),
    /// It gets the rule's errno, and the user is told.
    Refuse,
    /// It ends the guest with `Denied`.
    Deny,
}

/// A call that opens, closes, copies or waits on descriptors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DescriptorCall {
    SYS_accept,
    SYS_accept4,
    SYS_close,
    SYS_connect,
    SYS_dup,
    SYS_dup2,
    SYS_dup3,
    SYS_epoll_create,
    SYS_epoll_create1,
    SYS_epoll_ctl,
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_epoll_wait,
    SYS_eventfd,
    SYS_eventfd2,
    SYS_fcntl,
    SYS_flock,
    SYS_getsockopt,
    SYS_inotify_init,
    SYS_inotify_init1,
    SYS_pipe,
    SYS_pipe2,
    SYS_poll,
    SYS_ppoll,
    SYS_pselect6,
    SYS_select,
    SYS_sendmmsg,
    SYS_sendmsg,
    SYS_socket,
    SYS_socketpair,
    SYS_timerfd_create,
}

/// A call on a socket whose address a filter cannot see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketCall {
    SYS_bind,
    SYS_sendmmsg,
    SYS_sendmsg,
}

/// A call that maps memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryCall {
    SYS_brk,
    SYS_fallocate,
    SYS_madvise,
    SYS_mincore,
    SYS_mmap,
    SYS_mprotect,
    SYS_mremap,
    SYS_msync,
    SYS_munmap,
}

/// A call that makes shared memory, or frees some.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharedMemoryCall {
    SYS_madvise,
    SYS_memfd_create,
    SYS_mmap,
}

/// A call that concerns the calling thread or process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadCall {
    SYS_clock_getres,
    SYS_clock_gettime,
    SYS_clock_nanosleep,
    SYS_clone,
    SYS_futex,
    SYS_getpid,
    SYS_getrusage,
    SYS_gettid,
    SYS_nanosleep,
    SYS_restart_syscall,
    SYS_rseq,
    SYS_set_robust_list,
    SYS_set_tid_address,
    SYS_times,
}

/// A call on the guest's limits, ids or names, or on how it is scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessCall {
    SYS_capget,
    SYS_capset,
    SYS_getpgid,
    SYS_getpgrp,
    SYS_getpriority,
    SYS_getrlimit,
    SYS_getsid,
    SYS_ioprio_get,
    SYS_ioprio_set,
    SYS_prctl,
    SYS_prlimit64,
    SYS_sched_getaffinity,
    SYS_sched_getparam,
    SYS_sched_getscheduler,
    SYS_sched_rr_get_interval,
    SYS_sched_setaffinity,
    SYS_sched_setparam,
    SYS_sched_setscheduler,
    SYS_setfsgid,
    SYS_setfsuid,
    SYS_setgid,
    SYS_setpgid,
    SYS_setpriority,
    SYS_setregid,
    SYS_setresgid,
    SYS_setresuid,
    SYS_setreuid,
    SYS_setrlimit,
    SYS_setuid,
}

/// A call on signals or timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalCall {
    SYS_alarm,
    SYS_getitimer,
    SYS_kill,
    SYS_pause,
    SYS_rt_sigaction,
    SYS_rt_sigpending,
    SYS_rt_sigprocmask,
    SYS_rt_sigqueueinfo,
    SYS_rt_sigreturn,
    SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait,
    SYS_rt_tgsigqueueinfo,
    SYS_setitimer,
    SYS_sigaltstack,
    SYS_signalfd,
    SYS_signalfd4,
    SYS_tgkill,
    SYS_timer_create,
    SYS_timer_delete,
    SYS_timer_getoverrun,
    SYS_timer_gettime,
    SYS_timer_settime,
    SYS_tkill,
}

/// A call that ends the guest, frees pages lazily or uses stdout or stderr.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SupervisedCall {
    SYS_exit,
    SYS_exit_group,
    SYS_fstat,
    SYS_ioctl,
    SYS_madvise,
    SYS_write,
    SYS_writev,
}

/// A call that takes a path, or changes what is recorded about a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathCall {
    SYS_access,
    SYS_chdir,
    SYS_chmod,
    SYS_chown,
    SYS_creat,
    SYS_faccessat,
    SYS_faccessat2,
    SYS_fchdir,
    SYS_fchmod,
    SYS_fchmodat,
    SYS_fchmodat2,
    SYS_fchown,
    SYS_fchownat,
    SYS_fgetxattr,
    SYS_flistxattr,
    SYS_fremovexattr,
    SYS_fsetxattr,
    SYS_futimesat,
    SYS_getcwd,
    SYS_getxattr,
    SYS_inotify_add_watch,
    SYS_lchown,
    SYS_lgetxattr,
    SYS_link,
    SYS_linkat,
    SYS_listxattr,
    SYS_llistxattr,
    SYS_lremovexattr,
    SYS_lsetxattr,
    SYS_lstat,
    SYS_mkdir,
    SYS_mkdirat,
    SYS_mknod,
    SYS_mknodat,
    SYS_newfstatat,
    SYS_open,
    SYS_openat,
    SYS_readlink,
    SYS_readlinkat,
    SYS_removexattr,
    SYS_rename,
    SYS_renameat,
    SYS_renameat2,
    SYS_rmdir,
    SYS_setxattr,
    SYS_stat,
    SYS_statfs,
    SYS_statx,
    SYS_symlink,
    SYS_symlinkat,
    SYS_truncate,
    SYS_umask,
    SYS_unlink,
    SYS_unlinkat,
    SYS_utime,
    SYS_utimensat,
    SYS_utimes,
}
