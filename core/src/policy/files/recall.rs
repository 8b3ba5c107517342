//! Finds out whether a guest still holds anything that it was lent for a call.
//!
//! It asks only the kernel, through `/proc`. A file that the guest could open by its grants is not
//! a leftover, since taking it back would take nothing away.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{FileType, makedev, stat};

use super::Leftover;
use super::state::FileState;
use crate::os::lock;
use crate::os::maps::MapsEntry;
use crate::os::opening::{FileId, Opening, Rights};
use crate::policy::{PathAccess, Policy};

/// The files that a guest must no longer hold.
pub struct Recall<'a> {
    policy: &'a Policy,
    state: &'a FileState,
    /// Those that were lent as descriptors.
    files: &'a [Opening],
    /// The same, and those that it has opened in lent directories.
    lent: BTreeMap<FileId, Rights>,
}

impl<'a> Recall<'a> {
    /// No request of the guest's may be in progress, and its directories must have been taken back.
    pub fn new(policy: &'a Policy, state: &'a FileState, files: &'a [Opening]) -> io::Result<Self> {
        let dirs = lock(&state.lent);
        if dirs.has_lost_count {
            return Err(io::Error::other("it has opened too many files to keep track of"));
        }
        let mut lent = dirs.opened.clone();
        files.iter().for_each(|file| *lent.entry(file.id).or_default() |= file.rights);
        Ok(Self { policy, state, files, lent })
    }

    /// Whether there is nothing to look for.
    pub fn is_empty(&self) -> bool {
        self.lent.is_empty()
    }

    /// Looks at descriptor `number` of the process whose directory in `/proc` is `process`.
    pub fn check_descriptor(&self, process: &str, number: usize) -> io::Result<Option<Leftover>> {
        let link = format!("{process}/fd/{number}");
        let status = stat(&link)?;
        let (id, kind) = (FileId::from(&status), FileType::from_raw_mode(status.st_mode));
        // `epoll` and its like have no kind, or pass for a file without a name.
        let is_plain = matches!(kind, FileType::Directory | FileType::Fifo | FileType::Socket)
            || kind == FileType::CharacterDevice;
        if is_plain && !self.lent.contains_key(&id) {
            return Ok(None);
        }
        let path = fs::read_link(link)?;
        if path.is_absolute() && !self.lent.contains_key(&id) {
            return Ok(None);
        }
        let facts = fs::read_to_string(format!("{process}/fdinfo/{number}"))?;
        let flags = number_after("flags:", &facts, 8)? as i32;
        if self.is_leftover(id, Rights::of(flags), &path, status.st_nlink == 0) {
            return Ok(Some(Leftover::Descriptor));
        }
        for line in facts.lines() {
            let is_inotify = line.starts_with("inotify ");
            if is_inotify || line.starts_with("tfd:") {
                let (inode, device) =
                    (number_after(" ino:", line, 16)?, number_after(" sdev:", line, 16)?);
                let device = makedev((device >> 20) as u32, device as u32 & 0xf_ffff);
                if self.lent.contains_key(&FileId { inode, device })
                    || is_inotify && self.with_inode(inode).next().is_some()
                {
                    return Ok(Some(Leftover::Watch));
                }
            }
        }
        Ok(None)
    }

    /// Looks at all of a guest's mappings.
    pub fn check_mappings(&self, mappings: &[MapsEntry]) -> Option<Leftover> {
        let mut seen = HashSet::new();
        let mut distinct = mappings
            .iter()
            .filter(|it| it.inode != 0 && seen.insert((it.inode, it.device, it.is_shared)));
        distinct.any(|mapping| self.is_mapped_leftover(mapping)).then_some(Leftover::Mapping)
    }

    fn is_mapped_leftover(&self, mapping: &MapsEntry) -> bool {
        let MapsEntry { inode, device, ref path, is_deleted, .. } = *mapping;
        // A shared mapping can be made writable later.
        let rights = if mapping.is_shared { Rights::all() } else { Rights::READ };
        let is_leftover = |id| {
            self.is_leftover(id, rights, path, is_deleted) && (mapping.is_shared || !is_program(id))
        };
        // On btrfs and overlayfs, the list names another device than `stat` does.
        let named = (!is_deleted).then(|| stat(path).ok()).flatten().as_ref().map(FileId::from);
        // The path may lead to another file: the list shows a line break and `\012` alike.
        let is_in_doubt = named.is_none_or(|id| id.inode != inode) && !is_in_memory(path);
        is_leftover(FileId { inode, device })
            || named.is_some_and(is_leftover)
            || is_in_doubt && self.with_inode(inode).any(is_leftover)
    }

    fn with_inode(&self, inode: u64) -> impl Iterator<Item = FileId> {
        let on = |device| FileId { inode, device };
        self.lent.range(on(0)..=on(u64::MAX)).map(|(id, _)| *id)
    }

    fn is_leftover(&self, id: FileId, held: Rights, path: &Path, is_deleted: bool) -> bool {
        let Some(lent) = self.lent.get(&id) else { return false };
        let need = match held & *lent {
            common if common.contains(Rights::WRITE) => PathAccess::Write,
            Rights::READ => PathAccess::Read,
            _ if held.is_empty() => PathAccess::Look,
            // It is the other end of a pipe, say.
            _ => return false,
        };
        // Otherwise a new file of the guest's own may have the inode of one that it has removed.
        let is_out_of_reach = is_deleted && self.files.iter().any(|file| file.id == id);
        let is_granted = || {
            self.state.is_in_temp_dir(path)
                || path.is_absolute()
                    && self.policy.paths.permits(path.as_os_str().as_bytes(), need)
        };
        is_out_of_reach || !is_granted()
    }
}

/// Every guest has the program mapped from its start.
fn is_program(id: FileId) -> bool {
    stat("/proc/self/exe").is_ok_and(|status| FileId::from(&status) == id)
}

fn is_in_memory(path: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(b"/memfd:") || path == Path::new("/dev/zero")
}

/// The number that follows `name` in a text from `/proc`.
pub fn number_after(name: &str, text: &str, radix: u32) -> io::Result<u64> {
    let digits = text.split_once(name).and_then(|(_, rest)| rest.split_whitespace().next());
    let number = digits.and_then(|digits| u64::from_str_radix(digits, radix).ok());
    number.ok_or_else(|| io::Error::other(format!("/proc shows no {}", name.trim())))
}
