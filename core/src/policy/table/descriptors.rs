//! The calls on descriptors, sockets among them.

use libc::*;

use super::Check::*;
use super::Rule;
use crate::policy::Switches;

const FILE_CONTROLS: &[i32] = &[
    libc::F_DUPFD,
    libc::F_DUPFD_CLOEXEC,
    libc::F_GETFD,
    libc::F_SETFD,
    libc::F_GETFL,
    libc::F_GETLK,
    libc::F_SETLK,
    libc::F_SETLKW,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
    libc::F_OFD_SETLKW,
];
const TERMINAL_QUERIES: &[i32] =
    &[libc::TCGETS as i32, libc::TCGETS2 as i32, libc::TIOCGWINSZ as i32];

pub const RULES: &[Rule] = rules! {
    "the host's stdout and stderr, wherever they point now; the last lines of stderr explain a fault":
        Supervise [Output(0)] else EBADF => SYS_write SYS_writev.
    "C's stdio chooses a buffer size": Supervise [Output(0)] else EBADF => SYS_fstat.
    "and asks whether it writes to a terminal": Supervise [Output(0), OneOf(1, TERMINAL_QUERIES)] else ENOTTY => SYS_ioctl.
    "the guest's own descriptors": Allow [Own(0)] else EBADF =>
        SYS_read SYS_readv SYS_pread64 SYS_preadv SYS_write SYS_writev SYS_pwrite64 SYS_pwritev SYS_lseek SYS_fstat
        SYS_fstatfs SYS_fsync SYS_fdatasync SYS_ftruncate SYS_fallocate SYS_flock SYS_getdents64.
    "non-blocking input and output":
        Allow [Own(0), OneOf(1, &[libc::FIONBIO as i32, libc::FIONREAD as i32])] else ENOTTY => SYS_ioctl.
    "the same, but nothing that sends signals":
        Allow [Own(0), OneOf(1, &[libc::F_SETFL]), NotAll(2, libc::O_ASYNC)] else EINVAL => SYS_fcntl.
    "flags, copies and file locks": Descriptors [Own(0), OneOf(1, FILE_CONTROLS)] else EINVAL => SYS_fcntl.
    "closing and copying": Descriptors [Own(0)] else EBADF => SYS_close SYS_dup.
    "replacing": Descriptors [Own(0), Own(1)] else EBADF => SYS_dup3; SYS_dup2.
    "event loops": Descriptors [] else EPERM =>
        SYS_pipe2 SYS_eventfd2 SYS_epoll_create1 SYS_ppoll SYS_pselect6; SYS_pipe SYS_poll SYS_select.
    "event loops watch": Descriptors [Own(0), Own(2)] else EBADF => SYS_epoll_ctl.
    "event loops wait": Descriptors [Own(0)] else EBADF => SYS_epoll_pwait; SYS_epoll_wait.

    "TCP and UDP; local sockets could pass descriptors or reach the user's other programs":
        Descriptors [Switch(Switches::NETWORK), OneOf(0, &[libc::AF_INET, libc::AF_INET6]), Bits(1, 0xc, 0), NotAll(1, libc::SOCK_RAW),
            OneOf(2, &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP])]
        else EACCES => SYS_socket.
    "likewise": Refuse [] else EACCES => SYS_socketpair.
    "serving": Descriptors [Switch(Switches::NETWORK), Own(0)] else EACCES => SYS_accept SYS_accept4.
    "the guest's own sockets": Allow [Switch(Switches::NETWORK), Own(0)] else EACCES =>
        SYS_connect SYS_bind SYS_listen SYS_shutdown SYS_sendto SYS_recvfrom SYS_sendmsg SYS_recvmsg SYS_sendmmsg
        SYS_recvmmsg SYS_getsockname SYS_getpeername SYS_setsockopt SYS_getsockopt.

    "callers close one by one instead": Refuse [] else ENOSYS => SYS_close_range.
};
