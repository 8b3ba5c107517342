//! The calls on descriptors, apart from those that only sockets have.

use libc::*;

use super::Check::*;
use super::Rule;

const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
const F_GETOWN_EX: i32 = 16;
const F_DUPFD_QUERY: i32 = 1027;
const F_CREATED_QUERY: i32 = 1028;
const F_GET_RW_HINT: i32 = 1035;
const F_SET_RW_HINT: i32 = 1036;
const DN_MULTISHOT: i32 = i32::MIN;
const FIGETBSZ: i32 = 2;
const SIOCATMARK: i32 = 0x8905;
const FS_IOC_FIEMAP: i32 = 0xc020_660b_u32 as i32;
const BLKGETSIZE64: i32 = 0x8008_1272_u32 as i32;
const RNDGETENTCNT: i32 = 0x8004_5200_u32 as i32;

/// The default of `fs.pipe-max-size`.
const LARGEST_PIPE: i32 = 1 << 20;

const NUMBERS_AND_LOCKS: &[i32] =
    &[F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK];
const FILE_CONTROLS: &[i32] = &[
    F_OFD_SETLK,
    F_OFD_SETLKW,
    F_GETOWN,
    F_GETOWN_EX,
    F_GETSIG,
    F_SETSIG,
    F_GETLEASE,
    F_GETPIPE_SZ,
    F_GET_SEALS,
    F_ADD_SEALS,
    F_GET_RW_HINT,
];
const TERMINAL_QUERIES: &[i32] = &[TCGETS as i32, TCGETS2 as i32, TIOCGWINSZ as i32];
const DEVICE_CONTROLS: &[i32] = &[
    FIONBIO as i32,
    FIONREAD as i32,
    FIOCLEX as i32,
    FIONCLEX as i32,
    TCGETS as i32,
    TCGETS2 as i32,
    TIOCGWINSZ as i32,
    TIOCGPGRP as i32,
    TIOCGSID as i32,
    TIOCOUTQ as i32,
    SIOCATMARK,
    FIOQSIZE as i32,
    FIGETBSZ,
    FS_IOC_GETFLAGS as i32,
    BLKSSZGET as i32,
    BLKGETSIZE64,
    RNDGETENTCNT,
];
const EXTENT_CONTROLS: &[i32] = &[FICLONE as i32, FICLONERANGE as i32, FS_IOC_FIEMAP];

