//! Sends the calls on stdout and stderr to the host. It runs in the signal handler, and does not
//! allocate.

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard};

use nix::sys::socket::MsgFlags;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, lock, syscall};
use sandgate_core::policy::supervise::{GuestThread, Syscall};
use sandgate_core::protocol::logs::LOG_DESCRIPTOR;

use super::hidden::Hidden;
use super::state::{WORKER, WorkerGlobals};
use crate::protocol::output::{ANSWER_SIZE, LARGEST_WRITE, OutputHeader, RESULT_SIZE};
use crate::sys::socket::{self, IoVec};
use crate::sys::{futex, signals};

const VECTORS_IN_A_MESSAGE: usize = 16;

/// Pairs each answer with its request. A handler may take it, because nothing that it guards waits
/// for it and signals are blocked meanwhile, so no thread can meet it twice.
static EXCHANGE: Mutex<()> = Mutex::new(());
/// Whether the guest may have a socket that the host empties.
static HAS_COPY: AtomicBool = AtomicBool::new(false);

/// The sole use of the socket to the host's thread.
pub struct Relay {
    socket: RawFd,
    _exchange: MutexGuard<'static, ()>,
}

impl Relay {
    /// Signals must be blocked.
    pub fn lock(worker: &WorkerGlobals) -> Self {
        ask_for_relay(worker);
        Self::new(worker, lock(&EXCHANGE))
    }

    fn new(worker: &WorkerGlobals, exchange: MutexGuard<'static, ()>) -> Self {
        Self { socket: worker.config.descriptors.number(Hidden::Output), _exchange: exchange }
    }

    /// A socket whose contents the host writes to `stream`.
    pub fn open_copy(&mut self, stream: usize) -> Result<Descriptor, Errno> {
        let header = [libc::SYS_dup as usize, stream, 0];
        let socket = self.exchange(&[vector_of(&header)], &mut [0; RESULT_SIZE])?.file;
        HAS_COPY.store(true, SeqCst);
        socket.ok_or(libc::EMFILE)
    }

    /// A memory file of `size` zeros, which the host counts against the memory limit.
    pub fn create_memory_file(
        &mut self,
        name: &CStr,
        flags: u32,
        size: usize,
    ) -> Result<Descriptor, Errno> {
        let header = [libc::SYS_memfd_create as usize, size, flags as usize];
        let parts = [vector_of(&header), [name.as_ptr() as usize, name.count_bytes() + 1]];
        self.exchange(&parts, &mut [0; RESULT_SIZE])?.file.ok_or(libc::EMFILE)
    }

    fn flush(&mut self) {
        let header = [libc::SYS_fsync as usize, 0, 0];
        if let Ok(answer) = self.exchange(&[vector_of(&header)], &mut [0; RESULT_SIZE]) {
            HAS_COPY.store(answer.result != 0, SeqCst);
        }
    }

    fn exchange<'a>(&mut self, parts: &[IoVec], room: &'a mut [u8]) -> Result<Answer<'a>, Errno> {
        socket::write_vectored(self.socket, parts)?;
        let (len, file) =
            socket::receive_one(self.socket, room, MsgFlags::empty()).map_err(|_| libc::EIO)?;
        let (result, record) = room[..len].split_first_chunk().ok_or(libc::EIO)?;
        Ok(Answer { result: syscall::split(isize::from_ne_bytes(*result))?, record, file })
    }
}

struct Answer<'a> {
    result: usize,
    record: &'a [u8],
    file: Option<Descriptor>,
}

/// Waits until the host has what was written to copies of stdout and stderr, so that it keeps its
/// place among the host's own output.
#[inline]
pub fn flush_copies() {
    #[cold]
    fn flush() {
        let Some(worker) = WORKER.get() else { return };
        signals::postponing(|| Relay::lock(worker).flush());
    }
    if HAS_COPY.load(Relaxed) {
        flush();
    }
}

/// The same in a worker that is ending. A request in progress, perhaps this very thread's, is not
/// waited for.
pub fn flush_copies_at_the_end(worker: &WorkerGlobals) {
    if let (true, Ok(exchange)) = (HAS_COPY.load(SeqCst), EXCHANGE.try_lock()) {
        Relay::new(worker, exchange).flush();
    }
}

