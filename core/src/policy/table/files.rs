//! The calls that name a file, or change what is recorded about one.

use libc::*;

use super::Check::*;
use super::Rule;

pub const RULES: &[Rule] = rules! {
    "opening and making files, where the path rules allow": Files [] else EACCES =>
        SYS_openat SYS_mkdirat; SYS_open SYS_creat SYS_mkdir.
    "asking about a descriptor": Allow [Own(0), Null(1)] else EACCES => SYS_statx.
    "asking about what it may read, and about the directories on the way there": Files [] else EACCES =>
        SYS_newfstatat SYS_statx SYS_statfs SYS_faccessat SYS_faccessat2 SYS_readlinkat;
        SYS_stat SYS_lstat SYS_access SYS_readlink.
    "removing and renaming, in writable directories": Files [] else EACCES =>
        SYS_unlinkat SYS_renameat SYS_renameat2; SYS_rmdir SYS_unlink SYS_rename.
    "links and FIFOs there, with allow_links; never devices, nor a second name for what is not writable":
        Files [] else EACCES => SYS_linkat SYS_symlinkat SYS_mknodat; SYS_link SYS_symlink SYS_mknod.
    "modes, groups, times and sizes of writable files; a descriptor alone is not enough, and no file becomes set-id":
        Files [] else EACCES => SYS_fchmod SYS_fchmodat SYS_fchmodat2 SYS_fchown SYS_fchownat SYS_utimensat SYS_truncate;
        SYS_chmod SYS_chown SYS_lchown SYS_utime SYS_utimes SYS_futimesat.
    "extended attributes, likewise; it may change only the user's own and ACLs": Files [] else EACCES =>
        SYS_getxattr SYS_lgetxattr SYS_fgetxattr SYS_listxattr SYS_llistxattr SYS_flistxattr SYS_setxattr SYS_lsetxattr
        SYS_fsetxattr SYS_removexattr SYS_lremovexattr SYS_fremovexattr.
    "watching what it may read": Files [] else EACCES => SYS_inotify_add_watch.
    "its own working directory and umask": Files [] else EACCES => SYS_chdir SYS_fchdir SYS_getcwd SYS_umask.
    "as on an older kernel, callers fall back to the calls above": Decline [] else ENOSYS =>
        SYS_openat2 SYS_setxattrat SYS_getxattrat SYS_listxattrat SYS_removexattrat.
    "a handle is of use only to open_by_handle_at, which gets round paths": Refuse [] else EOPNOTSUPP =>
        SYS_name_to_handle_at.
};
