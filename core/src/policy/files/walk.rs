//! Follows a path as Linux would, but through the guest's views, `/tmp`, lent directories and
//! working directory.
//!
//! The kernel never follows a link for it. So a place's path is where its descriptor really was when
//! it was opened. Guests can move it afterwards, but only from one writable place to another.

use std::ffi::{CStr, CString};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, ENOENT, ENOTDIR, O_NOFOLLOW, O_PATH};
use rustix::fs::FileType;

use super::call::PATH_MAX;
use super::client::{Served, Server};
use super::place::{Node, Place, TEMP, Zone, join, names, pushed};
use super::request::Request;
use super::views::PROC;
use crate::os::paths::{self, CWD};
use crate::policy::path_rules::{MOST_LINKS, is_within};
use crate::policy::refusal::RefusedCall;
use crate::policy::temp_dir::TempDir;

/// Whether a link that a path ends in is followed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Follow {
    Always,
    /// Only if a slash comes after it.
    WithSlash,
    Never,
}

/// A name in a directory.
pub(super) struct Entry {
    pub parent: Place,
    /// With the slash that came after it, for the kernel to see.
    pub name: CString,
    pub path: Vec<u8>,
    /// What is there.
    pub node: Option<Node>,
}

impl Entry {
    pub fn has_slash(&self) -> bool {
        self.name.as_bytes().ends_with(b"/")
    }

    pub fn existing(self) -> Served<Node> {
        let has_slash = self.has_slash();
        match self.node.ok_or(ENOENT)? {
            node if has_slash && node.kind() != FileType::Directory => Err(ENOTDIR.into()),
            node => Ok(node),
        }
    }
}

fn c_string(bytes: &[u8]) -> Served<CString> {
    Ok(CString::new(bytes).map_err(|_| libc::EINVAL)?)
}

/// Splits off the last name, with the slashes after it. The root's last name is a dot.
fn split_last(path: &[u8]) -> (&[u8], &[u8]) {
    let Some(end) = path.iter().rposition(|byte| *byte != b'/') else { return (path, b".") };
    path.split_at(path[..end].iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1))
}

