//! Serves one request of a worker.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::poll::PollFlags;
use rustix::fs::{PROC_SUPER_MAGIC, fstatfs};
use sandgate_core::os::{Errno, paths};
use sandgate_core::policy::Policy;
use sandgate_core::policy::files::{self, Answer, FileClient, FileState, Lent, MOST_VIEW_BYTES};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::SyscallError;

use super::channel::{Channel, PATIENCE};
use super::waiting::WaitingOpens;
use crate::protocol::broker::{
    ENCLOSURES_SIZE, Enclosed, Enclosures, MAPS, ToWorker, parse_request,
};
use crate::sys::poll;
use crate::wait;

pub struct Client<'a> {
    /// First, so that the host sees it close before the worker's `/tmp` is deleted.
    pub host: UnixStream,
    pub channel: Channel,
    pub worker_id: i32,
    pub policy: &'a Policy,
    pub fatal_calls: &'a [i64],
    pub state: FileState,
    /// What the worker has lent for the request in progress.
    pub lent: RefCell<Vec<(i32, Enclosed, Option<OwnedFd>)>>,
    pub waiting: WaitingOpens,
    /// What the worker has offered to the host.
    pub offered: Option<OwnedFd>,
}

impl Client<'_> {
    /// Waits for a message, and returns whether one is the host's.
    pub fn is_host_next(&mut self) -> bool {
        // In this order, so that an order is seen with any request that was sent after it.
        let sockets = [self.channel.0.as_fd(), self.host.as_fd()];
        self.waiting.tend_until_input_on(sockets);
        let look = |may_sleep| {
            let timeout = if may_sleep { Duration::MAX } else { Duration::ZERO };
            match poll::ready(sockets.map(|socket| (socket, PollFlags::POLLIN)), timeout) {
                [false, false] => Err(()),
                [_, has_order] => Ok(has_order),
            }
        };
        loop {
            if let Ok(has_order) = wait::eagerly(PATIENCE, (), look) {
                return has_order;
            }
        }
    }

    /// Returns `None` if the worker has gone, or has sent what its supervisor never would.
    pub fn serve_next(&mut self, buffer: &mut [u8]) -> Option<()> {
        let (message, mut descriptors) = self.channel.receive(buffer).ok()?;
        if let Some((Enclosures([Some(_), None]), [])) = Enclosures::parse(message) {
            self.offered = descriptors.pop();
            return self.channel.send(ToWorker::Value(0, &[]), None).ok();
        }
        let (enclosures, request) = parse_request(message)?;
        self.accept(enclosures, descriptors)?;
        let answer = files::serve(&request, self);
        // Before the answer, so that a guest's `close` after it is the last.
        self.lent.take();
        match answer {
            Ok(Answer::Value(value, bytes)) => {
                self.channel.send(ToWorker::Value(value, &bytes), None)
            }
            Ok(Answer::File(file)) => self.channel.send_file(Ok(file)),
            Ok(Answer::Duplicate(number)) => self.channel.send(ToWorker::Duplicate(number), None),
            Ok(Answer::Waiting(fifo)) => match self.waiting.start(fifo) {
                Ok(socket) => self.channel.send(ToWorker::Later, Some(socket.as_fd())),
                Err(_) => self.channel.send(ToWorker::Failed(libc::ENFILE), None),
            },
            Err(SyscallError::Errno(errno)) => self.channel.send(ToWorker::Failed(errno), None),
            Err(SyscallError::Terminate(_) | SyscallError::ExitThread) => {
                self.channel.send(ToWorker::Denied, None)
            }
        }
        .ok()
    }

    fn accept(&self, enclosures: Enclosures, descriptors: Vec<OwnedFd>) -> Option<()> {
        let mut descriptors = descriptors.into_iter();
        for (number, kind) in enclosures.0.into_iter().flatten() {
            let descriptor =
                if kind == Enclosed::Descriptor { Some(descriptors.next()?) } else { None };
            self.lent.borrow_mut().push((number, kind, descriptor));
        }
        descriptors.next().is_none().then_some(())
    }

    /// Uses what the worker has at `number`, after asking for it if need be.
    fn with_lent<T>(
        &self,
        number: i32,
        work: impl FnOnce(Option<&OwnedFd>) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let position = || self.lent.borrow().iter().position(|(it, ..)| *it == number);
        let ask = || {
            self.channel.send(ToWorker::Lend(number), None).ok()?;
            let mut buffer = [0; ENCLOSURES_SIZE];
            let (message, descriptors) = self.channel.receive(&mut buffer).ok()?;
            self.accept(Enclosures::parse(message)?.0, descriptors)?;
            position()
        };
        let position = position().or_else(ask).ok_or(libc::EIO)?;
        match &self.lent.borrow()[position] {
            (_, Enclosed::Closed, _) => Err(libc::EBADF),
            (_, _, descriptor) => work(descriptor.as_ref()),
        }
    }
}

impl FileClient for Client<'_> {
    fn file_policy(&self) -> Option<&Policy> {
        Some(self.policy)
    }

    fn state(&self) -> &FileState {
        &self.state
    }

    fn lend(&self, number: i32) -> Result<Lent, Errno> {
        if number < 0 {
            return Err(libc::EBADF);
        }
        self.with_lent(number, |descriptor| {
            Ok(descriptor.map_or(Lent::HostStream, |it| Lent::Own(it.as_raw_fd() as usize)))
        })
    }

    /// Only the worker could open the list, since nobody may trace it.
    fn maps(&self) -> Result<Vec<u8>, Errno> {
        let read = |list: &OwnedFd| -> io::Result<_> {
            let (mut list, mut text) = (File::from(list.try_clone()?), Vec::new());
            list.rewind()?;
            list.take(MOST_VIEW_BYTES as u64 + 1).read_to_end(&mut text).map(|_| text)
        };
        // The copies of any other file would be memory that nothing bounds.
        let is_list = |list: &&OwnedFd| {
            fstatfs(list).is_ok_and(|it| it.f_type == PROC_SUPER_MAGIC)
                && paths::location(list.as_raw_fd() as usize).is_ok_and(|it| it.ends_with("maps"))
        };
        self.with_lent(MAPS, |list| {
            read(list.filter(is_list).ok_or(libc::EIO)?).map_err(|_| libc::EIO)
        })
    }

    fn id(&self) -> i32 {
        self.worker_id
    }

    /// A worker's end does not wait for its broker.
    fn is_stopped(&self) -> bool {
        false
    }

    fn fatal_calls(&self) -> &[i64] {
        self.fatal_calls
    }

    fn report(&self, RefusedCall { errno, remedy, path, .. }: RefusedCall<'_>) {
        // If the worker has gone, the answer will fail too.
        let _ = self.channel.send(ToWorker::Refused { errno, remedy, path }, None);
    }
}
