//! What a guest asks of a stream, and the side that has the stream.
//!
//! To the host a stream is a callback, so it passes through nested calls as one. Each request is one
//! call of `read`, `write`, `flush` or `seek`:
//!
//! ```text
//! request: | operation, and the room for the answer | operand | the bytes to write             |
//! answer:  | whether it has failed                  | result  | the bytes read, or the error   |
//! ```

use std::io::{self, Read, Seek, SeekFrom, Write};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::{bulk_copy, fork};
use sandgate_core::protocol::cursor::{Reader, Writer, invalid};
use sandgate_core::protocol::{Mailbox, Payload};
use serde_fast::{Error, Sink, Source};

use super::errors::WireError;

/// The length of the two numbers that start a request or an answer.
pub const HEADER: usize = 2 * size_of::<u64>();
/// The most bytes in one request or answer. Their copies all stay in a core's own cache.
pub const MOST_ROOM: usize = HEADER + (128 << 10);

/// A reader that can seek. Rust has no `dyn Read + Seek`.
///
/// Whatever implements [`Read`] and [`Seek`] implements it.
///
/// ```
/// use std::io::{self, Cursor, SeekFrom};
///
/// use sandgate::{ReadSeek, sandboxed};
///
/// #[sandboxed]
/// fn trailer(input: &mut dyn ReadSeek) -> io::Result<[u8; 3]> {
///     let mut bytes = [0; 3];
///     input.seek(SeekFrom::End(-3))?;
///     input.read_exact(&mut bytes)?;
///     Ok(bytes)
/// }
///
/// assert_eq!(&trailer(&mut Cursor::new("%PDF-1.7 %%EOF"))?, b"EOF");
/// # io::Result::Ok(())
/// ```
pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek + ?Sized> ReadSeek for T {}

/// One call of a stream's method.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    Read(usize),
    Write(&'a [u8]),
    Flush,
    Seek(SeekFrom),
}

const READ: u8 = 0;
const WRITE: u8 = 1;
const FLUSH: u8 = 2;
const SEEK_FROM_START: u8 = 3;
const SEEK_FROM_END: u8 = 4;
const SEEK_FROM_CURRENT: u8 = 5;

impl Operation<'_> {
    /// Writes the request of a guest that has `room` bytes for the answer.
    #[inline]
    pub fn write(self, room: usize, writer: &mut Writer<'_>) -> Result<(), Error> {
        let (code, operand, bytes): (_, _, &[u8]) = match self {
            Self::Read(len) => (READ, len as u64, &[]),
            Self::Write(bytes) => (WRITE, 0, bytes),
            Self::Flush => (FLUSH, 0, &[]),
            Self::Seek(SeekFrom::Start(to)) => (SEEK_FROM_START, to, &[]),
            Self::Seek(SeekFrom::End(by)) => (SEEK_FROM_END, by as u64, &[]),
            Self::Seek(SeekFrom::Current(by)) => (SEEK_FROM_CURRENT, by as u64, &[]),
        };
        write_message(room << 8 | usize::from(code), operand, bytes, writer)
    }

    /// Reads the answer, and leaves `reader` at the bytes that were read. A count is within bounds.
    #[inline]
    pub fn read_answer(self, reader: &mut Reader<'_>) -> Result<io::Result<u64>, Error> {
        let (has_failed, result) = (reader.word()? != 0, u64::from_ne_bytes(reader.read_array()?));
        if has_failed {
            let error: WireError = serde_fast::from_slice(&reader.to_vec(reader.remaining())?)?;
            return Ok(Err(error.into_io()));
        }
        let (most, attached) = match self {
            Self::Read(len) => (len as u64, result),
            Self::Write(bytes) => (bytes.len() as u64, 0),
            Self::Flush | Self::Seek(_) => (u64::MAX, 0),
        };
        if result > most || attached != reader.remaining() as u64 {
            return Err(invalid("a stream's answer does not fit its request"));
        }
        Ok(Ok(result))
    }
}

#[inline]
fn write_message(
    first: usize,
    second: u64,
    bytes: &[u8],
    writer: &mut Writer<'_>,
) -> Result<(), Error> {
    writer.word(first)?;
    writer.write(&second.to_ne_bytes())?;
    writer.write_bulk(bytes)
}

