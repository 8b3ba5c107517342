//! Which of a guest's numbers lead to the host's stdout and stderr.
//!
//! The filter traps every call on 1 and 2. At first those hold `/dev/null`, as placeholders for the
//! host's streams. A copy may get any number, where the filter lets writes through. So before a
//! placeholder is copied it is replaced by a socket that the host empties into the stream, and
//! which is known by its inode from then on.

use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use sandgate_core::os::Errno;

use super::output;
use super::state::WorkerGlobals;
use crate::sys::descriptor::{self, FileId};

struct Stream {
    has_placeholder: AtomicBool,
    socket: OnceLock<FileId>,
}

static STREAMS: [Stream; 2] =
    [const { Stream { has_placeholder: AtomicBool::new(true), socket: OnceLock::new() } }; 2];

fn at(number: RawFd) -> Option<&'static Stream> {
    STREAMS.get((number as usize).wrapping_sub(1))
}

fn is_placeholder(number: RawFd) -> bool {
    at(number).is_some_and(|stream| stream.has_placeholder.load(SeqCst))
}

/// 1 or 2, if `number` leads to that stream of the host's.
pub fn behind(number: RawFd) -> Option<usize> {
    if is_placeholder(number) {
        return Some(number as usize);
    }
    STREAMS.iter().find_map(|stream| stream.socket.get())?;
    let file = descriptor::file_id(number).ok()?;
    Some(1 + STREAMS.iter().position(|stream| stream.socket.get() == Some(&file))?)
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
        stream.socket.get_or_init(|| file);
        forget_placeholder(number);
    }
    Ok(())
}
