//! Sends the calls on paths to the worker's broker. It runs in the signal handler, and does not
//! allocate.

use std::os::fd::RawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use nix::sys::socket::MsgFlags;
use sandgate_core::fault::Termination;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::action::PathCall;
use sandgate_core::policy::files::{FileCall, Request};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallError};

use super::hidden::Hidden;
use super::state::WorkerGlobals;
use crate::protocol::broker::{Enclosed, Enclosures, LARGEST_MESSAGE, MAPS, ToWorker};
use crate::sys::socket;
use crate::wait;

/// Holds the message in transit, and pairs each answer with its request. A handler may take it,
/// because nothing that it guards waits for it and signals are blocked meanwhile.
static EXCHANGE: Mutex<[u8; LARGEST_MESSAGE]> = Mutex::new([0; LARGEST_MESSAGE]);

/// Whether the guest may have changed its working directory or its umask, which its broker keeps.
pub(super) static HAS_CHANGED_BROKER: AtomicBool = AtomicBool::new(false);

const LOST: SyscallError = SyscallError::Terminate(Termination::BrokerLost);
/// Long enough for a broker that slept to wake and answer, which spares the worker a wake-up of its own.
const PATIENCE: Duration = Duration::from_micros(100);

pub(super) enum Progress {
    Done(usize),
    Waiting(WaitingOpen),
}

/// The `open` of a FIFO, whose result comes on a socket of its own.
pub(super) struct WaitingOpen {
    socket: Descriptor,
    closes_on_exec: bool,
}

impl WorkerGlobals {
    pub(super) fn start_file_call(
        &self,
        which: PathCall,
        syscall: &Syscall,
    ) -> Result<Progress, SyscallError> {
        let call = FileCall::decode(which, syscall)?;
        if let Some(result) = call.stat_descriptor(self) {
            return Ok(Progress::Done(result?));
        }
        self.status.has_files.store(1, SeqCst);
        if matches!(which, PathCall::SYS_chdir | PathCall::SYS_fchdir | PathCall::SYS_umask) {
            HAS_CHANGED_BROKER.store(true, SeqCst);
        }
        let closes_on_exec = call.closes_on_exec();
        let mut buffer = lock(&EXCHANGE);
        let len = call.gather(self, &mut *buffer)?;
        let request = Request::parse(&buffer[..len]).ok_or(libc::EINVAL)?;
        self.send_to_broker(request.descriptors(), &buffer[..len])?;
        // The kernel drops a descriptor for which the guest has no number left.
        let mut file = Err(libc::EMFILE);
        let result = loop {
            let (len, enclosed) = wait::eagerly(PATIENCE, libc::EAGAIN, |may_sleep| {
                let flags = if may_sleep { MsgFlags::empty() } else { MsgFlags::MSG_DONTWAIT };
                socket::receive_one(self.broker(), &mut *buffer, flags)
            })
            .map_err(|_| LOST)?;
            file = enclosed.map_or(file, Ok);
            match ToWorker::parse(&buffer[..len]).ok_or(LOST)? {
                ToWorker::Refused { errno, remedy, path } => {
                    self.refused(RefusedCall { number: syscall.number, errno, path, remedy });
                }
                // Another thread may close it meanwhile.
                ToWorker::Lend(number) => self
                    .send_to_broker([Some(number), None], &[])
                    .or_else(|_| self.send_to_broker([None; 2], &[]))?,
                ToWorker::File => {}
                ToWorker::Closed => break self.adopt(file?, closes_on_exec),
                ToWorker::Value(value, bytes) => break call.deliver(bytes, self).and(Ok(value)),
                ToWorker::Duplicate(number) => break self.duplicate(number, closes_on_exec),
                ToWorker::Failed(errno) => break Err(errno),
                ToWorker::Later => {
                    return Ok(Progress::Waiting(WaitingOpen { socket: file?, closes_on_exec }));
                }
                ToWorker::Denied => {
                    return Err(SyscallError::Terminate(Termination::Denied(syscall.number)));
                }
            }
        };
        Ok(Progress::Done(result?))
    }

    /// Returns when the broker has the descriptor. Signals must be blocked.
    pub(super) fn offer_to_broker(&self, number: RawFd) -> Option<()> {
        let mut buffer = lock(&EXCHANGE);
        self.send_to_broker([Some(number), None], &[]).ok()?;
        let (len, _) = socket::receive_one(self.broker(), &mut *buffer, MsgFlags::empty()).ok()?;
        matches!(ToWorker::parse(&buffer[..len]), Some(ToWorker::Value(..))).then_some(())
    }

    fn broker(&self) -> RawFd {
        self.config.descriptors.number(Hidden::Broker)
    }

    /// Sends `request` with what the guest has at these `numbers`.
    fn send_to_broker(
        &self,
        numbers: [Option<i32>; 2],
        request: &[u8],
    ) -> Result<(), SyscallError> {
        let (mut descriptors, mut count) = ([0; 2], 0);
        let enclosures = Enclosures(numbers.map(|number| {
            let number = number?;
            descriptors[count] = match number {
                MAPS if request.is_empty() => self.config.descriptors.number(Hidden::Maps),
                _ if !self.is_open(number) => return Some((number, Enclosed::Closed)),
                _ if self.output_stream(number).is_some() => {
                    return Some((number, Enclosed::HostStream));
                }
                _ => number,
            };
            count += 1;
            Some((number, Enclosed::Descriptor))
        }));
        let parts = [&enclosures.to_bytes()[..], request];
        match socket::send_marked(self.broker(), parts, &descriptors[..count]) {
            Err(libc::EPIPE | libc::ECONNRESET) => Err(LOST),
            sent => Ok(sent?),
        }
    }
}

impl WaitingOpen {
    /// A signal interrupts it as it would the `open` itself.
    pub fn wait(&self) -> Result<(), Errno> {
        socket::await_message(self.socket.number() as RawFd)
    }

    pub fn finish(self, worker: &WorkerGlobals) -> Result<usize, Errno> {
        let (mut buffer, mut file) = ([0; 32], Err(libc::EMFILE));
        loop {
            let number = self.socket.number() as RawFd;
            let (len, enclosed) = socket::receive_one(number, &mut buffer, MsgFlags::empty())?;
            file = enclosed.map_or(file, Ok);
            match ToWorker::parse(&buffer[..len]) {
                Some(ToWorker::File) => {}
                Some(ToWorker::Closed) => break,
                Some(ToWorker::Failed(errno)) => return Err(errno),
                _ => return Err(libc::EIO),
            }
        }
        // The socket has the number that is the file's due.
        drop(self.socket);
        worker.duplicate(file?.number() as RawFd, self.closes_on_exec)
    }
}
