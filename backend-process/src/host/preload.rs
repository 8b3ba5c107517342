//! Names the library that holds sandgate to a fork server's loader.
//!
//! The loader splits its list at spaces and colons, so a part of a path that has any goes by descriptor.
//! It also takes `$ORIGIN` from the name, and a Python wheel's library finds those that it needs there.

use std::fs::File;
use std::io;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandgate_core::os::opening::open_name;
use sandgate_core::os::{image, maps};

/// The number at which the server gets [`Preload::file`].
pub const LIBRARY: RawFd = 4;

pub struct Preload {
    pub name: PathBuf,
    /// What `name` leads through.
    pub file: Option<File>,
}

impl Preload {
    pub fn own_library() -> io::Result<Self> {
        let real = maps::file_mapped_at(image::base()).ok_or(io::ErrorKind::NotFound)?;
        let library = File::open(&real)?;
        let wanted = library.metadata()?;
        let is_library = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino()))
        };
        // The host's `$ORIGIN` is the folder of a link, if it was loaded through one.
        let loaded = image::loaded_as().filter(|path| is_any_processes(path)).filter(is_library);
        let path = loaded.unwrap_or(real);
        let passed = PathBuf::from(format!("/proc/self/fd/{LIBRARY}"));
        Ok(match path.parent().zip(path.file_name()) {
            _ if survives_the_list(&path) => Self { name: path, file: None },
            Some((folder, name)) if survives_the_list(name.as_ref()) => {
                let folder = open_name(folder, 0)?.into();
                Self { name: passed.join(name), file: Some(folder) }
            }
            _ => Self { name: passed, file: Some(library) },
        })
    }
}

/// Whether the server would find the same file there.
fn is_any_processes(path: &Path) -> bool {
    path.is_absolute() && !path.starts_with("/proc") && !path.starts_with("/dev/fd")
}

fn survives_the_list(path: &Path) -> bool {
    !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
}
