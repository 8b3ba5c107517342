//! Makes, removes and renames the names in a directory.
//!
//! Each call is made on the directory's descriptor with one name, which none of them follows.

use libc::{EEXIST, ENOENT, EPERM, O_NOFOLLOW, O_PATH};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, RenameFlags};

use super::client::{Answer, Served, Server};
use super::modes::{NewMode, SET_ID};
use super::place::{Zone, join, names};
use super::request::Request;
use super::walk::{Entry, Follow};
use crate::os::paths;
use crate::policy::path_rules::PathAccess;
use crate::policy::refusal::Remedy;

impl Server<'_> {
    fn entry(&self, request: &Request<'_>, index: usize) -> Served<Entry> {
        self.walk(request.call.directories[index], request.paths[index], Follow::Never)
    }

    /// `create_dir_all` counts on `EEXIST` for the directories above its own.
    fn vacant_entry(&self, request: &Request<'_>, index: usize) -> Served<Entry> {
        let entry = self.entry(request, index)?;
        if entry.node.is_some() { Err(EEXIST.into()) } else { Ok(entry) }
    }

    pub fn make_directory(&self, request: &Request<'_>, mode: u32) -> Served {
        let entry = self.vacant_entry(request, 0)?;
        self.require_vacancy(&entry)?;
        // Linux ignores these bits here too.
        let mode = self.prepare_new(&entry.parent, mode & !SET_ID, &entry.path)?;
        fs::mkdirat(&entry.parent.file, &entry.name, Mode::from_raw_mode(mode.bits))?;
        self.finish_entry(&entry, mode)
    }

    pub fn make_node(&self, request: &Request<'_>, mode: u32) -> Served {
        let kind = match mode & libc::S_IFMT {
            0 => FileType::RegularFile,
            libc::S_IFDIR => return Err(EPERM.into()),
            _ => FileType::from_raw_mode(mode),
        };
        if matches!(kind, FileType::Symlink | FileType::Unknown) {
            return Err(libc::EINVAL.into());
        }
        let entry = self.vacant_entry(request, 0)?;
        self.require_parent(&entry)?;
        match kind {
            FileType::RegularFile => {}
            FileType::Fifo => self.require_links(&entry)?,
            _ => return Err(self.turn_down(&entry.path, EPERM, Remedy::None)),
        }
        self.needs(libc::SYS_mknodat)?;
        let mode = self.prepare_new(&entry.parent, mode, &entry.path)?;
        fs::mknodat(&entry.parent.file, &entry.name, kind, Mode::from_raw_mode(mode.bits), 0)?;
        self.finish_entry(&entry, mode)
    }

    fn finish_entry(&self, entry: &Entry, mode: NewMode) -> Served {
        // With its slash, the name would be followed if it had become a link.
        let name = entry.path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        let name = std::ffi::CString::new(name).unwrap_or_default();
        if let Ok(made) = paths::open(entry.parent.file.number(), &name, O_PATH | O_NOFOLLOW, 0) {
            self.finish_new(&made, mode);
        }
        Ok(Answer::DONE)
    }

    /// Its text may be anything, since every use of it is judged by where it leads.
    pub fn make_symbolic_link(&self, request: &Request<'_>) -> Served {
        if request.paths[1].is_empty() {
            return Err(ENOENT.into());
        }
        let entry = self.new_link(request, 0, libc::SYS_symlinkat)?;
        fs::symlinkat(request.paths[1], &entry.parent.file, &entry.name)?;
        Ok(Answer::DONE)
    }

    /// The new name makes the file writable, so it must be that already.
    pub fn make_hard_link(&self, request: &Request<'_>) -> Served {
        let source = self.subject(request)?;
        let entry = self.new_link(request, 1, libc::SYS_linkat)?;
        self.require_control(&source)?;
        if source.place.zone != entry.parent.zone {
            // As it is where `/tmp` is a tmpfs.
            return Err(libc::EXDEV.into());
        }
        let (from, parent) = (source.place.link(), &entry.parent.file);
        fs::linkat(CWD, from, parent, &entry.name, AtFlags::SYMLINK_FOLLOW)?;
        Ok(Answer::DONE)
    }

    fn new_link(&self, request: &Request<'_>, index: usize, number: i64) -> Served<Entry> {
        let entry = self.vacant_entry(request, index)?;
        self.require_parent(&entry)?;
        self.require_links(&entry)?;
        self.keep_off_grants(&entry, true)?;
        self.needs(number)?;
        self.check_room(&entry.parent)?;
        Ok(entry)
    }

    pub fn remove(&self, request: &Request<'_>, flags: u32) -> Served {
        let entry = self.entry(request, 0)?;
        entry.node.as_ref().ok_or(ENOENT)?;
        self.require_parent(&entry)?;
        let flags = AtFlags::from_bits_retain(flags);
        self.replacing(&entry, || fs::unlinkat(&entry.parent.file, &entry.name, flags))
    }

    pub fn rename(&self, request: &Request<'_>, flags: u32) -> Served {
        let flags = RenameFlags::from_bits(flags).ok_or(libc::EINVAL)?;
        let (from, to) = (self.entry(request, 0)?, self.entry(request, 1)?);
        if flags.contains(RenameFlags::WHITEOUT) {
            // It would leave a device behind.
            return Err(self.turn_down(&from.path, EPERM, Remedy::None));
        }
        if from.node.is_none() && !self.permits(&from.parent, PathAccess::Write) {
            return Err(ENOENT.into());
        }
        self.require_parent(&from)?;
        self.require_parent(&to)?;
        if from.parent.zone != to.parent.zone {
            // As it is where `/tmp` is a tmpfs.
            return Err(libc::EXDEV.into());
        }
        self.keep_grants_in_place(&from, &to)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.keep_grants_in_place(&to, &from)?;
        }
        let (old, new) = (&from.parent.file, &to.parent.file);
        self.replacing(&to, || fs::renameat_with(old, &from.name, new, &to.name, flags))
    }

    /// A guest that may not make a link on a grant's path may not move one there either.
    fn keep_grants_in_place(&self, from: &Entry, to: &Entry) -> Served<()> {
        let Some((policy, moved)) = self.client.file_policy().zip(from.node.as_ref()) else {
            return Ok(());
        };
        let is_link = moved.kind() == FileType::Symlink;
        let may_divert = is_link || moved.kind() == FileType::Directory;
        if may_divert {
            self.keep_off_grants(to, is_link)?;
        }
        if may_divert && policy.paths.would_divert(&to.path, is_link) {
            return self.require_links(to);
        }
        Ok(())
    }

    /// The rules do not know that guests can write in a lent directory, and would trust a link there.
    fn keep_off_grants(&self, entry: &Entry, is_link: bool) -> Served<()> {
        let Some(policy) = self.client.file_policy().filter(|_| entry.parent.zone.is_lent()) else {
            return Ok(());
        };
        let parent = paths::location(entry.parent.file.number())?;
        let name = names(&entry.path).last().unwrap_or_default();
        if policy.paths.would_divert(&join(parent.as_os_str().as_encoded_bytes(), name), is_link) {
            return Err(self.turn_down(&entry.path, EPERM, Remedy::None));
        }
        Ok(())
    }

    /// Makes a `change` by which a file may lose its last name.
    fn replacing(&self, entry: &Entry, change: impl FnOnce() -> rustix::io::Result<()>) -> Served {
        let change = || change().map_err(rustix::io::Errno::raw_os_error);
        match self.temp().filter(|_| entry.parent.zone == Zone::Temp) {
            Some(temp) => temp.removing(&entry.parent.file, &entry.name, change)?,
            None => change()?,
        }
        Ok(Answer::DONE)
    }
}
