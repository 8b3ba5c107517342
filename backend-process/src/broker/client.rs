//! Serves one request of a worker.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, threads};
use sandgate_core::policy::Policy;
use sandgate_core::policy::files::{self, Answer, FileClient, FileState, Lent, WaitingOpen};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::SyscallError;

use super::channel::Channel;
use crate::protocol::broker::{
    ENCLOSURES_SIZE, Enclosed, Enclosures, MAPS, ToWorker, parse_request,
};

/// Each takes a thread, which waits on if the guest gives up.
const MOST_WAITING_OPENS: usize = 64;
/// Linux allows 65530 mappings by default, and few of their lines are long.
const LARGEST_MAPS: u64 = 64 << 20;

pub struct Client<'a> {
    pub channel: Channel,
    pub worker_id: i32,
    pub policy: &'a Policy,
    pub fatal_calls: &'a [i64],
    pub state: FileState,
    /// What the worker has lent for the request in progress.
    pub lent: RefCell<Vec<(i32, Enclosed, Option<OwnedFd>)>>,
    /// Each waiting open has a copy.
    pub waiting: Arc<()>,
}

impl Client<'_> {
    /// Returns `None` if the worker has gone, or has sent what its supervisor never would.
    pub fn serve_next(&self, buffer: &mut [u8]) -> Option<()> {
        let (message, descriptors) = self.channel.receive(buffer).ok()?;
        let (enclosures, request) = parse_request(message)?;
        self.accept(enclosures, descriptors)?;
        let answer = files::serve(&request, self);
        // Before the answer, so that a guest's `close` after it is the last.
        self.lent.take();
        match answer {
            Ok(Answer::Value(value, bytes)) => {
                self.channel.send(ToWorker::Value(value, &bytes), None)
            }
            Ok(Answer::File(file)) => send_file(&self.channel, Ok(file)),
            Ok(Answer::Duplicate(number)) => self.channel.send(ToWorker::Duplicate(number), None),
            Ok(Answer::Waiting(fifo)) => match self.open_later(fifo) {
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

    /// The other end may be opened by the worker's next request, so this must not wait.
    fn open_later(&self, fifo: WaitingOpen) -> io::Result<OwnedFd> {
        if Arc::strong_count(&self.waiting) > MOST_WAITING_OPENS {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let ((channel, theirs), count) = (Channel::new()?, Arc::clone(&self.waiting));
        threads::spawn_with_stack(c"sandgate fifo", 128 << 10, move || {
            let _ = send_file(&channel, fifo.open());
            drop(count);
        })?;
        Ok(theirs)
    }
}

fn send_file(channel: &Channel, file: Result<Descriptor, Errno>) -> rustix::io::Result<()> {
    match file {
        Ok(file) => {
            channel.send(ToWorker::File, Some(file.as_fd()))?;
            drop(file);
            channel.send(ToWorker::Closed, None)
        }
        Err(errno) => channel.send(ToWorker::Failed(errno), None),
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
            list.take(LARGEST_MAPS).read_to_end(&mut text).map(|_| text)
        };
        self.with_lent(MAPS, |list| read(list.ok_or(libc::EIO)?).map_err(|_| libc::EIO))
    }

    fn id(&self) -> i32 {
        self.worker_id
    }

    fn fatal_calls(&self) -> &[i64] {
        self.fatal_calls
    }

    fn report(&self, RefusedCall { errno, remedy, path, .. }: RefusedCall<'_>) {
        // If the worker has gone, the answer will fail too.
        let _ = self.channel.send(ToWorker::Refused { errno, remedy, path }, None);
    }
}
