//! The calls on clocks, threads and the guest as a process.

use libc::*;

use super::Check::*;
use super::Rule;

const NEW_THREAD: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SETTLS;
/// musl passes `CLONE_DETACHED`, which Linux ignores.
const THREAD_OPTIONS: i32 = libc::CLONE_DETACHED
    | libc::CLONE_SYSVSEM
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_CLEARTID;
const FUTEX_COMMAND: i32 = !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
const ON_TWO_PRIVATE_FUTEXES: &[i32] = &[
    libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_REQUEUE,
    libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CMP_REQUEUE,
    libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_WAKE_OP,
];
const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const PROCESS_CONTROLS: &[i32] = &[
    libc::PR_SET_SECCOMP,
    libc::PR_SET_DUMPABLE,
    libc::PR_SET_MM,
    libc::PR_SET_PDEATHSIG,
    libc::PR_SET_PTRACER,
    PR_SET_SYSCALL_USER_DISPATCH,
];
const OWN_CONTROLS: &[i32] = &[
    PR_SET_NAME,
    PR_GET_NAME,
    PR_SET_NO_NEW_PRIVS,
    PR_GET_NO_NEW_PRIVS,
    PR_GET_DUMPABLE,
    PR_GET_KEEPCAPS,
    PR_GET_SECUREBITS,
    PR_GET_SECCOMP,
    PR_GET_PDEATHSIG,
    PR_CAPBSET_READ,
];
const PR_GET_AUXV: i32 = 0x4155_5856;
/// Those that interrupt no other process.
const BARRIERS: &[i32] = &[
    MEMBARRIER_CMD_QUERY,
    MEMBARRIER_CMD_GLOBAL,
    MEMBARRIER_CMD_PRIVATE_EXPEDITED,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED,
    MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE,
    MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE,
];
/// `ARCH_SET_GS` and `ARCH_SET_FS`.
#[cfg(target_arch = "x86_64")]
const SET_SEGMENT_BASE: &[i32] = &[0x1001, 0x1002];

pub const RULES: &[Rule] = rules! {
    "the time of day, and randomness": Allow [] else EPERM => SYS_gettimeofday SYS_getrandom; SYS_time.
    "clocks, among them those of its own processor time": Thread [] else EPERM =>
        SYS_clock_gettime SYS_clock_getres SYS_getrusage SYS_times.
    "facts about the machine and the user, which libraries ask for as they start": Allow [] else EPERM =>
        SYS_uname SYS_sysinfo SYS_getuid SYS_geteuid SYS_getgid SYS_getegid SYS_getresuid SYS_getresgid SYS_getgroups
        SYS_getppid SYS_getcpu SYS_sched_get_priority_max SYS_sched_get_priority_min SYS_sched_yield.
    "waiting": Thread [] else EPERM => SYS_nanosleep SYS_clock_nanosleep.
    "locks sleep": Thread [Bits(1, FUTEX_COMMAND, libc::FUTEX_WAIT_BITSET)] else ENOSYS => SYS_futex.
    "locks wake": Thread [Bits(1, FUTEX_COMMAND, libc::FUTEX_WAKE_BITSET)] else ENOSYS => SYS_futex.
    "older locks do the same":
        Thread [Bits(1, FUTEX_COMMAND & !libc::FUTEX_WAKE, libc::FUTEX_WAIT)] else ENOSYS => SYS_futex.
    "they may move and wake its own waiters; a shared futex may have the host's, and priority inheritance names any thread":
        Thread [OneOf(1, ON_TWO_PRIVATE_FUTEXES)] else ENOSYS => SYS_futex.
    "newer forms of the same; callers fall back to futex": Decline [] else ENOSYS =>
        SYS_futex_waitv SYS_futex_wait SYS_futex_wake SYS_futex_requeue.
    "it names any thread, and only debuggers ask": Refuse [] else EPERM => SYS_get_robust_list.

    "threads, but no processes": Thread [Bits(0, !THREAD_OPTIONS, NEW_THREAD)] else EPERM => SYS_clone.
    "its flags are out of a filter's sight; glibc falls back to clone": Decline [] else ENOSYS => SYS_clone3.
    "glibc sets these up for each thread": Thread [] else EPERM =>
        SYS_set_tid_address SYS_set_robust_list SYS_rseq SYS_restart_syscall.
    "who the guest is": Thread [] else EPERM => SYS_getpid SYS_gettid.
    "the end of a thread or of the guest": Supervise [] else EPERM => SYS_exit SYS_exit_group.

    "no new processes; a library that runs a helper can cope without": Refuse [] else EPERM => ; SYS_fork SYS_vfork.
    "so it has no children": Decline [] else ECHILD => SYS_wait4 SYS_waitid.

    "it may lower its own limits": Process [] else EPERM => SYS_prlimit64 SYS_getrlimit SYS_setrlimit.
    "hints for the scheduler, which read back and have no other effect": Process [] else EPERM =>
        SYS_getpriority SYS_setpriority SYS_ioprio_get SYS_ioprio_set SYS_sched_getaffinity SYS_sched_setaffinity
        SYS_sched_getscheduler SYS_sched_setscheduler SYS_sched_getparam SYS_sched_setparam SYS_sched_rr_get_interval.
    "callers fall back to those": Decline [] else ENOSYS => SYS_sched_getattr SYS_sched_setattr.
    "it leads a session and a group of its own": Process [] else EPERM => SYS_getpgid SYS_getsid SYS_setpgid; SYS_getpgrp.
    "and a leader cannot start another": Decline [] else EPERM => SYS_setsid.
    "it has no capabilities, and may set its ids to what they are": Process [] else EPERM =>
        SYS_setuid SYS_setgid SYS_setreuid SYS_setregid SYS_setresuid SYS_setresgid SYS_setfsuid SYS_setfsgid
        SYS_capget SYS_capset.
    "this takes a capability even if it changes nothing": Refuse [] else EPERM => SYS_setgroups.
    "collectors and JITs order the memory accesses of their own threads": Allow [OneOf(0, BARRIERS)] else EINVAL => SYS_membarrier.
    "libraries probe for these and fall back": Decline [] else ENOSYS => SYS_pidfd_open.

    "it is not dumped by itself anyway": Ignore [OneOf(0, &[PR_SET_DUMPABLE]), Null(1)] else EINVAL => SYS_prctl.
    "it would switch the supervision off": Deny [OneOf(0, PROCESS_CONTROLS)] else EINVAL => SYS_prctl.
    "the names of its threads, and the facts of its confinement": Process [OneOf(0, OWN_CONTROLS)] else EINVAL => SYS_prctl.
    "hints on timers and memory": Ignore [OneOf(0, &[PR_SET_TIMERSLACK, PR_SET_THP_DISABLE, PR_SET_VMA])] else EINVAL => SYS_prctl.
    "under mpk the kernel's auxiliary vector is the host's": Decline [OneOf(0, &[PR_GET_AUXV])] else EINVAL => SYS_prctl.
    "the gate finds the host through these registers": Deny [OneOf(0, SET_SEGMENT_BASE)] else EINVAL => ; SYS_arch_prctl.
};

/// These come first. They are not safe under `mpk`, which a program with musl does not have.
pub const MUSL_RULES: &[Rule] = if cfg!(target_env = "musl") {
    rules! {
        "musl asks about its own thread before it makes a robust mutex": Allow [OneOf(0, &[0])] else EPERM => SYS_get_robust_list.
    }
} else {
    &[]
};
