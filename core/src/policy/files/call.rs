//! Reads a call's arguments: which operation, on which paths, with which buffers.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW, EINVAL};

use crate::os::Errno;
use crate::os::paths::{STAT_SIZE, STATFS_SIZE, STATX_SIZE};
use crate::policy::action::PathCall;
use crate::policy::supervise::{GuestThread, Syscall};

/// The longest path, with its zero.
pub(super) const PATH_MAX: usize = libc::PATH_MAX as usize;
/// The most bytes that a call takes or returns: the size of an extended attribute.
pub const LARGEST_ANSWER: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operation {
    Open {
        flags: i32,
        mode: u32,
    },
    Stat,
    Statx {
        flags: i32,
        mask: u32,
    },
    StatFs,
    Access {
        mode: u32,
        is_effective: bool,
    },
    ReadLink,
    MakeDirectory {
        mode: u32,
    },
    MakeNode {
        mode: u32,
    },
    /// The second path is the link's text.
    MakeSymbolicLink,
    MakeHardLink,
    Remove {
        flags: u32,
    },
    Rename {
        flags: u32,
    },
    ChangeMode {
        mode: u32,
    },
    ChangeOwner {
        user: u32,
        group: u32,
    },
    SetTimes(TimeUnit),
    Truncate {
        len: i64,
    },
    /// In these, the second path is the attribute's name.
    GetAttribute,
    SetAttribute {
        flags: u32,
    },
    RemoveAttribute,
    ListAttributes,
    /// The second directory is the inotify instance.
    Watch {
        mask: u32,
    },
    ChangeDirectory,
    CurrentDirectory,
    SetMask {
        mask: u32,
    },
}

/// The finest unit in a pair of times.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeUnit {
    Second,
    Microsecond,
    Nanosecond,
}

/// Bytes in the guest's memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Buffer {
    pub address: usize,
    pub len: usize,
}

/// A call on files, whose paths are still in the guest's memory.
#[derive(Clone, Copy, Debug)]
pub struct FileCall {
    pub(super) syscall: Syscall,
    pub(super) operation: Operation,
    /// What each path is relative to. A call without a path is about the first of these.
    pub(super) directories: [i32; 2],
    pub(super) paths: [Option<usize>; 2],
    /// `AT_SYMLINK_NOFOLLOW` and `AT_EMPTY_PATH`, for the first path.
    pub(super) lookup: i32,
    pub(super) input: Buffer,
    pub(super) output: Buffer,
}