pub const RULES: &[Rule] = rules! {
    "the host's stdout and stderr, wherever they point now; the last lines of stderr explain a fault":
        Supervise [Output(0)] else EBADF => SYS_write SYS_writev.
    "C's stdio chooses a buffer size": Supervise [Output(0)] else EBADF => SYS_fstat.
    "and asks whether it writes to a terminal": Supervise [Output(0), OneOf(1, TERMINAL_QUERIES)] else ENOTTY => SYS_ioctl.

    "the guest's own descriptors; the kernel changes a file only through one that was opened for writing":
        Allow [Own(0)] else EBADF =>
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_preadv2 SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_pwritev2
        SYS_lseek SYS_fstat SYS_fstatfs SYS_fsync SYS_fdatasync SYS_sync_file_range SYS_ftruncate
        SYS_fadvise64 SYS_readahead SYS_getdents64 SYS_timerfd_settime SYS_timerfd_gettime SYS_inotify_rm_watch; SYS_getdents.
    "copying from one to another": Allow [Own(0), Own(1)] else EBADF => SYS_sendfile SYS_tee.
    "likewise": Allow [Own(0), Own(2)] else EBADF => SYS_splice SYS_copy_file_range.
    "the host's streams have no position, like a pipe": Decline [Output(0)] else ESPIPE => SYS_lseek.
    "they take only plain writes, to which callers fall back": Decline [Output(0)] else EINVAL => SYS_sendfile.
    "likewise": Decline [Output(2)] else EINVAL => SYS_splice SYS_copy_file_range.
    "a pipe would keep the guest's pages, beyond its memory limit; write does the same": Refuse [] else ENOSYS => SYS_vmsplice.
    "it tells which pages of a file other programs have read": Refuse [] else ENOSYS => SYS_cachestat.
    "they flush other programs' files too, and no timeout can stop them": Refuse [] else EPERM => SYS_sync SYS_syncfs.

    "non-blocking input and output, and questions that change nothing": Allow [Own(0), OneOf(1, DEVICE_CONTROLS)] else ENOTTY => SYS_ioctl.
    "many file systems cannot share or list extents either, so callers copy instead":
        Decline [Own(0), OneOf(1, EXTENT_CONTROLS)] else EOPNOTSUPP => SYS_ioctl.
    "the others may change a file or a terminal through a descriptor that was opened for reading, or send signals":
        Refuse [] else ENOTTY => SYS_ioctl.

    "flags, copies, and the locks that belong to a process or name one": Descriptors [Own(0), OneOf(1, NUMBERS_AND_LOCKS)] else EINVAL => SYS_fcntl.
    "a lock on a whole file": Descriptors [Own(0)] else EBADF => SYS_flock.
    "status flags, but not the one that sends signals": Allow [Own(0), OneOf(1, &[F_SETFL]), NotAll(2, O_ASYNC)] else EINVAL => SYS_fcntl.
    "locks of an open file, seals, which need it open for writing, and questions":
        Allow [Own(0), OneOf(1, FILE_CONTROLS)] else EINVAL => SYS_fcntl.
    "pipes of the sizes that need no privilege": Allow [Own(0), OneOf(1, &[F_SETPIPE_SZ]), Bits(2, -LARGEST_PIPE, 0)] else EPERM => SYS_fcntl.
    "the largest of them": Allow [Own(0), OneOf(1, &[F_SETPIPE_SZ]), OneOf(2, &[LARGEST_PIPE])] else EPERM => SYS_fcntl.
    "no memory limit counts a pipe": Refuse [OneOf(1, &[F_SETPIPE_SZ])] else EPERM => SYS_fcntl.
    "a hint that would stay with the file": Ignore [Own(0), OneOf(1, &[F_SET_RW_HINT])] else EINVAL => SYS_fcntl.
    "ending a directory's notifications, of which there are none":
        Ignore [Own(0), OneOf(1, &[F_NOTIFY]), Bits(2, !DN_MULTISHOT, 0)] else EINVAL => SYS_fcntl.
    "questions that older kernels lack too": Decline [Own(0), OneOf(1, &[F_DUPFD_QUERY, F_CREATED_QUERY])] else EINVAL => SYS_fcntl.
    "owners, leases and notifications make the kernel signal a process, which may be the host": Refuse [] else EINVAL => SYS_fcntl.

    "closing and copying": Descriptors [Own(0)] else EBADF => SYS_close SYS_dup.
    "replacing": Descriptors [Own(0), Own(1)] else EBADF => SYS_dup3; SYS_dup2.
    "callers close one by one instead": Decline [] else ENOSYS => SYS_close_range.

    "event loops": Descriptors [] else EPERM =>
        SYS_pipe2 SYS_eventfd2 SYS_epoll_create1 SYS_inotify_init1 SYS_ppoll SYS_pselect6;
        SYS_pipe SYS_eventfd SYS_epoll_create SYS_inotify_init SYS_poll SYS_select.
    "their timers, but none that wakes the machine":
        Descriptors [OneOf(0, &[CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME])] else EINVAL => SYS_timerfd_create.
    "event loops watch": Descriptors [Own(0), Own(2)] else EBADF => SYS_epoll_ctl.
    "the host's streams cannot be watched, like a regular file": Decline [Own(0), Output(2)] else EPERM => SYS_epoll_ctl.
    "event loops wait": Descriptors [Own(0)] else EBADF => SYS_epoll_pwait SYS_epoll_pwait2; SYS_epoll_wait.
};
