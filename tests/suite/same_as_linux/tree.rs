//! The files that a sequence starts with, and those that it leaves.

use std::ffi::CString;
use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::outcome;
use crate::harness::Scratch;

pub struct Tree(Scratch);

impl Tree {
    pub fn new() -> Self {
        Self(Scratch::new())
    }

    /// The granted folder. No step names it, and so none gets above it.
    pub fn fence(&self) -> PathBuf {
        self.0.canonicalize().unwrap()
    }

    /// The folder that a sequence starts in.
    pub fn home(&self) -> PathBuf {
        self.fence().join("home")
    }

    pub fn plant(&self) {
        let home = self.home();
        fs::create_dir_all(home.join("dir/dir")).unwrap();
        fs::write(home.join("file"), "0123456789".repeat(1000)).unwrap();
        fs::write(home.join("dir/file"), "a short file").unwrap();
        symlink("dir/dir", home.join("link")).unwrap();
        symlink("../file", home.join("dir/link")).unwrap();
    }

    /// Removes everything, and returns a line for each thing that was there.
    pub fn clear(&self) -> Vec<String> {
        let mut lines = Vec::new();
        clear_folder(&self.fence(), &mut lines);
        lines
    }
}

fn clear_folder(folder: &Path, lines: &mut Vec<String>) {
    let mut paths: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        let name = CString::new(path.as_os_str().as_bytes()).unwrap();
        // SAFETY: the name is a C string, and `status` is a whole `stat`.
        let status = outcome::status(|status| unsafe { libc::lstat(name.as_ptr(), status) });
        let mut line = format!("{}: {}", path.display(), outcome::describe(status));
        let kind = path.symlink_metadata().unwrap().file_type();
        if kind.is_symlink() {
            line += &format!(", to {:?}", path.read_link().unwrap());
        } else {
            fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        }
        if kind.is_file() {
            let content = fs::read(&path).unwrap();
            let hash =
                content.iter().fold(0u32, |hash, &byte| hash.wrapping_mul(31) ^ u32::from(byte));
            line += &format!(", content {hash:08x}");
        }
        lines.push(line);
        if kind.is_dir() {
            clear_folder(&path, lines);
            fs::remove_dir(path).unwrap();
        } else {
            fs::remove_file(path).unwrap();
        }
    }
}