impl Server<'_> {
    /// The file that a request is about.
    pub fn subject(&self, request: &Request<'_>) -> Served<Node> {
        let (call, path) = (&request.call, request.paths[0]);
        if call.paths[0].is_none() || path.is_empty() && call.lookup & AT_EMPTY_PATH != 0 {
            return self.start(call.directories[0]);
        }
        let follow =
            if call.lookup & AT_SYMLINK_NOFOLLOW == 0 { Follow::Always } else { Follow::WithSlash };
        self.walk(call.directories[0], path, follow)?.existing()
    }

    pub fn walk(&self, directory: i32, path: &CStr, follow: Follow) -> Served<Entry> {
        let mut path = path.to_bytes().to_vec();
        let mut from = match path.first().ok_or(ENOENT)? {
            b'/' => None,
            _ => Some(as_directory(self.start(directory)?)?),
        };
        'path: for _ in 0..=MOST_LINKS {
            let (folders, last) = split_last(&path);
            let (mut here, folders) = match self.leap(from.as_ref(), folders) {
                Some(parent) => (parent, &[][..]),
                None => (from.map_or_else(Place::root, Ok)?, folders),
            };
            let mut passed = 0;
            for name in folders.split(|byte| *byte == b'/') {
                passed += name.len() + 1;
                if name.is_empty() {
                    continue;
                }
                let node = self.child(&here, name, true)?.ok_or(ENOENT)?;
                if node.kind() == FileType::Symlink {
                    path = pushed(self.target_of(&node)?, &path[passed..]);
                    from = (!path.starts_with(b"/")).then_some(here);
                    continue 'path;
                }
                here = as_directory(node)?;
            }
            let name = names(last).next().unwrap_or(last);
            let slashes = &last[name.len()..];
            let follows =
                follow == Follow::Always || follow == Follow::WithSlash && !slashes.is_empty();
            let real_temp = self.real_temp_for(&here, name)?;
            match self.child(&here, name, follows)? {
                Some(node)
                    if follows && node.kind() == FileType::Symlink && node.held.is_none() =>
                {
                    self.check_planted(real_temp.as_ref().unwrap_or(&here), &node)?;
                    path = [&self.target_of(&node)?, slashes].concat();
                    from = (!path.starts_with(b"/")).then_some(here);
                }
                node => {
                    let (path, parent) = (join(&here.path, name), real_temp.unwrap_or(here));
                    return Ok(Entry { parent, name: c_string(last)?, path, node });
                }
            }
        }
        Err(libc::ELOOP.into())
    }

    fn start(&self, directory: i32) -> Served<Node> {
        if directory == AT_FDCWD { self.working_directory() } else { self.held(directory) }
    }

    /// Goes through all of `folders` with one call, if there is nothing special on the way.
    fn leap(&self, from: Option<&Place>, folders: &[u8]) -> Option<Place> {
        if folders.is_empty() || folders.len() >= PATH_MAX {
            return None;
        }
        let mut path = from.map_or(&b"/"[..], |from| &from.path).to_vec();
        for name in names(folders) {
            if matches!(name, b"." | b"..") || TempDir::is_private_name(name) {
                return None;
            }
            path = pushed(path, name);
        }
        let is_special = is_within(&path, PROC) || self.temp().is_some() && is_within(&path, TEMP);
        if is_special || !self.may_call(libc::SYS_openat2) {
            return None;
        }
        let lent = self.lent_dir_at(&path).filter(|_| from.is_none());
        let (start, folders, zone) = match (from, &lent) {
            (Some(from), _) => (from.file.number(), folders.to_vec(), from.zone.clone()),
            (None, Some((dir, rest))) => (dir.root.number(), [b".", *rest].concat(), dir.zone()),
            (None, None) => (CWD, folders.to_vec(), Zone::Real),
        };
        let file = paths::open_directory_without_links(start, &c_string(&folders).ok()?).ok()?;
        Some(Place { file, path, zone })
    }

    fn child(&self, here: &Place, name: &[u8], follows: bool) -> Served<Option<Node>> {
        // Links can make one path lead through 80,000 directories.
        if self.client.is_stopped() {
            return Err(libc::EINTR.into());
        }
        let path = match name {
            b"." => here.path.clone(),
            b".." => return self.parent(here).map(Some),
            // Another guest's `/tmp` may lie in a folder that this one was granted.
            _ if TempDir::is_private_name(name) => return Err(ENOENT.into()),
            _ => join(&here.path, name),
        };
        if let Some(view) = self.view(&path, follows)? {
            return Ok(Some(view));
        }
        if let Some(temp) = self.temp().filter(|_| path == TEMP) {
            return Self::temp_root(temp)?.examine().map(Some);
        }
        if let Some(root) = self.lent_root(&path)? {
            return root.examine().map(Some);
        }
        let real_temp = self.real_temp_for(here, name)?;
        let holder = real_temp.as_ref().unwrap_or(here);
        match paths::open(holder.file.number(), &c_string(name)?, O_PATH | O_NOFOLLOW, 0) {
            Err(ENOENT) => Ok(None),
            file => Place { file: file?, path, zone: holder.zone.clone() }.examine().map(Some),
        }
    }

    fn parent(&self, here: &Place) -> Served<Node> {
        match here.zone {
            Zone::Temp if here.path == TEMP => Place::root()?.examine(),
            Zone::Lent { .. } if names(&here.path).count() == 1 => Place::root()?.examine(),
            Zone::ViewDirectory => {
                let above = c_string(split_last(&here.path).0)?;
                self.walk(AT_FDCWD, &above, Follow::Never)?.existing()
            }
            // Cutting the path short would be wrong for a directory that has just been moved.
            _ => self.locate(paths::open(here.file.number(), c"..", O_PATH, 0)?),
        }
    }

    fn target_of(&self, link: &Node) -> Served<Vec<u8>> {
        // The links of a process lead to its open files, and say which those are.
        if link.place.is_of_a_process() && self.client.file_policy().is_some() {
            let refused = RefusedCall::new(self.number, libc::EACCES, None);
            self.client.report(RefusedCall { path: &link.place.path, ..refused });
            return Err(libc::EACCES.into());
        }
        link.check_mount_follows_links()?;
        link.link_text()
    }
}

fn as_directory(node: Node) -> Served<Place> {
    if node.kind() == FileType::Directory { Ok(node.place) } else { Err(ENOTDIR.into()) }
}
