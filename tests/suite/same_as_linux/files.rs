//! Calls that take a path, and their forms for a descriptor.

use std::ffi::{CStr, CString};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fmt, fs, mem};

use fastrand::Rng;
use libc::*;
use serde::{Deserialize, Serialize};

use super::choices::{Named, Names, descriptor, offset, pick};
use super::descriptors::status_flags;
use super::outcome::{Failure, Outcome, bytes, check, number, status};

const NAMES: &[&str] = &["dir", "dir", "file", "link", "new", "new"];
const ACCESS: Names = named![O_RDONLY O_WRONLY O_RDWR O_RDWR];
const OPEN_FLAGS: Names = named![
    O_CREAT O_CREAT O_CREAT O_CREAT O_EXCL O_TRUNC O_APPEND O_DIRECTORY O_NOFOLLOW O_CLOEXEC O_NONBLOCK
    O_PATH O_TMPFILE O_NOATIME O_DSYNC
];
const LOOKUP: Names = named![AT_SYMLINK_NOFOLLOW AT_EMPTY_PATH];
const ATTRIBUTE: &CStr = c"user.colour";

/// A path, and the descriptor that it starts from. `~` stands for the absolute path of the home.
#[derive(Clone, Serialize, Deserialize)]
pub struct At(c_int, String);

impl fmt::Debug for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self(AT_FDCWD, path) => write!(f, "{path:?}"),
            Self(folder, path) => write!(f, "{path:?} at {folder}"),
        }
    }
}

impl At {
    fn any(rng: &mut Rng) -> Self {
        let At(_, path) = Self::plain(rng);
        match rng.u8(..20) {
            0 => Self(descriptor(rng), String::new()),
            1..5 => Self(descriptor(rng), path),
            _ => Self(AT_FDCWD, path),
        }
    }

    fn plain(rng: &mut Rng) -> Self {
        let mut path = pick(rng, &["", "", "", "", "~/", "./"]).to_owned();
        for _ in 0..pick(rng, &[0, 0, 0, 1, 1, 2]) {
            path +=
                pick(rng, &["dir/", "dir/", "dir//", "link/", "link/../", "../", "new/", "file/"]);
        }
        path += pick(rng, NAMES);
        if rng.u8(..5) == 0 {
            path += pick(rng, &["/", "/", "/.", "/.."]);
        }
        Self(AT_FDCWD, path)
    }
}

/// Permission bits.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mode(mode_t);

impl fmt::Debug for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0{:o}", self.0)
    }
}

/// Seconds and nanoseconds, for the last access and the last change.
type Times = [(i64, i64); 2];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Call {
    Open(At, Named, Mode),
    Stat(At, Named),
    Access(At, Named, Named),
    Mkdir(At, Mode),
    Mkfifo(At, Mode),
    Unlink(At, Named),
    Rename(At, At, Named),
    Link(At, At, Named),
    Symlink(String, At),
    Readlink(At, usize),
    Chmod(At, Mode, Named),
    Fchmod(c_int, Mode),
    ChownToSelf(At, Named),
    Utimens(At, Times, Named),
    Futimens(c_int, Times),
    Truncate(At, i64),
    Setxattr(At, Named),
    Getxattr(At, usize),
    List(At),
    Chdir(At),
    Fchdir(c_int),
    Getcwd(usize),
    Umask(Mode),
    Close(c_int),
}

impl Call {
    /// Opens one of the things that the tree starts with.
    pub fn open_existing(rng: &mut Rng) -> Self {
        let path = pick(rng, &["~/file", "~/file", "~/dir/file", "~/dir"]);
        let flags =
            Named::one_of(rng, if path == "~/dir" { named![O_RDONLY O_PATH] } else { ACCESS });
        let flags = flags.with_some_of(rng, named![O_APPEND O_CLOEXEC O_NONBLOCK]);
        Self::Open(At(AT_FDCWD, path.to_owned()), flags, Mode(0))
    }

