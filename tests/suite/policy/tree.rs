//! The files that the tests of the path rules work on.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::errno;
use crate::harness::*;
use crate::probes::*;

pub const CWD: usize = libc::AT_FDCWD as usize;

pub fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

/// Issues a call whose first arguments are a directory and `path`.
pub fn at(number: i64, path: &Path, rest: &[usize]) -> Answer {
    let path = c_path(path);
    system_call(number, &[&[CWD, path.as_ptr() as usize], rest].concat())
}

pub fn read(path: PathBuf) -> Result<String, i32> {
    errno(fs::read_to_string(path))
}

pub fn write(path: PathBuf) -> Result<(), i32> {
    errno(fs::write(path, "changed"))
}

/// The directories `readable`, `writable` and `secret`, each with a `file` that holds its name.
pub struct Tree(Scratch);

impl Tree {
    pub fn new() -> Self {
        let scratch = Scratch::new();
        for name in ["readable", "writable", "secret"] {
            fs::create_dir(scratch.join(name)).unwrap();
            fs::write(scratch.join(name).join("file"), name).unwrap();
            fs::set_permissions(scratch.join(name).join("file"), Permissions::from_mode(0o644))
                .unwrap();
        }
        Self(scratch)
    }

    pub fn sandbox(&self, backend: Backend) -> Sandbox {
        Sandbox::named("files")
            .backend(backend)
            .allow_read(granted(&self.join("readable")))
            .allow_write(granted(&self.join("writable")))
    }

    #[track_caller]
    pub fn assert_untouched(&self, name: &str) {
        assert_eq!(fs::read_dir(self.join(name)).unwrap().count(), 1);
        assert_eq!(read(self.join(name).join("file")).unwrap(), name);
        let status = fs::metadata(self.join(name).join("file")).unwrap();
        assert_eq!((status.mode() & 0o7777, status.nlink()), (0o644, 1));
        assert_ne!(status.mtime(), 0);
    }
}

impl Deref for Tree {
    type Target = std::path::Path;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Makes a [`Tree`] and a sandbox for it, with any more settings.
macro_rules! tree {
    ($tree:ident, $sandbox:ident $(.$setting:ident($($argument:expr),*))*) => {
        let $tree = Tree::new();
        let $sandbox = leaked($tree.sandbox(BACKEND)$(.$setting($($argument),*))*);
        lease!(*$sandbox);
    };
}
