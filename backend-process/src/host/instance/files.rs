//! Passes descriptors and directories to a worker, and gets them back through its broker.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use nix::sys::socket::{MsgFlags, getsockopt, sockopt};
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::guest_files::{Fetched, Passed, no_free_number, not_the_guests};
use sandgate_core::host::{GuestFiles, HeldFile, Instance};
use sandgate_core::os::opening::{FileId, Opening, is_in_proc};
use sandgate_core::os::paths;
use sandgate_core::policy::files::Leftover;
use sandgate_core::protocol::{Mailbox, ToGuest, ToHost};

use super::WorkerInstance;
use crate::host::broker_link::BrokerLink;
use crate::host::servers::reserve_stdio;
use crate::protocol::loans::{Finding, Order};
use crate::sys;

/// A worker that was passed more sockets than this may be unable to return an early one.
const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct FileTraffic {
    /// Asked for when it is first needed.
    broker: Option<BrokerLink>,
    has_lent_dirs: bool,
    /// The latest sockets that the worker was passed.
    sockets: VecDeque<FileId>,
}

impl FileTraffic {
    /// Call it once the worker has gone. Its last requests must not change a directory afterwards.
    pub fn end(&mut self) {
        if let Some(broker) = self.broker.take().filter(|_| self.has_lent_dirs) {
            broker.dismiss();
        }
    }
}

fn unreachable_broker(error: io::Error) -> Box<Cause> {
    Cause::unavailable("reach the worker's broker", error)
}

impl WorkerInstance {
    fn with_broker<T>(&mut self, work: impl FnOnce(&BrokerLink) -> io::Result<T>) -> Outcome<T> {
        let _reserved = reserve_stdio()?;
        let broker = match &mut self.traffic.broker {
            Some(broker) => broker,
            none => none.insert(self.process.link_to_broker().map_err(unreachable_broker)?),
        };
        work(broker).map_err(unreachable_broker)
    }

    fn request(&mut self, mailbox: &Mailbox, request: ToGuest) -> Outcome<Option<i32>> {
        mailbox.post(request);
        self.run(mailbox)?;
        match mailbox.message_from_guest() {
            Ok(ToHost::Descriptor(number)) => Ok(number),
            _ => Err(Cause::bad_reply("the worker did not answer a request about a descriptor")),
        }
    }

    /// Whether it may be one that sandgate has made for the worker's own use.
    fn may_be_hidden(&self, file: BorrowedFd<'_>) -> io::Result<bool> {
        let Opening { id, kind, .. } = Opening::of(file)?;
        if kind == libc::S_IFSOCK {
            let maker = getsockopt(&file, sockopt::PeerCredentials)?.pid();
            let is_ours = [std::process::id() as i32, self.server.connection.id()].contains(&maker);
            return Ok(is_ours && !self.traffic.sockets.contains(&id));
        }
        let path =
            paths::location(file.as_raw_fd() as usize).map_err(io::Error::from_raw_os_error)?;
        Ok(path.as_os_str() == "anon_inode:[landlock-ruleset]"
            || path.ends_with("maps") && is_in_proc(file)?)
    }
}

impl GuestFiles for WorkerInstance {
    fn can_address_datagrams(&self) -> bool {
        self.channel.is_some()
    }

    fn pass(&mut self, mailbox: &Mailbox, file: BorrowedFd<'_>, what: Passed) -> Outcome<i32> {
        self.has_reach = true;
        let sockets = &mut self.traffic.sockets;
        if what.opening.kind == libc::S_IFSOCK && !sockets.contains(&what.opening.id) {
            sockets.truncate(MOST_REMEMBERED - 1);
            sockets.push_front(what.opening.id);
        }
        // A worker that has ended is reported by the request below.
        if let Err(error) = sys::socket::send(&self.socket, &[0], &[file], MsgFlags::MSG_DONTWAIT)
            && error.kind() != io::ErrorKind::BrokenPipe
        {
            return Err(Cause::unavailable("send a descriptor to the worker", error));
        }
        self.request(mailbox, ToGuest::TakeDescriptor)?.ok_or_else(no_free_number)
    }

    fn lend_dir(&mut self, root: BorrowedFd<'_>, number: usize, writable: bool) -> Outcome<usize> {
        (self.has_reach, self.traffic.has_lent_dirs) = (true, true);
        let order = Order::LendDir { number, is_writable: writable };
        self.with_broker(|broker| broker.tell(&order, &[root])).map(|()| number)
    }

    fn fetch(&mut self, mailbox: &Mailbox, number: i32) -> Outcome<Fetched> {
        self.has_reach = true;
        self.request(mailbox, ToGuest::OfferDescriptor(number))?
            .ok_or_else(|| not_the_guests(number))?;
        let (is_from_lent_dir, mut files) = self.with_broker(|broker| broker.ask(&Order::Fetch))?;
        let failed = |error| Cause::unavailable("receive a descriptor from the worker", error);
        let missing = || failed(io::Error::other("none came, or the host has no number free"));
        let file = HeldFile::from(files.pop().ok_or_else(missing)?);
        if self.may_be_hidden(file.as_fd()).map_err(failed)? {
            return Err(not_the_guests(number));
        }
        Ok(Fetched { file, is_from_lent_dir })
    }

    fn take_back(&mut self, mailbox: &Mailbox, files: &[Opening]) -> Outcome<Option<Leftover>> {
        // If the worker only says that it has done so, the broker is refused, and reports that.
        self.request(mailbox, ToGuest::Expose(true))?;
        let order = Order::TakeBack(files.to_vec());
        let found = Leftover::once_settled(|| {
            let (finding, _): (Finding, _) = self.with_broker(|broker| broker.ask(&order))?;
            finding.map_err(|reason| Cause::unavailable("examine the worker", reason))
        })?;
        self.traffic.has_lent_dirs = false;
        self.request(mailbox, ToGuest::Expose(false))?;
        Ok(found)
    }
}