/// A caller's stream, with what it lets a guest do.
pub enum LentStream<'a> {
    Read(&'a mut dyn Read),
    Write(&'a mut dyn Write),
    ReadSeek(&'a mut dyn ReadSeek),
}

impl LentStream<'_> {
    /// Carries out a guest's request, and writes the answer in its place. Returns the length of that.
    ///
    /// The stream sees only `buffer`, which must hold nothing but zeros and this stream's own bytes.
    pub fn serve(
        self,
        buffer: &mut Vec<u8>,
        mailbox: &Mailbox,
        request: Payload,
    ) -> Outcome<usize> {
        let mut reader = mailbox.reader(request)?;
        let (first, operand) = (reader.word()?, u64::from_ne_bytes(reader.read_array()?));
        let (code, room) = (first as u8, (first >> 8).min(MOST_ROOM).min(mailbox.limit()));
        let len = if code == WRITE { reader.remaining() } else { reader.end().map(|()| 0)? };
        let len = if code == READ { operand as usize } else { len };
        let Some(room) = room.checked_sub(HEADER).filter(|room| len <= *room) else {
            return Err(Cause::bad_reply(format_args!("{len} bytes for a stream at once")));
        };
        let (bytes, generation) = (place(buffer, len, reader.skip(0)?.addr()), fork::generation());
        let counted = |count: usize| {
            assert!(count <= len, "a stream was given {len} bytes, and returned {count}");
            count as u64
        };
        let result = match (self, code) {
            (Self::Read(stream), READ) => stream.read(bytes).map(counted),
            (Self::ReadSeek(stream), READ) => stream.read(bytes).map(counted),
            (Self::Write(stream), WRITE) => {
                reader.read_bytes(bytes)?;
                stream.write(bytes).map(counted)
            }
            (Self::Write(stream), FLUSH) => stream.flush().map(|()| 0),
            (Self::ReadSeek(stream), SEEK_FROM_START) => stream.seek(SeekFrom::Start(operand)),
            (Self::ReadSeek(stream), SEEK_FROM_END) => stream.seek(SeekFrom::End(operand as i64)),
            (Self::ReadSeek(stream), SEEK_FROM_CURRENT) => match operand {
                // A `BufReader` keeps its buffer for this one.
                0 => stream.stream_position(),
                by => stream.seek(SeekFrom::Current(by as i64)),
            },
            _ => return Err(Cause::bad_reply("an operation that the stream was not lent for")),
        };
        if generation != fork::generation() {
            let text = "a stream forked, and the guest belongs to the parent";
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        let mut writer = mailbox.writer(request.offset);
        match result {
            Ok(count) if code == READ => {
                write_message(0, count, &bytes[..count as usize], &mut writer)
            }
            Ok(result) => write_message(0, result, &[], &mut writer),
            Err(error) => write_message(1, 0, &encode_to_fit(&error, room)?, &mut writer),
        }?;
        Ok(writer.payload().len)
    }
}

/// The `len` bytes of `buffer` that are quickest to copy to the address `to`.
fn place(buffer: &mut Vec<u8>, len: usize, to: usize) -> &mut [u8] {
    let is_long = len >= bulk_copy::SHORTEST;
    let needed = if is_long { len + bulk_copy::MOST_SKIPPED } else { len };
    buffer.resize(needed.max(buffer.len()), 0);
    let skip = if is_long { bulk_copy::best_skip(buffer.as_ptr().addr(), to) } else { 0 };
    &mut buffer[skip..][..len]
}

/// An error that is too long for `room` keeps its kind and the start of its text.
#[cold]
fn encode_to_fit(error: &io::Error, room: usize) -> Outcome<Vec<u8>> {
    let encode = |error: &io::Error| serde_fast::to_vec(&WireError::of(error));
    let whole = encode(error)?;
    if whole.len() <= room {
        return Ok(whole);
    }
    let with_text = |text: &str| encode(&io::Error::new(error.kind(), format!("{text}...")));
    let Some(most) = room.checked_sub(with_text("")?.len()) else {
        let text = "max_message leaves no room for a stream's error";
        return Err(Cause::new(FaultKind::TooLarge, text));
    };
    let text = error.to_string();
    let start = (0..=most.min(text.len())).rev().find_map(|end| text.get(..end));
    Ok(with_text(start.unwrap_or_default())?)
}
