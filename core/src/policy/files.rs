//! Serves the system calls that take a path.
//!
//! The path is copied out of the guest first. The kernel then resolves it to a descriptor, and the
//! rules judge where that descriptor really is, so `..` and links cannot leave a rule. The call is
//! carried out on that descriptor, or on the real path with links forbidden.

use std::ffi::{CStr, OsStr};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libc::{
    AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, O_CLOEXEC, O_CREAT, O_DIRECTORY, O_NOFOLLOW, O_PATH,
};

use super::PathAccess;
use super::action::PathCall;
use super::supervise::{GuestThread, Syscall, SyscallError, SyscallResult};
use crate::fault::Termination;
use crate::os::Errno;
use crate::os::descriptor::Descriptor;
use crate::os::paths::{self, CWD};

/// The longest path that a guest may use. A worker holds a few of these on a thread's stack.
const PATH_LIMIT: usize = 1024;
/// The bits of a mode that a guest may set. The others are set-uid, set-gid and sticky.
pub const PERMISSIONS: i32 = 0o777;
/// The flags that a guest's rename may have. `RENAME_WHITEOUT` would make a device.
pub const RENAME_FLAGS: i32 = (libc::RENAME_NOREPLACE | libc::RENAME_EXCHANGE) as i32;

/// A path with a zero behind it.
#[derive(Clone)]
pub struct PathBuffer {
    bytes: [u8; PATH_LIMIT],
    len: usize,
}

impl PathBuffer {
    fn new(path: &[u8]) -> Result<Self, Errno> {
        let mut buffer = Self { bytes: [0; PATH_LIMIT], len: 0 };
        buffer.push(path)?;
        Ok(buffer)
    }

    /// Copies a path out of a guest, in pieces that never cross a page.
    pub fn from_guest(caller: &impl GuestThread, address: usize) -> Result<Self, Errno> {
        const PIECE: usize = 256;
        let mut path = Self::new(b"")?;
        loop {
            let at = address.wrapping_add(path.len);
            let mut piece = [0; PIECE];
            let piece = &mut piece[..PIECE - at % PIECE];
            caller.read(at, piece)?;
            let end = piece.iter().position(|byte| *byte == 0);
            path.push(&piece[..end.unwrap_or(piece.len())])?;
            if end.is_some() {
                return Ok(path);
            }
        }
    }

    /// Where a descriptor really is.
    pub fn of(descriptor: usize) -> Result<Self, Errno> {
        let mut link = [0; 48];
        write!(&mut link[..47], "/proc/thread-self/fd/{descriptor}").map_err(|_| libc::EBADF)?;
        Self::of_link(CWD, CStr::from_bytes_until_nul(&link).map_err(|_| libc::EBADF)?)
    }

    fn of_link(directory: usize, name: &CStr) -> Result<Self, Errno> {
        let mut path = Self::new(b"")?;
        path.len = paths::read_link(directory, name, &mut path.bytes)?;
        if path.len == PATH_LIMIT { Err(libc::ENAMETOOLONG) } else { Ok(path) }
    }

    fn push(&mut self, more: &[u8]) -> Result<(), Errno> {
        let room =
            self.bytes[self.len..PATH_LIMIT - 1].get_mut(..more.len()).ok_or(libc::ENAMETOOLONG)?;
        room.copy_from_slice(more);
        self.len += more.len();
        Ok(())
    }

    /// The path.
    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(self.as_bytes()))
    }

    fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.bytes).unwrap_or_default()
    }

    fn open<C: GuestThread>(
        &self,
        directory: usize,
        flags: i32,
        mode: usize,
        resolve: u64,
    ) -> Result<Descriptor, Errno> {
        let flags = flags | O_CLOEXEC;
        if !C::HAS_LANDLOCK {
            return paths::open_resolving(directory, self.as_c_str(), flags, mode, resolve);
        }
        let last_link = if resolve == libc::RESOLVE_NO_SYMLINKS { O_NOFOLLOW } else { 0 };
        paths::open(directory, self.as_c_str(), flags | last_link, mode)
    }
}

/// Whether a file lies in a process's directory of a proc file system, wherever that is mounted.
fn is_of_a_process(file: &Descriptor, real: &PathBuffer) -> bool {
    let is_number = |name: &[u8]| !name.is_empty() && name.iter().all(u8::is_ascii_digit);
    real.as_bytes().split(|byte| *byte == b'/').any(is_number)
        && !paths::file_system_of(file).is_ok_and(|kind| kind != libc::PROC_SUPER_MAGIC)
}

/// A path as a guest gave it.
struct Target<'a, C> {
    caller: &'a C,
    number: i64,
    directory: usize,
    path: PathBuffer,
}

impl<'a, C: GuestThread> Target<'a, C> {
    fn new(call: &Syscall, caller: &'a C, directory: usize, path: usize) -> Result<Self, Errno> {
        let path = PathBuffer::from_guest(caller, path)?;
        let directory = match directory as i32 {
            _ if path.as_path().is_absolute() => CWD,
            number => match caller.output_stream(number) {
                Some(stream) if path.len == 0 => stream,
                _ => caller.descriptor(number)?,
            },
        };
        Ok(Self { caller, number: call.number, directory, path })
    }

