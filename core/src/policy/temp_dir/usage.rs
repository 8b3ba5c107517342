//! Measures a directory that the kernel does not bound, with its files that have lost their names.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{self, FileType, Mode, OFlags, Stat};

use super::{TempDir, tree};
use crate::os::mapping::page_size;
use crate::os::{Errno, lease, lock};
use crate::policy::MAX_DESCRIPTORS;

pub struct Usage {
    root: OwnedFd,
    most_bytes: u64,
    most_files: usize,
    /// Held while measuring and while renaming, so that nothing can dodge a walk.
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// The files at the last measurement, and those that may have been made since.
    files: usize,
    /// Files that have no name and may be in use, by inode.
    nameless: HashMap<u64, OwnedFd>,
    /// Whether such a file could not be kept track of.
    is_incomplete: bool,
}

impl Usage {
    pub fn new(root: OwnedFd, bytes: usize) -> Self {
        // Whole pages, as in a tmpfs.
        let most_bytes = (bytes as u64).clamp(1, 1 << 60).next_multiple_of(page_size() as u64);
        Self { root, most_bytes, most_files: TempDir::most_files(bytes), ledger: Mutex::default() }
    }

    /// Whether it is too large, or the guest has made it impossible to tell.
    pub fn is_overrun(&self) -> bool {
        let mut ledger = lock(&self.ledger);
        let admitted = ledger.files;
        let measured = self.measure(&mut ledger);
        // The last that was admitted may not exist yet, so only `check_room` lowers the count.
        ledger.files = ledger.files.max(admitted);
        match measured {
            // Whole trees can be moved in, past `check_room`.
            Ok(bytes) => {
                bytes > self.most_bytes
                    || ledger.files > 2 * self.most_files
                    || ledger.is_incomplete
            }
            Err(_) => true,
        }
    }

    pub fn check_room(&self) -> Result<(), Errno> {
        let mut ledger = lock(&self.ledger);
        if ledger.files >= self.most_files {
            // Some may have gone since. If that cannot be told, the count stays.
            let _ = self.measure(&mut ledger);
        }
        if ledger.files >= self.most_files {
            return Err(libc::ENOSPC);
        }
        ledger.files += 1;
        Ok(())
    }

    pub fn opened(&self, file: BorrowedFd<'_>) {
        if fs::fstat(file).is_ok_and(|status| status.st_nlink != 0) {
            return;
        }
        // Not a copy of the descriptor, which would keep the file in use.
        let pinned = fs::open(tree::link_to(file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let mut ledger = lock(&self.ledger);
        match pinned {
            Ok(pinned) => ledger.keep_if_nameless(pinned),
            Err(_) => ledger.is_incomplete = true,
        }
    }

    pub fn removing<T>(
        &self,
        parent: BorrowedFd<'_>,
        name: &CStr,
        remove: impl FnOnce() -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let mut ledger = lock(&self.ledger);
        let pinned = match tree::pin(parent, name) {
            Ok(pinned) => pinned,
            Err(rustix::io::Errno::NOENT) => return remove(),
            Err(errno) => return Err(errno.raw_os_error()),
        };
        remove().inspect(|_| ledger.keep_if_nameless(pinned))
    }

    /// Returns the bytes in use, and corrects the count of files.
    fn measure(&self, ledger: &mut Ledger) -> rustix::io::Result<u64> {
        let (mut bytes, mut files, mut seen) = (0u64, 0, HashSet::new());
        let mut count = |status: &Stat| {
            files += 1;
            if tree::kind(status) == FileType::RegularFile && seen.insert(status.st_ino) {
                bytes = bytes.saturating_add(status.st_blocks as u64 * 512);
            }
        };
        tree::walk(&self.root, 0, &mut count)?;
        // After the walk, so that a file which made room for one seen there does not count too.
        ledger.forget_unused();
        for file in ledger.nameless.values() {
            count(&fs::fstat(file)?);
        }
        ledger.files = files;
        Ok(bytes)
    }
}

impl Ledger {
    fn keep_if_nameless(&mut self, file: OwnedFd) {
        let Ok(status) = fs::fstat(&file) else { return self.is_incomplete = true };
        if status.st_nlink != 0
            || tree::kind(&status) != FileType::RegularFile
            || free_if_unused(&file, &status)
        {
            return;
        }
        if self.nameless.len() >= MAX_DESCRIPTORS {
            self.forget_unused();
        }
        // Mappings let a guest keep more files than it has descriptors, and each costs one here.
        if self.nameless.len() >= MAX_DESCRIPTORS {
            self.is_incomplete = true;
        } else {
            self.nameless.insert(status.st_ino, file);
        }
    }

    fn forget_unused(&mut self) {
        self.nameless.retain(|_, file| {
            !fs::fstat(&file)
                .is_ok_and(|status| status.st_nlink != 0 || free_if_unused(file, &status))
        });
    }
}

/// Empties a nameless file that nobody has open. An `O_PATH` descriptor could still hold its blocks.
fn free_if_unused(file: &OwnedFd, status: &Stat) -> bool {
    let (link, mode) = (tree::link_to(file.as_fd()), Mode::from_raw_mode(status.st_mode));
    let open = || File::options().write(true).open(&link);
    let opened = if mode.contains(Mode::WUSR) {
        open()
    } else {
        let _ = fs::chmod(&link, mode | Mode::WUSR);
        let opened = open();
        let _ = fs::chmod(&link, mode);
        opened
    };
    opened.is_ok_and(|file| lease::take_if_sole_user(&file) && file.set_len(0).is_ok())
}
