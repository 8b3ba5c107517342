//! Opens and describes files.

use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::fd::{AsRawFd, OwnedFd};
use super::system;

pub fn placeholder() -> io::Result<OwnedFd> {
    File::open(system::NULL_DEVICE).map(OwnedFd::from)
}

pub fn open_to_lend(path: &Path) -> io::Result<OwnedFd> {
    system::open_directory(path).map(OwnedFd::from)
}

pub fn path_of_directory(number: i32) -> io::Result<PathBuf> {
    let path = system::last_known_path(number)?;
    // Another directory may have taken its place.
    let there = system::open_directory(&path)?;
    match system::identify(number) {
        Some(id) if system::identify(there.as_raw_fd()) == Some(id) => Ok(path),
        _ => Err(io::Error::other(format!("it is no longer at {}", path.display()))),
    }
}

pub fn is_public(_: &Metadata) -> bool {
    false
}

pub fn write_to_stderr(bytes: &[u8]) {
    let _ = io::stderr().write_all(bytes);
}
