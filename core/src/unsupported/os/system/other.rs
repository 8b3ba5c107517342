//! A system that is neither Unix nor Windows, such as WebAssembly's. Not even `none` runs there.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

type Handler = extern "C" fn();

pub const NULL_DEVICE: &str = "";

fn unsupported<T>() -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "that needs Unix or Windows"))
}

pub fn at_exit(_: Handler) {}

pub fn at_fork(_: Option<Handler>, _: Option<Handler>, _: Handler) -> io::Result<()> {
    Ok(())
}

pub fn is_privileged_start() -> bool {
    false
}

pub fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    start()
}

pub fn reserve(_: usize) -> io::Result<*mut u8> {
    unsupported()
}

// Nothing is ever reserved or numbered, so these four need no promise.
pub unsafe fn commit(_: *mut u8, _: usize) -> io::Result<()> {
    unsupported()
}

pub unsafe fn discard(_: *mut u8, _: usize) {}

pub unsafe fn release(_: *mut u8, _: usize) {}

pub unsafe fn file_with(_: i32) -> io::Result<File> {
    unsupported()
}

pub fn number_of(_: &File) -> i32 {
    -1
}

pub fn identify(_: i32) -> Option<[u64; 2]> {
    None
}

pub fn open_directory(_: &Path) -> io::Result<File> {
    unsupported()
}

pub fn last_known_path(_: i32) -> io::Result<PathBuf> {
    unsupported()
}