    fn refuse(&self, real: &PathBuffer) -> SyscallError {
        let refused = super::refusal::RefusedCall::new(self.number, libc::EACCES, None);
        self.caller.refused(super::refusal::RefusedCall { path: real.as_bytes(), ..refused });
        libc::EACCES.into()
    }

    /// Resolves `path` and checks that the guest may use what is there.
    fn resolve(
        &self,
        path: &PathBuffer,
        flags: i32,
        need: PathAccess,
    ) -> Result<(Descriptor, PathBuffer), SyscallError> {
        // The links under `/proc/*/fd` would lead to the host's descriptors.
        let found =
            path.open::<C>(self.directory, O_PATH | flags, 0, libc::RESOLVE_NO_MAGICLINKS)?;
        let real = PathBuffer::of(found.number())?;
        let of_a_process = is_of_a_process(&found, &real);
        if of_a_process && real.as_bytes().ends_with(b"/mem") && need != PathAccess::Look {
            return Err(SyscallError::Terminate(Termination::Denied(self.number)));
        }
        let permitted = match self.caller.policy() {
            Some(policy) => !of_a_process && policy.permits(real.as_path(), need),
            None => need != PathAccess::Write,
        };
        if permitted { Ok((found, real)) } else { Err(self.refuse(&real)) }
    }

    /// The directory that holds the path's last name, if the guest may change it, and that name.
    fn parent(&self) -> Result<(Descriptor, PathBuffer), SyscallError> {
        let path = self.path.as_bytes();
        let end = path.iter().rposition(|byte| *byte != b'/').ok_or(libc::ENOENT)?;
        let start = path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
        if matches!(&path[start..=end], b"." | b"..") {
            return Err(libc::EINVAL.into());
        }
        let directory = PathBuffer::new(if start == 0 { b"." } else { &path[..start] })?;
        Ok((
            self.resolve(&directory, O_DIRECTORY, PathAccess::Write)?.0,
            PathBuffer::new(&path[start..])?,
        ))
    }

    fn open(&self, flags: i32, mode: usize) -> SyscallResult {
        // `openat2` refuses the bits that `open` ignores. `O_ASYNC` would send signals.
        const KNOWN: i32 = libc::O_ACCMODE
            | O_CREAT
            | libc::O_EXCL
            | libc::O_TRUNC
            | libc::O_APPEND
            | libc::O_NONBLOCK
            | libc::O_SYNC
            | libc::O_DIRECT
            | O_DIRECTORY
            | O_NOFOLLOW
            | libc::O_NOATIME
            | libc::O_TMPFILE;
        let close_on_exec = flags & libc::O_CLOEXEC != 0;
        let flags = if flags & O_PATH != 0 {
            flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW)
        } else {
            flags & KNOWN | libc::O_NOCTTY
        };
        // Mode 3 asks for neither reading nor writing, so Landlock would let it open any file.
        if flags & libc::O_ACCMODE == libc::O_ACCMODE {
            return Err(self.refuse(&self.path));
        }
        let creates = flags & O_CREAT != 0 || flags & libc::O_TMPFILE == libc::O_TMPFILE;
        let mode = if creates { mode & PERMISSIONS as usize } else { 0 };
        let need = if creates || flags & (libc::O_ACCMODE | libc::O_TRUNC) != 0 {
            PathAccess::Write
        } else {
            PathAccess::Read
        };
        let opened = match self.resolve(&self.path, flags & O_NOFOLLOW, need) {
            Ok((_, real)) => real.open::<C>(CWD, flags, mode, libc::RESOLVE_NO_SYMLINKS)?,
            Err(SyscallError::Errno(libc::ENOENT)) if flags & O_CREAT != 0 => {
                let (parent, name) = self.parent()?;
                name.open::<C>(parent.number(), flags, mode, libc::RESOLVE_NO_SYMLINKS)?
            }
            Err(error) => return Err(error),
        };
        Ok(self.caller.adopt(opened, close_on_exec)?)
    }

    fn stat(&self, buffer: usize, flags: i32) -> SyscallResult {
        let fstat = |descriptor: usize| {
            self.caller.forward(&Syscall {
                number: libc::SYS_fstat,
                args: [descriptor, buffer, 0, 0, 0, 0],
            })
        };
        if self.path.len == 0 && flags & AT_EMPTY_PATH != 0 {
            return Ok(fstat(self.directory)?);
        }
        let (found, _) = self.resolve(
            &self.path,
            if flags & AT_SYMLINK_NOFOLLOW != 0 { O_NOFOLLOW } else { 0 },
            PathAccess::Look,
        )?;
        Ok(fstat(found.number())?)
    }

    fn access(&self, mode: usize) -> SyscallResult {
        let need = match mode as i32 {
            mode if mode & libc::W_OK != 0 => PathAccess::Write,
            mode if mode & libc::R_OK != 0 => PathAccess::Read,
            _ => PathAccess::Look,
        };
        let (_, real) = self.resolve(&self.path, 0, need)?;
        paths::access(real.as_c_str(), mode)?;
        Ok(0)
    }

    fn read_link(&self, buffer: usize, size: usize) -> SyscallResult {
        let (link, _) = self.resolve(&self.path, O_NOFOLLOW, PathAccess::Look)?;
        // With an empty name the kernel says `ENOENT` for a file that is not a link.
        let target = PathBuffer::of_link(link.number(), c"");
        let target =
            target.map_err(|errno| if errno == libc::ENOENT { libc::EINVAL } else { errno })?;
        let bytes = &target.as_bytes()[..target.len.min(size)];
        self.caller.write(buffer, bytes)?;
        Ok(bytes.len())
    }

    fn make_directory(&self, mode: usize) -> SyscallResult {
        // `create_dir_all` counts on `EEXIST` for the directories above its own.
        if self.resolve(&self.path, 0, PathAccess::Look).is_ok() {
            return Err(libc::EEXIST.into());
        }
        let (parent, name) = self.parent()?;
        paths::make_directory(&parent, name.as_c_str(), mode & PERMISSIONS as usize)?;
        Ok(0)
    }

    fn remove(&self, flags: usize) -> SyscallResult {
        let (parent, name) = self.parent()?;
        paths::remove(&parent, name.as_c_str(), flags)?;
        Ok(0)
    }

    fn rename(&self, to: &Self, flags: usize) -> SyscallResult {
        let ((old_parent, old), (new_parent, new)) = (self.parent()?, to.parent()?);
        let flags = flags & RENAME_FLAGS as usize;
        paths::rename((&old_parent, old.as_c_str()), (&new_parent, new.as_c_str()), flags)?;
        Ok(0)
    }
}