    pub fn any(rng: &mut Rng) -> Self {
        let (at, plain, fd) = (At::any(rng), At::plain(rng), descriptor(rng));
        let mode = Mode(pick(rng, &[0o777, 0o777, 0o755, 0o750, 0o700, 0o666, 0o500, 0o300, 0]));
        let lookup = Named::some_of(rng, LOOKUP);
        let nanoseconds = [0, 5, 999_999_999, UTIME_NOW, UTIME_OMIT, UTIME_OMIT, -1];
        let times = [(); 2].map(|()| (rng.i64(0..1000), pick(rng, &nanoseconds)));
        match rng.u8(..36) {
            0..6 => Self::Open(at, Named::one_of(rng, ACCESS).with_some_of(rng, OPEN_FLAGS), mode),
            6..9 => Self::Stat(at, lookup),
            9 => Self::Access(at, Named::some_of(rng, named![R_OK W_OK X_OK]), lookup),
            10..12 => Self::Mkdir(at, mode),
            12 => Self::Mkfifo(at, mode),
            13..15 => Self::Unlink(at, Named::some_of(rng, named![AT_REMOVEDIR])),
            15..18 => {
                let flags = Named::some_of(rng, named![RENAME_NOREPLACE RENAME_EXCHANGE]);
                Self::Rename(at, At::any(rng), flags)
            }
            18..20 => Self::Link(at, At::any(rng), Named::some_of(rng, named![AT_SYMLINK_FOLLOW])),
            20..22 => {
                // `Place::path` relies on a target having `..` only at its start.
                let start = pick(rng, &["", "", "../", "~/", "dir/"]);
                Self::Symlink([start, pick(rng, NAMES), pick(rng, &["", "", "", "/"])].concat(), at)
            }
            22 => Self::Readlink(at, pick(rng, &[0, 3, 500, 500])),
            23 => Self::Chmod(at, mode, Named::some_of(rng, named![AT_SYMLINK_NOFOLLOW])),
            24 => Self::Fchmod(fd, mode),
            25 => Self::ChownToSelf(at, lookup),
            26 => Self::Utimens(at, times, lookup),
            27 => Self::Futimens(fd, times),
            28 => Self::Truncate(plain, offset(rng)),
            29 if rng.bool() => Self::Getxattr(plain, pick(rng, &[0, 2, 50])),
            29 => Self::Setxattr(plain, Named::some_of(rng, named![XATTR_CREATE XATTR_REPLACE])),
            30 => Self::List(plain),
            31 => Self::Chdir(if rng.bool() { plain } else { At(AT_FDCWD, "~/.".to_owned()) }),
            32 => Self::Fchdir(fd),
            33 => Self::Getcwd(pick(rng, &[4, 1000, 1000, 1000])),
            34 => Self::Umask(Mode(pick(rng, &[0, 0o22, 0o27, 0o77, 0o277]))),
            _ => Self::Close(fd),
        }
    }

