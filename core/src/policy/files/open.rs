//! Opens and creates files.

use std::ffi::CStr;

use libc::{
    EEXIST, EISDIR, O_CREAT, O_DIRECTORY, O_EXCL, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDONLY,
    O_TMPFILE, O_TRUNC,
};
use rustix::fs::FileType;

use super::client::{Answer, Served, Server, WaitingOpen};
use super::modes::NewMode;
use super::place::{Node, Place, Zone};
use super::walk::{Entry, Follow};
use crate::os::descriptor::Descriptor;
use crate::os::numbers::O_ACCMODE;
use crate::os::paths;
use crate::policy::path_rules::PathAccess;
use crate::policy::supervise::SyscallError;

/// `open` ignores other bits, and does nothing for `O_ASYNC`.
const KNOWN: i32 = O_ACCMODE
    | O_CREAT
    | O_EXCL
    | O_TRUNC
    | libc::O_APPEND
    | O_NONBLOCK
    | libc::O_SYNC
    | libc::O_DIRECT
    | O_NOFOLLOW
    | libc::O_NOATIME
    | O_TMPFILE;
/// `O_TMPFILE` is this bit with `O_DIRECTORY`.
const UNNAMED: i32 = O_TMPFILE & !O_DIRECTORY;
/// How often a file may appear and go again between the look for it and its creation.
const MOST_RACES: usize = 100;

impl Server<'_> {
    pub fn open(&self, directory: i32, path: &CStr, flags: i32, mode: u32) -> Served {
        let follow = if flags & O_NOFOLLOW == 0 { Follow::Always } else { Follow::WithSlash };
        if flags & O_PATH != 0 {
            return self.pin(self.walk(directory, path, follow)?.existing()?, flags);
        }
        // The controlling terminal would be the trusted side's.
        let flags = flags & KNOWN | libc::O_NOCTTY;
        let is_bad_unnamed = flags & O_DIRECTORY == 0 || flags & O_ACCMODE == O_RDONLY;
        if flags & O_CREAT != 0 && flags & O_DIRECTORY != 0
            || flags & UNNAMED != 0 && is_bad_unnamed
        {
            return Err(libc::EINVAL.into());
        }
        if flags & O_CREAT == 0 {
            let node = self.walk(directory, path, follow)?.existing()?;
            return match flags & UNNAMED {
                0 => self.open_existing(node, flags),
                _ => self.create_unnamed(&node, flags, mode),
            };
        }
        let is_exclusive = flags & O_EXCL != 0;
        for _ in 0..MOST_RACES {
            let entry =
                self.walk(directory, path, if is_exclusive { Follow::Never } else { follow })?;
            let is_dots =
                matches!(entry.name.as_bytes(), [b'.', b'/', ..] | [b'.', b'.', b'/', ..]);
            let opened = match entry.node {
                _ if entry.has_slash() && !is_dots => Err(EISDIR.into()),
                Some(_) if is_exclusive => Err(EEXIST.into()),
                Some(node) if node.kind() == FileType::Directory => Err(EISDIR.into()),
                Some(node) => self
                    .check_planted(&entry.parent, &node)
                    .and_then(|()| self.open_existing(node, flags & !O_CREAT)),
                None => self.create(&entry, flags, mode),
            };
            if is_exclusive || !matches!(opened, Err(SyscallError::Errno(EEXIST))) {
                return opened;
            }
        }
        Err(libc::EAGAIN.into())
    }

    /// Such a descriptor gives no right of its own: each use of it is judged by where it is.
    fn pin(&self, node: Node, flags: i32) -> Served {
        if flags & O_DIRECTORY != 0 && node.kind() != FileType::Directory {
            return Err(libc::ENOTDIR.into());
        }
        self.require(&node, PathAccess::Look)?;
        self.require_countable(&node, flags)?;
        self.note_if_lent(&node.place, &node.place.file, flags)?;
        match node.place.zone {
            Zone::ViewDirectory | Zone::ViewLink(_) => Err(self.withhold(&node.place.path)),
            Zone::HostStream(number) => Ok(Answer::Duplicate(number)),
            _ => {
                let flags = flags & (O_PATH | O_DIRECTORY);
                Ok(Answer::File(paths::reopen(node.place.file.number(), flags)?))
            }
        }
    }

    fn open_existing(&self, node: Node, flags: i32) -> Served {
        let writes = flags & (O_ACCMODE | O_TRUNC) != 0;
        match (node.kind(), &node.place.zone) {
            (FileType::Directory, _) if writes => return Err(EISDIR.into()),
            (FileType::Directory, _) => {}
            _ if flags & O_DIRECTORY != 0 => return Err(libc::ENOTDIR.into()),
            (FileType::Symlink, _) => return Err(libc::ELOOP.into()),
            (_, Zone::HostStream(number)) if writes => return Ok(Answer::Duplicate(*number)),
            _ => {}
        }
        if !node.is_held_for(flags) {
            self.require(&node, if writes { PathAccess::Write } else { PathAccess::Read })?;
        }
        self.require_countable(&node, flags)?;
        if writes {
            self.prepare_write(&node)?;
        }
        self.note_if_lent(&node.place, &node.place.file, flags)?;
        // What is opened is a link in `/proc`.
        let flags = flags & !O_NOFOLLOW;
        if node.kind() == FileType::Fifo && flags & O_NONBLOCK == 0 {
            return Ok(Answer::Waiting(WaitingOpen { fifo: node.place.file, flags }));
        }
        let file = paths::reopen(node.place.file.number(), flags)?;
        if writes {
            self.note_opened(&node.place, &file);
        }
        Ok(Answer::File(file))
    }

    fn create(&self, entry: &Entry, flags: i32, mode: u32) -> Served {
        self.require_vacancy(entry)?;
        let mode = self.prepare_new(&entry.parent, mode, &entry.path)?;
        // With `O_EXCL` the kernel follows no link that has appeared there.
        self.make_file(&entry.parent, &entry.name, flags | O_EXCL, mode)
    }

    fn create_unnamed(&self, directory: &Node, flags: i32, mode: u32) -> Served {
        if directory.kind() != FileType::Directory {
            return Err(libc::ENOTDIR.into());
        }
        let parent = &directory.place;
        if !self.permits(parent, PathAccess::Write) {
            let remedy = self.remedy(parent, PathAccess::Write);
            return Err(self.turn_down(&parent.path, libc::EACCES, remedy));
        }
        self.make_file(parent, c".", flags, self.prepare_new(parent, mode, &parent.path)?)
    }

    fn make_file(&self, parent: &Place, name: &CStr, flags: i32, mode: NewMode) -> Served {
        let file = paths::open(parent.file.number(), name, flags, mode.bits)?;
        self.finish_new(&file, mode);
        self.note_if_lent(parent, &file, flags)?;
        self.note_opened(parent, &file);
        Ok(Answer::File(file))
    }

    fn note_opened(&self, place: &Place, file: &Descriptor) {
        if let Some(temp) = self.temp().filter(|_| place.zone == Zone::Temp) {
            temp.opened(file);
        }
    }
}
