//! A flag that a guest can poll, but neither raise nor lower.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, eventfd};
use sandgate_core::os::Errno;

/// An eventfd that never blocks.
pub struct Flag(OwnedFd);

const NO_DATA: EventData = EventData::new_u64(0);

impl Flag {
    /// The calls that a flag needs.
    pub const CALLS: [i64; 3] = [libc::SYS_eventfd2, libc::SYS_epoll_create1, libc::SYS_epoll_ctl];

    /// A lowered flag, and an epoll descriptor that is readable while it is raised.
    pub fn with_watcher() -> Result<(Self, OwnedFd), Errno> {
        let make = || {
            let flag = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            let watcher = epoll::create(CreateFlags::CLOEXEC)?;
            epoll::add(&watcher, &flag, NO_DATA, EventFlags::IN)?;
            Ok((Self(flag), watcher))
        };
        make().map_err(rustix::io::Errno::raw_os_error)
    }

    /// Whether `descriptor` is the watcher, or a copy of it.
    pub fn is_watched_by(&self, descriptor: BorrowedFd<'_>) -> bool {
        epoll::modify(descriptor, &self.0, NO_DATA, EventFlags::IN).is_ok()
    }

    pub fn raise(&self) {
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn lower(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<u64>()]);
    }
}