/// What a call does with its first path, and the arguments that follow that.
enum Operation {
    Open { flags: i32, mode: usize },
    Stat { buffer: usize, flags: i32 },
    Access { mode: usize },
    ReadLink { buffer: usize, size: u32 },
    MakeDirectory { mode: usize },
    Remove { flags: usize },
    Rename { directory: usize, path: usize, flags: usize },
}

/// Carries out `call`.
#[inline(never)] // keeps its buffers out of the frame that every supervised call pays for
pub fn carry_out(which: PathCall, call: &Syscall, caller: &impl GuestThread) -> SyscallResult {
    use PathCall as P;
    const CREATE: i32 = O_CREAT | libc::O_WRONLY | libc::O_TRUNC;
    let [a, b, c, d, e, _] = call.args;
    let (directory, path, operation) = match which {
        P::SYS_openat => (a, b, Operation::Open { flags: c as i32, mode: d }),
        P::SYS_open => (CWD, a, Operation::Open { flags: b as i32, mode: c }),
        P::SYS_creat => (CWD, a, Operation::Open { flags: CREATE, mode: b }),
        P::SYS_newfstatat => (a, b, Operation::Stat { buffer: c, flags: d as i32 }),
        P::SYS_stat => (CWD, a, Operation::Stat { buffer: b, flags: 0 }),
        P::SYS_lstat => (CWD, a, Operation::Stat { buffer: b, flags: AT_SYMLINK_NOFOLLOW }),
        P::SYS_faccessat | P::SYS_faccessat2 => (a, b, Operation::Access { mode: c }),
        P::SYS_access => (CWD, a, Operation::Access { mode: b }),
        P::SYS_readlinkat => (a, b, Operation::ReadLink { buffer: c, size: d as u32 }),
        P::SYS_readlink => (CWD, a, Operation::ReadLink { buffer: b, size: c as u32 }),
        P::SYS_mkdirat => (a, b, Operation::MakeDirectory { mode: c }),
        P::SYS_mkdir => (CWD, a, Operation::MakeDirectory { mode: b }),
        P::SYS_unlinkat => (a, b, Operation::Remove { flags: c }),
        P::SYS_unlink => (CWD, a, Operation::Remove { flags: 0 }),
        P::SYS_rmdir => (CWD, a, Operation::Remove { flags: libc::AT_REMOVEDIR as usize }),
        P::SYS_renameat2 => (a, b, Operation::Rename { directory: c, path: d, flags: e }),
        P::SYS_renameat => (a, b, Operation::Rename { directory: c, path: d, flags: 0 }),
        P::SYS_rename => (CWD, a, Operation::Rename { directory: CWD, path: b, flags: 0 }),
    };
    let target = Target::new(call, caller, directory, path)?;
    match operation {
        Operation::Open { flags, mode } => target.open(flags, mode),
        Operation::Stat { buffer, flags } => target.stat(buffer, flags),
        Operation::Access { mode } => target.access(mode),
        Operation::ReadLink { buffer, size } => target.read_link(buffer, size as usize),
        Operation::MakeDirectory { mode } => target.make_directory(mode),
        Operation::Remove { flags } => target.remove(flags),
        Operation::Rename { directory, path, flags } => {
            target.rename(&Target::new(call, caller, directory, path)?, flags)
        }
    }
}
