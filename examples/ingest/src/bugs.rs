//! Stands in for bugs in a parser. Only the tests turn this on.

use std::path::{Path, PathBuf};
use std::{fs, io, ptr};

/// `crash.pdf` makes C read through a wild pointer. `snoop.pdf` holds a path to read instead.
pub fn set_off(path: &Path) -> io::Result<PathBuf> {
    if path.ends_with("crash.pdf") {
        // SAFETY: it is not safe, on purpose.
        unsafe { libc::puts(ptr::dangling()) };
    }
    Ok(if path.ends_with("snoop.pdf") { fs::read_to_string(path)?.into() } else { path.into() })
}
