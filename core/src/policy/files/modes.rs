//! The modes that a guest's files get. None has a set-uid or set-gid bit from a guest.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;

use libc::{S_ISGID, S_ISUID};
use rustix::fs::{self, FileType, Mode};

use super::client::{Served, Server};
use super::place::{Node, Place, Zone};
use crate::os::descriptor::Descriptor;
use crate::os::paths;
use crate::policy::refusal::Remedy;

pub(super) const SET_ID: u32 = S_ISUID | S_ISGID;
const MODE_BITS: u32 = 0o7777;

/// The mode of something that is about to be made.
#[derive(Clone, Copy)]
pub(super) struct NewMode {
    pub bits: u32,
    /// Whether a default ACL takes the place of the umask.
    is_inherited: bool,
}

impl Server<'_> {
    /// Drops the set-id bits, but for those in `kept`, and tells the user if there were any.
    pub fn without_set_id(&self, mode: u32, kept: u32, path: &[u8]) -> u32 {
        let dropped = mode & SET_ID & !kept;
        if dropped != 0 {
            self.turn_down(path, 0, Remedy::None);
        }
        mode & MODE_BITS & !dropped
    }

    /// Applies the guest's umask, and makes sure that there is room in `parent`.
    pub fn prepare_new(&self, parent: &Place, mode: u32, path: &[u8]) -> Served<NewMode> {
        self.check_room(parent)?;
        let is_inherited = self.may_call(libc::SYS_getxattr)
            && fs::getxattr(parent.link(), c"system.posix_acl_default", &mut [0u8; 0]).is_ok();
        let umask = if is_inherited { 0 } else { self.client.state().umask.load(Relaxed) };
        Ok(NewMode { bits: self.without_set_id(mode, 0, path) & !umask, is_inherited })
    }

    pub fn check_room(&self, parent: &Place) -> Served<()> {
        match self.temp() {
            Some(temp) if parent.zone == Zone::Temp => Ok(temp.check_room()?),
            _ => Ok(()),
        }
    }

    /// Gives back the bits that the trusted side's own umask has taken.
    pub fn finish_new(&self, made: &Descriptor, mode: NewMode) {
        let Ok(status) = fs::fstat(made.as_fd()) else { return };
        let is_short = mode.bits & !status.st_mode != 0;
        if is_short && !mode.is_inherited && self.may_call(libc::SYS_fchmodat) {
            // Another thread may have put a different file there meanwhile.
            let kept = directory_group_bit(FileType::from_raw_mode(status.st_mode), status.st_mode);
            // Some file systems have no modes.
            let _ = fs::chmod(paths::link_to(made.number()), Mode::from_raw_mode(mode.bits | kept));
        }
    }

    /// Linux drops a file's privileges at the first write, but not for a writer with `CAP_FSETID`,
    /// nor for one that writes through a mapping.
    pub fn prepare_write(&self, node: &Node) -> Served<()> {
        if self.is_privileged(node) {
            fs::access(node.place.link(), fs::Access::WRITE_OK)?;
            self.drop_privileges(node)?;
        }
        Ok(())
    }

    /// Whether it is a program with set-id bits or capabilities.
    pub fn is_privileged(&self, node: &Node) -> bool {
        let has_capabilities = || {
            self.may_call(libc::SYS_getxattr)
                && fs::getxattr(node.place.link(), c"security.capability", &mut [0u8; 0]).is_ok()
        };
        node.kind() == FileType::RegularFile
            && (node.status.st_mode & SET_ID != 0 || has_capabilities())
    }

    pub fn drop_privileges(&self, node: &Node) -> Served<()> {
        let (link, mode) = (node.place.link(), node.status.st_mode);
        let refuse = |_| self.turn_down(&node.place.path, libc::EPERM, Remedy::None);
        if mode & SET_ID != 0 {
            self.needs(libc::SYS_fchmodat)?;
            fs::chmod(&link, Mode::from_raw_mode(mode & !SET_ID)).map_err(refuse)?;
        }
        // Even a change to the same owner drops capabilities, and it takes no right.
        self.needs(libc::SYS_fchownat)?;
        fs::chownat(fs::CWD, &link, None, None, fs::AtFlags::empty()).map_err(refuse)
    }
}

/// A directory's set-gid bit only passes its group on, and new directories inherit it.
pub(super) fn directory_group_bit(kind: FileType, mode: u32) -> u32 {
    if kind == FileType::Directory { mode & S_ISGID } else { 0 }
}