impl FileCall {
    /// Fails for arguments that Linux rejects before it looks at the path.
    #[rustfmt::skip] // a table
    pub fn decode(which: PathCall, syscall: &Syscall) -> Result<Self, Errno> {
        use {Operation as O, PathCall as P};
        const CREATE: i32 = libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
        const CWD: usize = AT_FDCWD as usize;
        const LINK: usize = AT_SYMLINK_NOFOLLOW as usize;
        const STAT_FLAGS: i32 = libc::AT_NO_AUTOMOUNT | libc::AT_STATX_SYNC_TYPE;
        let [a, b, c, d, e, _] = syscall.args;
        let (input, output) = Default::default();
        let bare = |operation| Self {
            syscall: *syscall, operation, directories: [AT_FDCWD; 2], paths: [None; 2], lookup: 0, input, output,
        };
        let at = |directory: usize, path, operation| Self {
            directories: [directory as i32, AT_FDCWD], paths: [Some(path), None], ..bare(operation)
        };
        let path = |operation| at(CWD, a, operation);
        let link = |operation| Self { lookup: AT_SYMLINK_NOFOLLOW, ..path(operation) };
        let descriptor = |operation| match a as i32 {
            ..0 => Err(libc::EBADF),
            number => Ok(Self { directories: [number, AT_FDCWD], ..bare(operation) }),
        };
        // A null path stands for the descriptor.
        let times = |unit| if b == 0 && a as i32 != AT_FDCWD { descriptor(O::SetTimes(unit)) } else { Ok(at(a, b, O::SetTimes(unit))) };
        let owner = |user: usize, group: usize| O::ChangeOwner { user: user as u32, group: group as u32 };
        let access = |mode: usize, flags: usize| match mode as u32 {
            mode @ ..8 => Ok(O::Access { mode, is_effective: flags as i32 & libc::AT_EACCESS != 0 }),
            _ => Err(EINVAL),
        };
        let link_size = |size: usize| if size as i32 > 0 { Ok(size as i32 as usize) } else { Err(EINVAL) };
        let set = O::SetAttribute { flags: e as u32 };
        Ok(match which {
            P::SYS_openat => at(a, b, O::Open { flags: c as i32, mode: d as u32 }),
            P::SYS_open => path(O::Open { flags: b as i32, mode: c as u32 }),
            P::SYS_creat => path(O::Open { flags: CREATE, mode: b as u32 }),
            P::SYS_newfstatat => at(a, b, O::Stat).flags(d, STAT_FLAGS)?.fills(c, STAT_SIZE),
            P::SYS_stat => path(O::Stat).fills(b, STAT_SIZE),
            P::SYS_lstat => link(O::Stat).fills(b, STAT_SIZE),
            P::SYS_statx => at(a, b, O::Statx { flags: c as i32 & STAT_FLAGS, mask: d as u32 }).flags(c, STAT_FLAGS)?.fills(e, STATX_SIZE),
            P::SYS_statfs => path(O::StatFs).fills(b, STATFS_SIZE),
            P::SYS_faccessat2 => at(a, b, access(c, d)?).flags(d, libc::AT_EACCESS)?,
            P::SYS_faccessat => at(a, b, access(c, 0)?),
            P::SYS_access => path(access(b, 0)?),
            P::SYS_readlinkat => at(a, b, O::ReadLink).flags(LINK | AT_EMPTY_PATH as usize, 0)?.fills(c, link_size(d)?),
            P::SYS_readlink => link(O::ReadLink).fills(b, link_size(c)?),
            P::SYS_mkdirat => at(a, b, O::MakeDirectory { mode: c as u32 }),
            P::SYS_mkdir => path(O::MakeDirectory { mode: b as u32 }),
            P::SYS_mknodat => at(a, b, O::MakeNode { mode: c as u32 }),
            P::SYS_mknod => path(O::MakeNode { mode: b as u32 }),
            P::SYS_symlinkat => at(b, c, O::MakeSymbolicLink).and(CWD, a),
            P::SYS_symlink => at(CWD, b, O::MakeSymbolicLink).and(CWD, a),
            P::SYS_linkat if e as i32 & !(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH) != 0 => return Err(EINVAL),
            P::SYS_linkat if e as i32 & AT_SYMLINK_FOLLOW != 0 => at(a, b, O::MakeHardLink).flags(e, AT_SYMLINK_FOLLOW)?.and(c, d),
            P::SYS_linkat => at(a, b, O::MakeHardLink).flags(e | LINK, 0)?.and(c, d),
            P::SYS_link => link(O::MakeHardLink).and(CWD, b),
            P::SYS_unlinkat if c as i32 & !libc::AT_REMOVEDIR != 0 => return Err(EINVAL),
            P::SYS_unlinkat => at(a, b, O::Remove { flags: c as u32 }),
            P::SYS_unlink => path(O::Remove { flags: 0 }),
            P::SYS_rmdir => path(O::Remove { flags: libc::AT_REMOVEDIR as u32 }),
            P::SYS_renameat2 if e as u32 & libc::RENAME_EXCHANGE != 0 && e as u32 != libc::RENAME_EXCHANGE => return Err(EINVAL),
            P::SYS_renameat2 => at(a, b, O::Rename { flags: e as u32 }).and(c, d),
            P::SYS_renameat => at(a, b, O::Rename { flags: 0 }).and(c, d),
            P::SYS_rename => path(O::Rename { flags: 0 }).and(CWD, b),
            P::SYS_fchmodat2 => at(a, b, O::ChangeMode { mode: c as u32 }).flags(d, 0)?,
            P::SYS_fchmodat => at(a, b, O::ChangeMode { mode: c as u32 }),
            P::SYS_chmod => path(O::ChangeMode { mode: b as u32 }),
            P::SYS_fchmod => descriptor(O::ChangeMode { mode: b as u32 })?,
            P::SYS_fchownat => at(a, b, owner(c, d)).flags(e, 0)?,
            P::SYS_chown => path(owner(b, c)),
            P::SYS_lchown => link(owner(b, c)),
            P::SYS_fchown => descriptor(owner(b, c))?,
            P::SYS_utimensat if b == 0 && a as i32 != AT_FDCWD && d as i32 != 0 => return Err(EINVAL),
            P::SYS_utimensat => times(TimeUnit::Nanosecond)?.flags(d, 0)?.takes_times(c, 32),
            P::SYS_futimesat => times(TimeUnit::Microsecond)?.takes_times(c, 32),
            P::SYS_utimes => path(O::SetTimes(TimeUnit::Microsecond)).takes_times(b, 32),
            P::SYS_utime => path(O::SetTimes(TimeUnit::Second)).takes_times(b, 16),
            P::SYS_truncate if (b as i64) < 0 => return Err(EINVAL),
            P::SYS_truncate => path(O::Truncate { len: b as i64 }),
            P::SYS_getxattr => path(O::GetAttribute).and(CWD, b).fills(c, d),
            P::SYS_lgetxattr => link(O::GetAttribute).and(CWD, b).fills(c, d),
            P::SYS_fgetxattr => descriptor(O::GetAttribute)?.and(CWD, b).fills(c, d),
            P::SYS_setxattr => path(set).and(CWD, b).takes(c, d)?,
            P::SYS_lsetxattr => link(set).and(CWD, b).takes(c, d)?,
            P::SYS_fsetxattr => descriptor(set)?.and(CWD, b).takes(c, d)?,
            P::SYS_removexattr => path(O::RemoveAttribute).and(CWD, b),
            P::SYS_lremovexattr => link(O::RemoveAttribute).and(CWD, b),
            P::SYS_fremovexattr => descriptor(O::RemoveAttribute)?.and(CWD, b),
            P::SYS_listxattr => path(O::ListAttributes).fills(b, c),
            P::SYS_llistxattr => link(O::ListAttributes).fills(b, c),
            P::SYS_flistxattr => descriptor(O::ListAttributes)?.fills(b, c),
            P::SYS_inotify_add_watch if (a as i32) < 0 => return Err(libc::EBADF),
            P::SYS_inotify_add_watch => Self {
                directories: [AT_FDCWD, a as i32],
                lookup: if c as u32 & libc::IN_DONT_FOLLOW != 0 { AT_SYMLINK_NOFOLLOW } else { 0 },
                ..at(CWD, b, O::Watch { mask: c as u32 & !libc::IN_DONT_FOLLOW })
            },
            P::SYS_chdir => path(O::ChangeDirectory),
            P::SYS_fchdir => descriptor(O::ChangeDirectory)?,
            P::SYS_getcwd => bare(O::CurrentDirectory).fills(a, b),
            P::SYS_umask => bare(O::SetMask { mask: a as u32 & 0o777 }),
        })
    }