/// Notes that the guest has no socket that its host empties.
pub fn forget_copies() {
    HAS_COPY.store(false, SeqCst);
}

/// Has the host start its thread, which it does while it waits for a call's answer.
pub fn ask_for_relay(worker: &WorkerGlobals) {
    if worker.status.needs_relay.swap(1, SeqCst) == 0 {
        futex::wake_all(worker.turn);
    }
}

/// Whether this is one of the calls with which libc starts a thread. That thread may first write
/// between calls, when no host would hear it ask for the relay.
pub fn precedes_a_thread(call: &Syscall) -> bool {
    let [how, set, ..] = call.args;
    call.number == libc::SYS_clone3
        || (call.number == libc::SYS_rt_sigprocmask && how as i32 == libc::SIG_BLOCK && set != 0)
}

/// Sends the host a log record, if `call` submits one.
#[inline]
pub fn submit_record(worker: &WorkerGlobals, call: &Syscall) -> Option<Result<usize, Errno>> {
    let [number, address, len, ..] = call.args;
    let is_record = number == LOG_DESCRIPTOR && call.number == libc::SYS_write;
    (is_record && worker.config.guest.forwards_logs).then(|| {
        let header: OutputHeader = [libc::SYS_write as usize, LOG_DESCRIPTOR, 0];
        let parts = [vector_of(&header), [address, len.min(LARGEST_WRITE)]];
        Relay::lock(worker).exchange(&parts, &mut [0; RESULT_SIZE]).map(|answer| answer.result)
    })
}

/// Carries out a call on stdout or stderr.
pub fn forward(worker: &WorkerGlobals, call: &Syscall) -> Result<usize, Errno> {
    let relay = &mut Relay::lock(worker);
    let [stream, second, third, ..] = call.args;
    let stream = stream as u32 as usize;
    match call.number {
        libc::SYS_write => write(relay, stream, 1, |_| Ok([second, third])),
        libc::SYS_writev if third > libc::UIO_MAXIOV as usize => Err(libc::EINVAL),
        libc::SYS_writev => write(relay, stream, third, |index| {
            let mut vector = [[0; 8]; 2];
            let address = second.wrapping_add(index * size_of::<IoVec>());
            worker.read(address, vector.as_flattened_mut())?;
            Ok(vector.map(usize::from_ne_bytes))
        }),
        libc::SYS_fstat => query(worker, relay, [call.number as usize, stream, 0], second),
        _ => query(worker, relay, [call.number as usize, stream, second as u32 as usize], third),
    }
}

/// Writes `count` vectors in as few messages as hold them.
fn write(
    relay: &mut Relay,
    stream: usize,
    count: usize,
    vector: impl Fn(usize) -> Result<IoVec, Errno>,
) -> Result<usize, Errno> {
    let header: OutputHeader = [libc::SYS_write as usize, stream, 0];
    let (mut index, mut offset, mut written) = (0, 0, 0);
    loop {
        let (mut parts, mut len) = ([[0; 2]; 1 + VECTORS_IN_A_MESSAGE], 0);
        parts[0] = vector_of(&header);
        for part in &mut parts[1..] {
            if index == count || len == LARGEST_WRITE {
                break;
            }
            let [address, size] = vector(index)?;
            let taken = size.saturating_sub(offset).min(LARGEST_WRITE - len);
            *part = [address.wrapping_add(offset), taken];
            (len, offset) = (len + taken, offset + taken);
            if offset >= size {
                (index, offset) = (index + 1, 0);
            }
        }
        match relay.exchange(&parts, &mut [0; RESULT_SIZE]).map(|answer| answer.result) {
            Ok(done) if done == len && index < count => written += done,
            Ok(done) => return Ok(written + done),
            Err(errno) => return if written == 0 { Err(errno) } else { Ok(written) },
        }
    }
}

/// Copies the record that the host answers with to `address`.
fn query(
    worker: &WorkerGlobals,
    relay: &mut Relay,
    header: OutputHeader,
    address: usize,
) -> Result<usize, Errno> {
    let mut answer = [0; ANSWER_SIZE];
    let Answer { result, record, .. } = relay.exchange(&[vector_of(&header)], &mut answer)?;
    worker.write(address, record).map(|()| result)
}

fn vector_of(header: &OutputHeader) -> IoVec {
    [header.as_ptr() as usize, size_of::<OutputHeader>()]
}
