//! Opens and describes files for the layers that also build where there is no backend.

use std::fs::Metadata;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::opening::{is_in_proc, open_name};
use super::stdio::ReservedStdio;

fn name_only(path: &Path, flags: i32) -> io::Result<OwnedFd> {
    let _reserved = ReservedStdio::reserve()?;
    open_name(path, flags)
}

/// A descriptor that can be neither read nor written.
pub fn placeholder() -> io::Result<OwnedFd> {
    name_only(Path::new("/"), 0)
}

/// A descriptor that only names a directory, which a guest may be lent.
pub fn open_to_lend(path: &Path) -> io::Result<OwnedFd> {
    let root = name_only(path, libc::O_DIRECTORY)?;
    // There a directory can be another process's, whatever the guest's path for it says.
    if is_in_proc(&root)? {
        let text = "a directory of /proc cannot be lent";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, text));
    }
    Ok(root)
}

/// Where the directory is now that this process has open at `number`.
pub fn path_of_directory(number: i32) -> io::Result<PathBuf> {
    let link = PathBuf::from(format!("/proc/self/fd/{number}"));
    Ok(link.read_link().unwrap_or(link))
}

/// Whether every user may read it.
pub fn is_public(status: &Metadata) -> bool {
    status.mode() & libc::S_IROTH != 0
}

/// Writes to stderr without taking std's lock.
pub fn write_to_stderr(bytes: &[u8]) {
    let _ = rustix::io::write(io::stderr(), bytes);
}
