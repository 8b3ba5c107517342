//! Changes what is recorded about a file: its mode, owner, times, size and extended attributes.

use std::ffi::CStr;

use libc::EPERM;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, Timespec, Timestamps, XattrFlags};
use rustix::process::{getegid, getgroups};

use super::call::TimeUnit;
use super::client::{Answer, Served, Server};
use super::modes::directory_group_bit;
use super::place::Node;
use crate::os::memfd;
use crate::policy::path_rules::PathAccess;
use crate::policy::refusal::Remedy;

const ACL: &[u8] = b"system.posix_acl_";

impl Server<'_> {
    pub fn change_mode(&self, node: &Node, mode: u32) -> Served {
        self.require_control(node)?;
        if node.kind() == FileType::Symlink {
            return Err(libc::EOPNOTSUPP.into());
        }
        self.needs(libc::SYS_fchmodat)?;
        let kept = directory_group_bit(node.kind(), node.status.st_mode);
        let mode = self.without_set_id(mode, kept, &node.place.path);
        fs::chmod(node.place.link(), Mode::from_raw_mode(mode))?;
        Ok(Answer::DONE)
    }

    /// Allows what an owner without privileges may do, even if the host has some.
    pub fn change_owner(&self, node: &Node, user: u32, group: u32) -> Served {
        const SAME: u32 = u32::MAX;
        self.require_control(node)?;
        let is_own = |own: &Gid| own.as_raw() == group;
        let may_join = [SAME, node.status.st_gid].contains(&group)
            || is_own(&getegid())
            || getgroups()?.iter().any(is_own);
        if !may_join || ![SAME, node.status.st_uid].contains(&user) {
            return Err(self.turn_down(&node.place.path, EPERM, Remedy::None));
        }
        self.needs(libc::SYS_fchownat)?;
        let group = (group != SAME).then(|| Gid::from_raw(group));
        fs::chownat(CWD, node.place.link(), None, group, AtFlags::empty())?;
        Ok(Answer::DONE)
    }

    pub fn set_times(&self, node: &Node, unit: TimeUnit, record: &[u8]) -> Served {
        let words: Vec<i64> =
            record.as_chunks().0.iter().copied().map(i64::from_ne_bytes).collect();
        let is_fraction = |micros: &i64| (0..1_000_000).contains(micros);
        let times = match (unit, &words[..]) {
            (_, []) => [(0, fs::UTIME_NOW); 2],
            (TimeUnit::Second, &[accessed, modified]) => [(accessed, 0), (modified, 0)],
            (TimeUnit::Microsecond, &[a, b, c, d]) if [b, d].iter().all(is_fraction) => {
                [(a, b * 1000), (c, d * 1000)]
            }
            (TimeUnit::Nanosecond, &[a, b, c, d]) => [(a, b), (c, d)],
            _ => return Err(libc::EINVAL.into()),
        };
        let [last_access, last_modification] =
            times.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
        self.require_control(node)?;
        self.needs(libc::SYS_utimensat)?;
        let times = Timestamps { last_access, last_modification };
        fs::utimensat(CWD, node.place.link(), &times, AtFlags::empty())?;
        Ok(Answer::DONE)
    }

    pub fn truncate(&self, node: &Node, len: i64) -> Served {
        if !node.is_held_for(libc::O_WRONLY) {
            self.require(node, PathAccess::Write)?;
        }
        // The kernel would send the trusted side a `SIGXFSZ` as well.
        if len as usize > memfd::largest_file() {
            return Err(libc::EFBIG.into());
        }
        self.needs(libc::SYS_truncate)?;
        self.prepare_write(node)?;
        nix::unistd::truncate(node.place.link().as_c_str(), len).map_err(|errno| errno as i32)?;
        Ok(Answer::DONE)
    }

    pub fn set_attribute(&self, node: &Node, name: &CStr, value: &[u8], flags: u32) -> Served {
        self.require_attribute(node, name, libc::SYS_setxattr)?;
        // An ACL is a mode by another name, and could let anyone run the program or write to it.
        if name.to_bytes().starts_with(ACL) && self.is_privileged(node) {
            self.drop_privileges(node)?;
        }
        fs::setxattr(node.place.link(), name, value, XattrFlags::from_bits_retain(flags))?;
        Ok(Answer::DONE)
    }

    pub fn remove_attribute(&self, node: &Node, name: &CStr) -> Served {
        self.require_attribute(node, name, libc::SYS_removexattr)?;
        fs::removexattr(node.place.link(), name)?;
        Ok(Answer::DONE)
    }

    /// The other namespaces hold capabilities, security labels and what overlay mounts obey.
    fn require_attribute(&self, node: &Node, name: &CStr, number: i64) -> Served<()> {
        const ALLOWED: [&[u8]; 2] = [b"user.", ACL];
        self.require_control(node)?;
        if name.is_empty() {
            return Err(libc::ERANGE.into());
        }
        if !ALLOWED.iter().any(|prefix| name.to_bytes().starts_with(prefix)) {
            return Err(self.turn_down(&node.place.path, EPERM, Remedy::None));
        }
        self.needs(number)
    }
}
