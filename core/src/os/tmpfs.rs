//! Makes a tmpfs that is mounted nowhere, and so lasts only as long as descriptors refer to it.
//!
//! A short-lived child does the work. It can enter a user namespace, which a process with threads
//! cannot, and a seccomp filter that kills for these calls kills only the child.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::descriptor::redirect;
use super::{probe, syscall};

/// A user namespace in which this process's user and group are themselves.
pub fn user_namespace() -> io::Result<OwnedFd> {
    let maps = IdentityMaps::new();
    // SAFETY: the work is raw system calls only.
    unsafe {
        opened_by_child(&|| {
            maps.enter_new_namespace()?;
            open(c"/proc/self/ns/user", OFlags::CLOEXEC, Mode::empty())
        })
    }
}

/// The top of a new tmpfs. If that takes a user namespace, it is `namespace` or else a new one.
pub fn detached(
    bytes: usize,
    inodes: usize,
    namespace: Option<BorrowedFd<'_>>,
) -> io::Result<OwnedFd> {
    // To tmpfs, 0 means no limit, and a size near the largest is rounded up to 0.
    let text = |limit: usize| CString::new(limit.clamp(1, 1 << 60).to_string());
    let (bytes, inodes, maps) = (text(bytes)?, text(inodes)?, IdentityMaps::new());
    let make = || {
        let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        for (key, value) in [(c"size", &*bytes), (c"nr_inodes", &*inodes), (c"mode", c"700")] {
            mount::fsconfig_set_string(&context, key, value)?;
        }
        mount::fsconfig_create(&context)?;
        let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        mount::fsmount(context.as_fd(), FsMountFlags::FSMOUNT_CLOEXEC, attributes)
    };
    let make_in_namespace = || {
        match namespace {
            Some(it) => move_into_link_name_space(it, Some(LinkNameSpaceType::User))?,
            None => maps.enter_new_namespace()?,
        }
        unshare(libc::CLONE_NEWNS)?;
        make()
    };
    // SAFETY: the work is raw system calls only.
    unsafe { opened_by_child(&|| make().or_else(|_| make_in_namespace())) }
}

struct IdentityMaps {
    user: String,
    group: String,
}

impl IdentityMaps {
    fn new() -> Self {
        let map = |id: u32| format!("{id} {id} 1");
        Self { user: map(geteuid().as_raw()), group: map(getegid().as_raw()) }
    }

    fn enter_new_namespace(&self) -> Result<()> {
        let write = |path: &CStr, text: &str| {
            let file = open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes()).map(drop)
        };
        unshare(libc::CLONE_NEWUSER)?;
        write(c"/proc/self/setgroups", "deny")?;
        write(c"/proc/self/uid_map", &self.user)?;
        write(c"/proc/self/gid_map", &self.group)
    }
}

fn unshare(namespace: i32) -> Result<()> {
    // SAFETY: a new namespace changes neither memory nor descriptors.
    let result = unsafe { syscall::plain(libc::SYS_unshare, [namespace as usize]) };
    result.map(drop).map_err(Errno::from_raw_os_error)
}

/// # Safety
/// As for [`probe::in_child`].
unsafe fn opened_by_child(work: &dyn Fn() -> Result<OwnedFd>) -> io::Result<OwnedFd> {
    // The child may have only a copy of this memory, so its result gets a number that is known.
    let place = open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let work = || {
        let opened = work().map_err(Errno::raw_os_error);
        opened.and_then(|opened| redirect(&place, opened)).err().unwrap_or(0)
    };
    // SAFETY: passed on to the caller. The child closes only what it has opened.
    let status = unsafe { probe::in_child_sharing(libc::CLONE_FILES, &work) }?;
    match status.code() {
        Some(0) => Ok(place),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other(format!("the child ended with {status}"))),
    }
}
