//! Decides whether a guest may use what it has found, and tells the user if not.

use libc::{EACCES, EPERM, O_PATH, O_RDONLY, O_RDWR};
use rustix::fs::FileType;

use super::client::{Served, Server};
use super::place::{Node, Place, Zone};
use super::walk::Entry;
use crate::fault::Termination;
use crate::os::Errno;
use crate::os::numbers::O_ACCMODE;
use crate::policy::path_rules::PathAccess;
use crate::policy::refusal::{RefusedCall, Remedy};
use crate::policy::supervise::SyscallError;
use crate::policy::{Switches, defaults};

/// Where libraries look for a place for temporary files, if `TMPDIR` names none.
const TEMP_FOLDERS: [&[u8]; 3] = [b"/tmp", b"/var/tmp", b"/usr/tmp"];

impl Node {
    /// Whether the guest's own descriptor for it can do all that one with these flags could.
    pub fn is_held_for(&self, flags: i32) -> bool {
        let writes = flags & O_ACCMODE != O_RDONLY || flags & libc::O_TRUNC != 0;
        self.held.filter(|held| held & O_PATH == 0).is_some_and(|held| match held & O_ACCMODE {
            O_RDWR => true,
            O_RDONLY => !writes,
            mode => mode == flags & O_ACCMODE,
        })
    }
}

impl Server<'_> {
    pub fn permits(&self, place: &Place, need: PathAccess) -> bool {
        let Some(policy) = self.client.file_policy() else { return need != PathAccess::Write };
        match place.zone {
            Zone::Real => policy.paths.permits(&place.path, need) && !place.is_of_a_process(),
            Zone::Temp => true,
            Zone::Lent { is_writable, .. } => {
                (is_writable || need != PathAccess::Write) && !place.is_of_a_process()
            }
            Zone::ViewFile => need != PathAccess::Write,
            _ => need == PathAccess::Look,
        }
    }

    pub fn require(&self, node: &Node, need: PathAccess) -> Served<()> {
        let is_known = need == PathAccess::Look && node.held.is_some();
        if is_known || self.permits(&node.place, need) {
            return Ok(());
        }
        Err(self.refuse(&node.place, need))
    }

    /// For a change to what is recorded about a file, which a descriptor alone does not allow.
    pub fn require_control(&self, node: &Node) -> Served<()> {
        let place = &node.place;
        // All event descriptors of the machine share one inode, and all of it shares `/dev/null`.
        let is_private = match (node.kind(), &place.zone) {
            (FileType::Fifo | FileType::Socket, Zone::Nameless) => true,
            (_, Zone::Nameless) => place.path.starts_with(b"/memfd:") && node.is_held_for(O_RDWR),
            (FileType::CharacterDevice | FileType::BlockDevice, _) => false,
            _ => return self.require(node, PathAccess::Write),
        };
        if is_private { Ok(()) } else { Err(self.turn_down(&place.path, EPERM, Remedy::None)) }
    }

    /// For an `open` with these flags, which must not lead to memory that a limit would miss.
    pub fn require_countable(&self, node: &Node, flags: i32) -> Served<()> {
        let place = &node.place;
        let hides_memory = if flags & O_PATH != 0 || flags & O_ACCMODE == O_ACCMODE {
            // The host could not tell that a descriptor which neither reads nor writes keeps the pages.
            place.zone == Zone::Nameless && place.path.starts_with(b"/memfd:")
        } else {
            // Each shared mapping of `/dev/zero` would be new memory.
            flags & O_ACCMODE == O_RDWR
                && node.kind() == FileType::CharacterDevice
                && node.status.st_rdev == libc::makedev(1, 5)
        };
        if hides_memory && self.client.file_policy().is_some_and(|policy| policy.counts_memory) {
            return Err(self.turn_down(&place.path, EACCES, Remedy::None));
        }
        Ok(())
    }

    /// For making, removing or renaming a name.
    pub fn require_parent(&self, entry: &Entry) -> Served<()> {
        if entry.node.as_ref().is_some_and(|node| node.place.zone != entry.parent.zone) {
            // As for a mount point.
            return Err(libc::EBUSY.into());
        }
        if self.permits(&entry.parent, PathAccess::Write) {
            return Ok(());
        }
        let remedy = match entry.parent.zone {
            Zone::Real if entry.node.is_none() && self.is_temp_folder(&entry.parent) => {
                Remedy::TempDir
            }
            Zone::Real if !entry.parent.is_of_a_process() => Remedy::WriteParent,
            _ => Remedy::None,
        };
        let error = self.turn_down(&entry.path, EACCES, remedy);
        Err(if entry.node.is_some() { self.escalate(error) } else { error })
    }

    /// For making a file or a directory, which may also be the top of a rule.
    pub fn require_vacancy(&self, entry: &Entry) -> Served<()> {
        let is_granted = self.client.file_policy().is_some_and(|policy| {
            entry.parent.zone == Zone::Real && policy.paths.permits(&entry.path, PathAccess::Write)
        });
        if is_granted { Ok(()) } else { self.require_parent(entry) }
    }

    pub fn require_links(&self, entry: &Entry) -> Served<()> {
        if self.client.file_policy().is_some_and(|policy| policy.allows(Switches::LINKS)) {
            return Ok(());
        }
        Err(self.turn_down(&entry.path, EPERM, Remedy::Switch(Switches::LINKS)))
    }

    /// Refuses a file that exists.
    pub fn refuse(&self, place: &Place, need: PathAccess) -> SyscallError {
        if place.zone == Zone::ViewDirectory {
            return self.withhold(&place.path);
        }
        if place.path.ends_with(b"/mem") && need != PathAccess::Look && place.is_of_a_process() {
            return SyscallError::Terminate(Termination::Denied(self.number));
        }
        self.escalate(self.turn_down(&place.path, EACCES, self.remedy(place, need)))
    }

    pub fn remedy(&self, place: &Place, need: PathAccess) -> Remedy {
        match need {
            _ if place.zone != Zone::Real || place.is_of_a_process() => Remedy::None,
            PathAccess::Look | PathAccess::Write if self.is_temp_folder(place) => Remedy::TempDir,
            PathAccess::Write => Remedy::Write,
            _ => defaults::switch_for(&place.path).map_or(Remedy::Read, Remedy::Switch),
        }
    }

    /// Tells the user. An `errno` of 0 says that the call goes on without the refused part.
    pub fn turn_down(&self, path: &[u8], errno: Errno, remedy: Remedy) -> SyscallError {
        self.client.report(RefusedCall { number: self.number, errno, path, remedy });
        errno.into()
    }

    fn escalate(&self, error: SyscallError) -> SyscallError {
        match self.client.file_policy() {
            Some(policy) if policy.faults_on_refusal => {
                SyscallError::Terminate(Termination::Denied(self.number))
            }
            _ => error,
        }
    }

    fn is_temp_folder(&self, place: &Place) -> bool {
        self.temp().is_none() && TEMP_FOLDERS.contains(&&place.path[..])
    }
}