    /// Takes the flags of an `*at` call, which may also have the `others`.
    fn flags(self, flags: usize, others: i32) -> Result<Self, Errno> {
        const LOOKUP: i32 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;
        match flags as i32 {
            flags if flags & !(LOOKUP | others) != 0 => Err(EINVAL),
            flags => Ok(Self { lookup: flags & LOOKUP, ..self }),
        }
    }

    fn and(mut self, directory: usize, path: usize) -> Self {
        (self.directories[1], self.paths[1]) = (directory as i32, Some(path));
        self
    }

    fn fills(self, address: usize, len: usize) -> Self {
        Self { output: Buffer { address, len: len.min(LARGEST_ANSWER) }, ..self }
    }

    fn takes(self, address: usize, len: usize) -> Result<Self, Errno> {
        let input = (len <= LARGEST_ANSWER).then_some(Buffer { address, len });
        Ok(Self { input: input.ok_or(libc::E2BIG)?, ..self })
    }

    /// A null pointer stands for the present.
    fn takes_times(self, address: usize, len: usize) -> Self {
        Self { input: Buffer { address, len: if address == 0 { 0 } else { len } }, ..self }
    }

    /// Whether the descriptor that it opens is to close on exec.
    pub fn closes_on_exec(&self) -> bool {
        matches!(self.operation, Operation::Open { flags, .. } if flags & libc::O_CLOEXEC != 0)
    }

    /// Writes an answer's bytes to the buffer that the guest gave for them.
    pub fn deliver(&self, bytes: &[u8], caller: &impl GuestThread) -> Result<(), Errno> {
        match bytes.len() {
            0 => Ok(()),
            len if len > self.output.len => Err(libc::ERANGE),
            _ => caller.write(self.output.address, bytes),
        }
    }
}
