//! The message in which a call reaches the trusted side.
//!
//! ```text
//! | number | five arguments | first path, 0 | second path, 0 | input |
//! ```
//!
//! The number and the arguments decide which of the other parts are there, and the input's size.

use std::ffi::CStr;

use libc::{AT_EMPTY_PATH, AT_FDCWD};

use super::call::{FileCall, LARGEST_ANSWER, Operation, PATH_MAX, TimeUnit};
use crate::os::Errno;
use crate::policy::action::Action;
use crate::policy::supervise::{GuestThread, Syscall};
use crate::policy::table;

const WORD: usize = size_of::<usize>();
const HEADER_SIZE: usize = 6 * WORD;
/// The size of the largest message.
pub const LARGEST_REQUEST: usize = HEADER_SIZE + 2 * PATH_MAX + LARGEST_ANSWER;

/// A call with all that it needs from the guest's memory.
#[derive(Debug)]
pub struct Request<'a> {
    pub(super) call: FileCall,
    /// Empty where the call has none.
    pub(super) paths: [&'a CStr; 2],
    pub(super) input: &'a [u8],
}

/// Copies a path and its zero to the start of `room`, and returns it without the zero.
pub fn copy_path<'a>(
    caller: &impl GuestThread,
    address: usize,
    room: &'a mut [u8],
) -> Result<&'a [u8], Errno> {
    // No piece crosses a page, so what lies behind the path need not be readable.
    const PIECE: usize = 256;
    let (mut len, limit) = (0, room.len().min(PATH_MAX));
    while len < limit {
        let at = address.wrapping_add(len);
        let piece = &mut room[len..limit.min(len + PIECE - at % PIECE)];
        caller.read(at, piece)?;
        if let Some(end) = piece.iter().position(|byte| *byte == 0) {
            return Ok(&room[..len + end]);
        }
        len += piece.len();
    }
    Err(libc::ENAMETOOLONG)
}

impl FileCall {
    /// The most bytes that its message can have.
    pub fn room(&self) -> usize {
        HEADER_SIZE + PATH_MAX * self.paths.iter().flatten().count() + self.input.len
    }

    /// Writes its message to a `buffer` that has [`room`](Self::room), and returns the length. It
    /// neither allocates nor locks.
    pub fn gather(&self, caller: &impl GuestThread, buffer: &mut [u8]) -> Result<usize, Errno> {
        let words = [self.syscall.number as usize].into_iter().chain(self.syscall.args);
        for (place, word) in buffer[..HEADER_SIZE].chunks_mut(WORD).zip(words) {
            place.copy_from_slice(&word.to_ne_bytes());
        }
        let mut len = HEADER_SIZE;
        for address in self.paths.into_iter().flatten() {
            if address == 0 && self.is_stat() && self.lookup & AT_EMPTY_PATH != 0 {
                buffer[len] = 0;
            } else {
                len += copy_path(caller, address, &mut buffer[len..])?.len();
            }
            len += 1;
        }
        if self.input.len != 0 {
            caller.read(self.input.address, &mut buffer[len..][..self.input.len])?;
        }
        Ok(len + self.input.len)
    }

    pub(super) fn is_stat(&self) -> bool {
        matches!(self.operation, Operation::Stat | Operation::Statx { .. })
    }
}

impl<'a> Request<'a> {
    /// Takes nothing but what [`FileCall::gather`] can write. It does not allocate.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = message.split_first_chunk::<HEADER_SIZE>()?;
        let (words, _) = header.as_chunks::<WORD>();
        let word = |index: usize| words.get(index).map_or(0, |word| usize::from_ne_bytes(*word));
        let syscall =
            Syscall { number: word(0) as i64, args: std::array::from_fn(|at| word(1 + at)) };
        let which = table::rules_for(syscall.number).find_map(|rule| match rule.action {
            Action::Files(which) => Some(which),
            _ => None,
        })?;
        let call = FileCall::decode(which, &syscall).ok()?;
        let mut paths = [c""; 2];
        for (path, _) in paths.iter_mut().zip(call.paths).filter(|(_, given)| given.is_some()) {
            *path = CStr::from_bytes_until_nul(&rest[..rest.len().min(PATH_MAX)]).ok()?;
            rest = &rest[path.count_bytes() + 1..];
        }
        (rest.len() == call.input.len).then_some(Self { call, paths, input: rest })
    }

    /// The number of its system call.
    pub fn number(&self) -> i64 {
        self.call.syscall.number
    }

    /// Whether it sets neither of a file's times, for which Linux does not even look for the file.
    pub(super) fn omits_both_times(&self) -> bool {
        let omit = libc::UTIME_OMIT.to_ne_bytes();
        self.call.operation == Operation::SetTimes(TimeUnit::Nanosecond)
            && matches!(self.input.as_chunks().0, [_, read, _, written] if [*read, *written] == [omit; 2])
    }

    /// The guest's descriptors that it is sure to need. A path through `/dev/fd` needs others.
    pub fn descriptors(&self) -> [Option<i32>; 2] {
        if self.omits_both_times() {
            return [None; 2];
        }
        [0, 1].map(|index| {
            let is_absolute = self.paths[index].to_bytes().starts_with(b"/");
            Some(self.call.directories[index]).filter(|number| *number != AT_FDCWD && !is_absolute)
        })
    }
}
