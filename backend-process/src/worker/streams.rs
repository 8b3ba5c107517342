//! Which of a guest's numbers lead to the host's stdout and stderr.
//!
//! The filter traps every call on 1 and 2. At first those hold `/dev/null`, as placeholders for the
//! host's streams. A copy may get any number, where the filter lets writes through. So before a
//! placeholder is copied it is replaced by a socket that the host empties into the stream, and
//! which is known by its inode from then on.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use sandgate_core::os::Errno;

use super::output;
use super::state::WorkerGlobals;
use crate::sys::descriptor::{self, FileId};

struct Stream {
    has_placeholder: AtomicBool,
    /// The socket's [`FileId`]. No inode is 0.
    socket: [AtomicU64; 2],
}

impl Stream {
    const fn new() -> Self {
        Self { has_placeholder: AtomicBool::new(true), socket: [const { AtomicU64::new(0) }; 2] }
    }

    fn socket(&self) -> Option<FileId> {
        let inode = self.socket[1].load(SeqCst);
        (inode != 0).then(|| [self.socket[0].load(SeqCst), inode])
    }

    fn set_socket(&self, file: FileId) {
        self.socket.iter().zip(file).for_each(|(place, word)| place.store(word, SeqCst));
    }
}

static STREAMS: [Stream; 2] = [const { Stream::new() }; 2];

fn at(number: RawFd) -> Option<&'static Stream> {
    STREAMS.get((number as usize).wrapping_sub(1))
}

pub fn is_placeholder(number: RawFd) -> bool {
    at(number).is_some_and(|stream| stream.has_placeholder.load(SeqCst))
}

/// 1 or 2, if `number` leads to that stream of the host's.
pub fn behind(number: RawFd) -> Option<usize> {
    if is_placeholder(number) {
        return Some(number as usize);
    }
    STREAMS.iter().find_map(Stream::socket)?;
    let file = descriptor::file_id(number).ok()?;
    Some(1 + STREAMS.iter().position(|stream| stream.socket() == Some(file))?)
}

/// Notes that the guest closes or replaces `number`.
pub fn forget_placeholder(number: RawFd) {
    if let Some(stream) = at(number) {
        stream.has_placeholder.store(false, SeqCst);
    }
}

/// Sees to it that a copy of `number` leads where `number` does.
pub fn prepare_copy(worker: &WorkerGlobals, number: RawFd) -> Result<(), Errno> {
    let Some(stream) = at(number).filter(|_| is_placeholder(number)) else { return Ok(()) };
    let mut relay = output::Relay::lock(worker);
    // Another thread may have been first.
    if is_placeholder(number) {
        let socket = relay.open_copy(number as usize)?;
        let file = descriptor::file_id(socket.number() as RawFd)?;
        descriptor::replace(number, &socket)?;
        stream.set_socket(file);
        forget_placeholder(number);
    }
    Ok(())
}

/// In a fork of a template: gives each of its `copies`, a number with its stream, a socket that this
/// worker's host empties.
pub fn renew_copies(worker: &WorkerGlobals, copies: &[(RawFd, usize)]) -> Result<(), Errno> {
    output::forget_copies();
    for (stream, state) in (1..).zip(&STREAMS) {
        state.set_socket([0; 2]);
        let mut numbers = copies.iter().filter(|(_, behind)| *behind == stream).peekable();
        if numbers.peek().is_some() {
            let socket = output::Relay::lock(worker).open_copy(stream)?;
            numbers.try_for_each(|(number, _)| descriptor::replace(*number, &socket))?;
            state.set_socket(descriptor::file_id(socket.number() as RawFd)?);
        }
    }
    Ok(())
}
