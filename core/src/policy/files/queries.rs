//! Tells a guest about a file, and keeps its working directory.

use std::ffi::CStr;

use libc::{O_RDONLY, O_RDWR, O_WRONLY};
use rustix::fs::{self, Access, AtFlags, CWD, FileType};

use super::call::LARGEST_ANSWER;
use super::client::{Answer, Lent, Served, Server};
use super::place::{Node, Zone};
use crate::os::paths;
use crate::policy::path_rules::PathAccess;

impl Server<'_> {
    pub fn stat(&self, node: &Node) -> Served {
        self.require(node, PathAccess::Look)?;
        Ok(Answer::Value(0, paths::stat(&node.place.file)?.into()))
    }

    pub fn statx(&self, node: &Node, flags: i32, mask: u32) -> Served {
        self.require(node, PathAccess::Look)?;
        let record = match self.may_call(libc::SYS_statx) {
            true => paths::statx(&node.place.file, flags, mask)?,
            false => paths::stat_to_statx(paths::stat(&node.place.file)?),
        };
        Ok(Answer::Value(0, record.into()))
    }

    pub fn stat_file_system(&self, node: &Node) -> Served {
        self.require(node, PathAccess::Look)?;
        Ok(Answer::Value(0, paths::statfs(&node.place.file)?.into()))
    }

    /// Answers as an `open` would be answered.
    pub fn access(&self, node: &Node, mode: u32, is_effective: bool) -> Served {
        let (mode, place) = (Access::from_bits_retain(mode as _), &node.place);
        let (need, flags) = match (mode.contains(Access::READ_OK), mode.contains(Access::WRITE_OK))
        {
            (reads, true) => (PathAccess::Write, if reads { O_RDWR } else { O_WRONLY }),
            (true, false) => (PathAccess::Read, O_RDONLY),
            (false, false) => (PathAccess::Look, O_RDONLY),
        };
        let is_stream = matches!(place.zone, Zone::HostStream(_)) && flags == O_WRONLY;
        if !is_stream && !node.is_held_for(flags) && !self.permits(place, need) {
            // Whoever asks whether it may write what it may read has not lost a file.
            if need == PathAccess::Write && self.permits(place, PathAccess::Read) {
                return Err(self.turn_down(&place.path, libc::EACCES, self.remedy(place, need)));
            }
            self.require(node, need)?;
        }
        let is_effective = is_effective && self.may_call(libc::SYS_faccessat2);
        let flags = if is_effective { AtFlags::EACCESS } else { AtFlags::empty() };
        fs::accessat(CWD, place.link(), mode, flags)?;
        Ok(Answer::DONE)
    }

    pub fn read_link(&self, node: &Node, is_named: bool, room: usize) -> Served {
        self.require(node, PathAccess::Look)?;
        if node.kind() != FileType::Symlink {
            return Err(if is_named { libc::EINVAL } else { libc::ENOENT }.into());
        }
        let mut text = node.link_text()?;
        text.truncate(room);
        Ok(Answer::counted(text))
    }

    pub fn get_attribute(&self, node: &Node, name: &CStr, room: usize) -> Served {
        self.read_attributes(node, libc::SYS_getxattr, room, |value| {
            fs::getxattr(node.place.link(), name, value)
        })
    }

    pub fn list_attributes(&self, node: &Node, room: usize) -> Served {
        self.read_attributes(node, libc::SYS_listxattr, room, |list| {
            fs::listxattr(node.place.link(), list)
        })
    }

    /// With no `room`, the call asks only for the size.
    fn read_attributes(
        &self,
        node: &Node,
        number: i64,
        room: usize,
        read: impl FnOnce(&mut [u8]) -> rustix::io::Result<usize>,
    ) -> Served {
        if node.held.is_none_or(|flags| flags & libc::O_PATH != 0) {
            self.require(node, PathAccess::Read)?;
        }
        self.needs(number)?;
        let mut bytes = vec![0; if room == 0 { LARGEST_ANSWER } else { room }];
        let len = read(&mut bytes)?;
        bytes.truncate(len.min(room));
        Ok(Answer::Value(len, bytes))
    }

    /// A watch on a directory shows the names in it, as reading it does.
    pub fn watch(&self, node: &Node, instance: i32, mask: u32) -> Served {
        let Lent::Own(instance) = self.client.lend(instance)? else {
            return Err(libc::EINVAL.into());
        };
        self.require(node, PathAccess::Read)?;
        self.needs(libc::SYS_inotify_add_watch)?;
        self.note_if_lent(&node.place, &node.place.file, O_RDONLY)?;
        Ok(Answer::Value(paths::watch(instance, &node.place.link(), mask)?, Vec::new()))
    }

    pub fn change_directory(&self, node: Node) -> Served {
        if node.kind() != FileType::Directory {
            return Err(libc::ENOTDIR.into());
        }
        self.require(&node, PathAccess::Look)?;
        if node.place.zone == Zone::ViewDirectory {
            return Err(self.withhold(&node.place.path));
        }
        // Looking up the dot takes the right to search it.
        let searchable = paths::open(node.place.file.number(), c".", libc::O_PATH, 0)?;
        self.client.state().enter(searchable.into(), node.place.zone.is_lent());
        Ok(Answer::DONE)
    }

    pub fn current_directory(&self, room: usize) -> Served {
        let directory = self.working_directory()?;
        match [&directory.place.path[..], b"\0"].concat() {
            _ if directory.status.st_nlink == 0 => Err(libc::ENOENT.into()),
            path if path.len() > room => Err(libc::ERANGE.into()),
            path => Ok(Answer::counted(path)),
        }
    }
}
