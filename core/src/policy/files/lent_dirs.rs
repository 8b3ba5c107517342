//! The directories that a guest has been lent for one call, and what it has opened in them.
//!
//! Each appears under a name of its own in `/`, as if it were mounted there. So no path of the
//! host's is followed to reach it.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use libc::O_PATH;
use rustix::fs;

use super::client::{Served, Server};
use super::place::{Place, Zone};
use crate::os::descriptor::Descriptor;
use crate::os::opening::{FileId, Rights};
use crate::os::{lock, paths};
use crate::policy::path_rules::{PathAccess, is_within};

const PREFIX: &str = "/.sandgate-dir-";
/// Bounds the trusted side's memory. A guest that opens more is discarded after its call.
const MOST_OPENED: usize = 1 << 18;

/// Where a guest finds the directory with this number.
pub fn lent_dir_path(number: usize) -> String {
    format!("{PREFIX}{number}")
}

/// One directory that is lent.
pub struct LentDir {
    /// A guest is never lent two directories under one number.
    pub number: usize,
    /// The directory itself.
    pub root: Descriptor,
    /// Whether what it holds may be changed.
    pub is_writable: bool,
}

#[derive(Default)]
pub(super) struct LentDirs {
    pub dirs: Vec<Arc<LentDir>>,
    /// The files that have been opened or watched in them, with all the rights that were asked for.
    pub opened: BTreeMap<FileId, Rights>,
    pub has_lost_count: bool,
    /// The working directory from before the guest entered one of them, while it is in there.
    pub way_back: Option<Arc<Descriptor>>,
}

impl LentDir {
    pub(super) fn zone(&self) -> Zone {
        Zone::Lent { number: self.number, is_writable: self.is_writable }
    }

    /// What follows the root in `real`, if that lies in this directory.
    fn rest_of<'a>(&self, real: &'a [u8]) -> Option<&'a [u8]> {
        let top = paths::location(self.root.number()).ok()?.into_os_string().into_vec();
        // The kernel adds a word to the path of a removed one, and that could be another's name.
        let is_inside = is_within(real, &top) && fs::fstat(&self.root).ok()?.st_nlink != 0;
        is_inside.then(|| if top == b"/" && real != b"/" { real } else { &real[top.len()..] })
    }
}

impl Server<'_> {
    fn lent_dirs(&self) -> Vec<Arc<LentDir>> {
        lock(&self.client.state().lent).dirs.clone()
    }

    /// The lent directory in which the guest's `path` lies, and the rest of that path.
    pub fn lent_dir_at<'a>(&self, path: &'a [u8]) -> Option<(Arc<LentDir>, &'a [u8])> {
        if !path.starts_with(PREFIX.as_bytes()) {
            return None;
        }
        self.lent_dirs().into_iter().find_map(|dir| {
            let top = lent_dir_path(dir.number);
            is_within(path, top.as_bytes()).then(|| (dir, &path[top.len()..]))
        })
    }

    /// The top of a lent directory, if that is what `path` names.
    pub fn lent_root(&self, path: &[u8]) -> Served<Option<Place>> {
        let Some((dir, [])) = self.lent_dir_at(path) else { return Ok(None) };
        let file = paths::reopen(dir.root.number(), O_PATH)?;
        Ok(Some(Place { file, path: path.into(), zone: dir.zone() }))
    }

    /// Where the guest sees the file at `real`, if a lent directory gives it more than its grants do.
    pub fn in_lent_dir(&self, real: &[u8]) -> Option<(Vec<u8>, Zone)> {
        let (dirs, policy) = (self.lent_dirs(), self.client.file_policy()?);
        let holders = dirs.iter().filter_map(|dir| Some((dir, dir.rest_of(real)?)));
        let (dir, rest) = holders.min_by_key(|(dir, rest)| (!dir.is_writable, rest.len()))?;
        let most = if dir.is_writable { PathAccess::Write } else { PathAccess::Read };
        let path = [lent_dir_path(dir.number).as_bytes(), rest].concat();
        (!policy.paths.permits(real, most)).then(|| (path, dir.zone()))
    }

    /// Notes that the guest gets `file` with these flags, if it has found that through `place`.
    pub fn note_if_lent(&self, place: &Place, file: &Descriptor, flags: i32) -> Served<()> {
        if !place.zone.is_lent() {
            return Ok(());
        }
        let id = FileId::from(&fs::fstat(file)?);
        let lent = &mut *lock(&self.client.state().lent);
        if lent.opened.len() < MOST_OPENED || lent.opened.contains_key(&id) {
            *lent.opened.entry(id).or_default() |= Rights::of(flags);
        } else {
            lent.has_lost_count = true;
        }
        Ok(())
    }
}