    pub fn make(&self, place: &Place) -> Outcome {
        let path = |at| place.path(at);
        let timespecs = |times: &Times| times.map(|(tv_sec, tv_nsec)| timespec { tv_sec, tv_nsec });
        // SAFETY: each path is a C string that lives to the end of its statement, and each buffer has
        // the size that is passed with it. The descriptors belong to the sequence.
        unsafe {
            match self {
                Self::Open(at, flags, mode) => {
                    let path = path(at)?;
                    let is_fifo =
                        look_up(at.0, &path).is_some_and(|it| it.st_mode & S_IFMT == S_IFIFO);
                    let flags = flags.value | if is_fifo { O_NONBLOCK } else { 0 };
                    let fd = check(openat(at.0, path.as_ptr(), flags, mode.0))?;
                    let (flags, on_exec) = (status_flags(fd)?, fcntl(fd, F_GETFD));
                    Ok(format!(
                        "{fd}, flags {flags:o} and {on_exec}, {}",
                        status(|it| fstat(fd, it))?
                    ))
                }
                Self::Stat(at, flags) => {
                    let path = path(at)?;
                    status(|status| fstatat(at.0, path.as_ptr(), status, flags.value))
                }
                Self::Access(at, wanted, flags) => {
                    number(faccessat(at.0, path(at)?.as_ptr(), wanted.value, flags.value))
                }
                Self::Mkdir(at, mode) => number(mkdirat(at.0, path(at)?.as_ptr(), mode.0)),
                Self::Mkfifo(at, mode) => number(mkfifoat(at.0, path(at)?.as_ptr(), mode.0)),
                Self::Unlink(at, flags) => number(unlinkat(at.0, path(at)?.as_ptr(), flags.value)),
                Self::Rename(from, to, flags) => {
                    let (old, new) = (path(from)?, path(to)?);
                    // musl has no function for it.
                    number(syscall(
                        SYS_renameat2,
                        from.0,
                        old.as_ptr(),
                        to.0,
                        new.as_ptr(),
                        flags.value as c_uint,
                    ) as c_int)
                }
                Self::Link(from, to, flags) => {
                    let (old, new) = (path(from)?, path(to)?);
                    number(linkat(from.0, old.as_ptr(), to.0, new.as_ptr(), flags.value))
                }
                Self::Symlink(target, at) => {
                    number(symlinkat(place.expand(target).as_ptr(), at.0, path(at)?.as_ptr()))
                }
                Self::Readlink(at, size) => {
                    let path = path(at)?;
                    bytes(*size, |buffer| readlinkat(at.0, path.as_ptr(), buffer.cast(), *size))
                }
                Self::Chmod(at, mode, flags) => {
                    number(fchmodat(at.0, path(at)?.as_ptr(), mode.0, flags.value))
                }
                Self::Fchmod(fd, mode) => number(fchmod(*fd, mode.0)),
                Self::ChownToSelf(at, flags) => {
                    number(fchownat(at.0, path(at)?.as_ptr(), getuid(), getgid(), flags.value))
                }
                Self::Utimens(at, times, flags) => number(utimensat(
                    at.0,
                    path(at)?.as_ptr(),
                    timespecs(times).as_ptr(),
                    flags.value,
                )),
                Self::Futimens(fd, times) => number(futimens(*fd, timespecs(times).as_ptr())),
                Self::Truncate(at, len) => number(truncate(path(at)?.as_ptr(), *len)),
                Self::Setxattr(at, flags) => {
                    let value = c"green".as_ptr().cast();
                    number(setxattr(path(at)?.as_ptr(), ATTRIBUTE.as_ptr(), value, 5, flags.value))
                }
                Self::Getxattr(at, size) => {
                    let path = path(at)?;
                    bytes(*size, |buffer| {
                        getxattr(path.as_ptr(), ATTRIBUTE.as_ptr(), buffer, *size)
                    })
                }
                Self::List(at) => list(&path(at)?),
                Self::Chdir(at) => number(chdir(path(at)?.as_ptr())),
                Self::Fchdir(fd) => number(fchdir(*fd)),
                Self::Getcwd(size) => bytes(*size, |buffer| match getcwd(buffer.cast(), *size) {
                    path if path.is_null() => -1,
                    path => strlen(path) as isize,
                }),
                Self::Umask(mask) => Ok(format!("{:?}", Mode(umask(mask.0)))),
                Self::Close(fd) => number(close(*fd)),
            }
        }
    }
}

fn list(path: &CStr) -> Outcome {
    let entries = fs::read_dir(path.to_str().unwrap()).map_err(Failure::Error)?;
    let names = entries.map(|entry| entry.map(|entry| entry.file_name()));
    let mut names = names.collect::<Result<Vec<_>, _>>().map_err(Failure::Error)?;
    names.sort();
    Ok(format!("{names:?}"))
}

fn look_up(folder: c_int, path: &CStr) -> Option<stat> {
    // SAFETY: a `stat` holds only numbers, and the path is a C string.
    unsafe {
        let mut status = mem::zeroed();
        (fstatat(folder, path.as_ptr(), &mut status, 0) == 0).then_some(status)
    }
}

/// Where a sequence runs.
pub struct Place {
    home: String,
    /// The inode of the home's parent.
    fence: ino_t,
}

impl Place {
    /// Makes the home the working directory.
    pub fn enter(home: &Path) -> Self {
        env::set_current_dir(home).unwrap();
        // SAFETY: it takes a number.
        unsafe { umask(0o22) };
        let fence = home.parent().unwrap().metadata().unwrap().ino();
        Self { home: home.to_str().unwrap().to_owned(), fence }
    }

    fn expand(&self, path: &str) -> CString {
        CString::new(path.replace('~', &self.home)).unwrap()
    }

    /// Refuses a path if any start of it leads to the fence, as nothing else holds the plain process.
    /// A link can still lead to a name in the fence, but only `open` makes anything through one.
    fn path(&self, At(folder, path): &At) -> Result<CString, Failure> {
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        let mut passed = ends.filter_map(|end| look_up(*folder, &self.expand(&path[..end])));
        if passed.any(|status| status.st_ino == self.fence) {
            return Err(Failure::NotMade("leaves the home"));
        }
        Ok(self.expand(path))
    }
}
