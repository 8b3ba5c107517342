//! The calls that name a file, or change what is recorded about one.

use libc::*;

use super::Rule;

pub const RULES: &[Rule] = rules! {
    "files, where the path rules allow": Files [] else EACCES =>
        SYS_openat SYS_newfstatat SYS_faccessat SYS_faccessat2 SYS_readlinkat SYS_mkdirat SYS_unlinkat SYS_renameat
        SYS_renameat2; SYS_open SYS_creat SYS_stat SYS_lstat SYS_access SYS_readlink SYS_mkdir SYS_rmdir SYS_unlink SYS_rename.
    "callers fall back to the calls above": Refuse [] else ENOSYS => SYS_statx SYS_openat2.
    "links, devices, owners and modes, which path rules cannot hold": Refuse [] else EPERM =>
        SYS_linkat SYS_symlinkat SYS_mknodat SYS_fchmod SYS_fchmodat SYS_fchown SYS_fchownat SYS_utimensat SYS_truncate;
        SYS_link SYS_symlink SYS_mknod SYS_chmod SYS_chown SYS_lchown.
    "under mpk the directory and umask are the host's": Refuse [] else EPERM => SYS_chdir SYS_fchdir SYS_umask.
};
