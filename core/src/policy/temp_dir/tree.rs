//! Walks and deletes a tree that a guest has shaped. No link is followed.

use std::ffi::CString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Stat};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

/// A walk holds a descriptor for each level.
const DEEPEST: usize = 128;

pub fn open_directory(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    fs::openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// A descriptor that only names the entry, and so needs no right to it.
pub fn pin(parent: impl AsFd, name: impl Arg) -> Result<OwnedFd> {
    fs::openat(parent, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

pub fn link_to(file: BorrowedFd<'_>) -> String {
    format!("/proc/thread-self/fd/{}", file.as_raw_fd())
}

pub fn kind(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

pub fn names(directory: &OwnedFd) -> Result<Vec<CString>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        names.push(entry?.file_name().to_owned());
    }
    names.retain(|name| !matches!(name.to_bytes(), b"." | b".."));
    Ok(names)
}

/// Shows `visit` everything below `directory`, which lies at `depth`.
pub fn walk(directory: &OwnedFd, depth: usize, visit: &mut impl FnMut(&Stat)) -> Result<()> {
    if depth > DEEPEST {
        return Err(Errno::LOOP);
    }
    for name in names(directory)? {
        let visited = fs::statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW).and_then(|status| {
            visit(&status);
            match kind(&status) {
                FileType::Directory => walk(&open_directory(directory, &name)?, depth + 1, visit),
                _ => Ok(()),
            }
        });
        // An entry may have been moved out meanwhile.
        if visited != Err(Errno::NOENT) {
            visited?;
        }
    }
    Ok(())
}

/// Deletes everything in `top`, whatever its modes. Directories are moved up into `top` and not
/// entered, so depth costs neither stack nor descriptors.
pub fn empty(top: &OwnedFd) -> Result<()> {
    let mut pending = names(top)?;
    while let Some(name) = pending.pop() {
        let Some(directory) = unlink_or_open(top, &name)? else { continue };
        for child in names(&directory)? {
            if let Some(inner) = unlink_or_open(&directory, &child)? {
                let unique = CString::new(fs::fstat(inner)?.st_ino.to_string());
                let unique = unique.map_err(|_| Errno::INVAL)?;
                fs::renameat(&directory, &child, top, &unique)?;
                pending.push(unique);
            }
        }
        fs::unlinkat(top, &name, AtFlags::REMOVEDIR)?;
    }
    Ok(())
}

/// Unlinks a file, or makes a directory writable and opens it.
fn unlink_or_open(parent: &OwnedFd, name: &CString) -> Result<Option<OwnedFd>> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => {
            let pinned = pin(parent, name)?;
            fs::chmod(link_to(pinned.as_fd()), Mode::RWXU)?;
            open_directory(pinned, c".").map(Some)
        }
        Ok(()) | Err(Errno::NOENT) => Ok(None),
        Err(errno) => Err(errno),
    }
}
