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
const THREAD_OPTIONS: i32 =
    libc::CLONE_SYSVSEM | libc::CLONE_PARENT_SETTID | libc::CLONE_CHILD_CLEARTID;
const FUTEX_COMMAND: i32 = !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const PROCESS_CONTROLS: &[i32] = &[
    libc::PR_SET_SECCOMP,
    libc::PR_SET_DUMPABLE,
    libc::PR_SET_MM,
    libc::PR_SET_PDEATHSIG,
    libc::PR_SET_PTRACER,
    PR_SET_SYSCALL_USER_DISPATCH,
];
/// `ARCH_SET_GS` and `ARCH_SET_FS`.
#[cfg(target_arch = "x86_64")]
const SET_SEGMENT_BASE: &[i32] = &[0x1001, 0x1002];

pub const RULES: &[Rule] = rules! {
    "clocks and randomness": Allow [] else EPERM =>
        SYS_clock_gettime SYS_clock_getres SYS_gettimeofday SYS_getrandom SYS_getrusage SYS_times; SYS_time.
    "facts about the machine and the user, which libraries ask for as they start": Allow [] else EPERM =>
        SYS_uname SYS_sysinfo SYS_getuid SYS_geteuid SYS_getgid SYS_getegid SYS_getresuid SYS_getresgid SYS_getgroups
        SYS_getppid SYS_getcpu SYS_sched_get_priority_max SYS_sched_get_priority_min SYS_sched_yield.
    "limits may be read, not set": Allow [OneOf(0, &[0]), Null(2)] else EPERM => SYS_prlimit64.
    "waiting": Thread [] else EPERM => SYS_nanosleep SYS_clock_nanosleep.
    "locks sleep": Thread [Bits(1, FUTEX_COMMAND, libc::FUTEX_WAIT_BITSET)] else ENOSYS => SYS_futex.
    "locks wake": Thread [Bits(1, FUTEX_COMMAND, libc::FUTEX_WAKE_BITSET)] else ENOSYS => SYS_futex.
    "older locks do the same; requeueing and priority inheritance could reach the host's threads":
        Thread [Bits(1, FUTEX_COMMAND & !libc::FUTEX_WAKE, libc::FUTEX_WAIT)] else ENOSYS => SYS_futex.

    "threads, but no processes": Thread [Bits(0, !THREAD_OPTIONS, NEW_THREAD)] else EPERM => SYS_clone.
    "its flags are out of a filter's sight; glibc falls back to clone": Decline [] else ENOSYS => SYS_clone3.
    "glibc sets these up for each thread": Thread [] else EPERM =>
        SYS_set_tid_address SYS_set_robust_list SYS_rseq SYS_restart_syscall.
    "who and where the guest is": Thread [] else EPERM => SYS_getpid SYS_gettid SYS_getcwd SYS_sched_getaffinity.
    "the end of a thread or of the guest": Supervise [] else EPERM => SYS_exit SYS_exit_group.

    "no new processes; a library that runs a helper can cope without": Refuse [] else EPERM =>
        SYS_wait4 SYS_waitid; SYS_fork SYS_vfork.
    "under mpk limits, scheduling and credentials are the host's": Refuse [] else EPERM =>
        SYS_setpriority SYS_sched_setaffinity
        SYS_sched_setscheduler SYS_mlock SYS_munlock SYS_mlockall SYS_setsid SYS_setpgid SYS_setuid SYS_setgid SYS_setreuid
        SYS_setregid SYS_setresuid SYS_setresgid SYS_setfsuid SYS_setfsgid SYS_setgroups SYS_capset; SYS_setrlimit.
    "libraries probe for these and fall back": Decline [] else ENOSYS =>
        SYS_pkey_alloc SYS_io_uring_setup SYS_membarrier SYS_pidfd_open.
    "shared memory": Refuse [] else ENOSYS => SYS_memfd_create SYS_shmget.

    "it would switch the supervision off": Deny [OneOf(0, PROCESS_CONTROLS)] else EINVAL => SYS_prctl.
    "thread names are accepted and dropped": Supervise [OneOf(0, &[libc::PR_SET_NAME])] else EINVAL => SYS_prctl.
    "the gate finds the host through these registers": Deny [OneOf(0, SET_SEGMENT_BASE)] else EINVAL => ; SYS_arch_prctl.
};
