//! The buffering of one call's streams.
//!
//! The caller's streams must see the operations in the body's order, and lose nothing. So whatever
//! the body does with one stream, or asks of the host, first *settles* the others: it delivers the
//! writes that they have gathered, and seeks back over what they have read ahead.

use std::io::{self, ErrorKind, SeekFrom};

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest::{self, UpcallChannel};
use sandgate_core::protocol::{Payload, ToGuest, ToHost};
use serde_fast::Error;

use crate::guest::upcalls::wrong_answer;
use crate::values::stream::{HEADER, Operation};

/// Buffering starts after this many writes that were taken whole, or reads in a row. Until then the
/// stream shows how it behaves, and a body that only looks at a header reads nothing ahead.
const TRIAL: usize = 8;

/// How a body has been given the error that keeps a stream from being settled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Told {
    No,
    /// Outside, a `write` would have failed first. A body that checks only those has missed it.
    ByFlush,
    ByUse,
}

/// What a guest knows of one stream.
pub struct Stream {
    id: usize,
    /// The number of its callback.
    number: usize,
    /// The error with which another's settling of it has failed, until the body has been given that.
    unreported: Option<io::Error>,
    told: Told,

    gathered: Vec<u8>,
    /// How many writes it has taken whole. `None` once it has not.
    whole_writes: Option<usize>,

    /// How far the caller's stream is ahead of the body.
    ahead: usize,
    /// How many reads have come in a row, and their bytes. No more than that is read ahead, which
    /// bounds what is read in vain.
    run: (usize, usize),
    /// `None` until it has been tried.
    can_seek_back: Option<bool>,
}

impl Stream {
    pub fn new(id: usize, number: usize, has_seek: bool) -> Self {
        Self {
            id,
            number,
            unreported: None,
            told: Told::No,
            gathered: Vec::new(),
            whole_writes: Some(0),
            ahead: 0,
            run: (0, 0),
            can_seek_back: (!has_seek).then_some(false),
        }
    }

    #[inline]
    fn is_settled(&self) -> bool {
        self.gathered.is_empty() && self.ahead == 0
    }

    /// It may be repeated after an error.
    fn settle(&mut self, caller: &mut Caller) -> io::Result<()> {
        if self.ahead != 0 {
            caller.seek(self.number, SeekFrom::Current(-(self.ahead as i64)))?;
            self.ahead = 0;
        }
        let (mut sent, mut result) = (0, Ok(()));
        while sent < self.gathered.len() && result.is_ok() {
            match caller.ask(self.number, Operation::Write(&self.gathered[sent..])) {
                Ok(0) => result = Err(io::Error::new(ErrorKind::WriteZero, WRITE_ZERO)),
                Ok(count) => sent += count as usize,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => result = Err(error),
            }
        }
        self.gathered.drain(..sent);
        result.inspect_err(|_| self.whole_writes = None)
    }

    /// Settles it on behalf of the body, which gets the error.
    #[inline]
    fn settle_for_body(&mut self, caller: &mut Caller, how: Told) -> io::Result<()> {
        if self.is_settled() {
            return Ok(());
        }
        let result = self.unreported.take().map_or_else(|| self.settle(caller), Err);
        self.told =
            if result.as_ref().is_err_and(is_lasting) { self.told.max(how) } else { Told::No };
        result
    }

    /// Settles it before something else is done, which has no use for the error.
    #[inline]
    fn give_way(&mut self, caller: &mut Caller) {
        self.run = (0, 0);
        if !self.is_settled() && self.unreported.is_none() && self.told == Told::No {
            self.unreported = self.settle(caller).err().filter(is_lasting);
        }
    }

    pub fn read(&mut self, caller: &mut Caller, buffer: &mut [u8]) -> io::Result<usize> {
        let len = buffer.len().min(caller.most());
        // A read that the rest would not fill is made anew, since outside it would not be short.
        let count = if (1..=self.ahead).contains(&buffer.len()) && caller.has_bytes_of(self.number)
        {
            buffer.len()
        } else {
            self.settle_for_body(caller, Told::ByUse)?;
            let wanted = self.len_to_ask_for(caller, len);
            self.ahead = caller.ask(self.number, Operation::Read(wanted))? as usize;
            len.min(self.ahead)
        };
        caller.copy_read(self.ahead, &mut buffer[..count]);
        self.ahead -= count;
        self.run = (self.run.0.saturating_add(1), self.run.1.saturating_add(count));
        Ok(count)
    }

    /// A multiple of `len`, so that reads of one size use it up.
    fn len_to_ask_for(&mut self, caller: &mut Caller, len: usize) -> usize {
        let reads = self.run.1.min(caller.most()).checked_div(len).unwrap_or(0);
        let reads_ahead = self.run.0 >= TRIAL
            && reads > 1
            && *self.can_seek_back.get_or_insert_with(|| caller.can_seek_back(self.number));
        if reads_ahead { reads * len } else { len }
    }

    pub fn write(&mut self, caller: &mut Caller, bytes: &[u8]) -> io::Result<usize> {
        let most = caller.most();
        let gathers = self.whole_writes >= Some(TRIAL) && (1..most / 4).contains(&bytes.len());
        if !gathers || self.gathered.len() + bytes.len() > most {
            self.settle_for_body(caller, Told::ByUse)?;
        }
        if gathers {
            self.gathered.extend_from_slice(bytes);
            return Ok(bytes.len());
        }
        let bytes = &bytes[..bytes.len().min(most)];
        let result = caller.ask(self.number, Operation::Write(bytes)).map(|count| count as usize);
        let is_whole = result.as_ref().is_ok_and(|count| *count == bytes.len());
        self.whole_writes = self.whole_writes.filter(|_| is_whole).map(|it| TRIAL.min(it + 1));
        result
    }

    pub fn flush(&mut self, caller: &mut Caller) -> io::Result<()> {
        self.settle_for_body(caller, Told::ByFlush)?;
        caller.ask(self.number, Operation::Flush).map(drop)
    }

    pub fn seek(&mut self, caller: &mut Caller, to: SeekFrom) -> io::Result<u64> {
        self.run = (0, 0);
        self.settle_for_body(caller, Told::ByUse)?;
        caller.ask(self.number, Operation::Seek(to))
    }

    /// Settles it for good. Fails with an error of which the body does not know.
    fn close(mut self, caller: &mut Caller, is_result_ok: bool) -> io::Result<()> {
        let result = self.unreported.take().map_or_else(|| self.settle(caller), Err);
        let is_known = self.told >= if is_result_ok { Told::ByUse } else { Told::ByFlush };
        if is_known { Ok(()) } else { result }
    }
}

/// As `write_all` says it.
const WRITE_ZERO: &str = "failed to write whole buffer";

/// A body that is told to try again does not learn that earlier bytes are at stake.
fn is_lasting(error: &io::Error) -> bool {
    error.kind() != ErrorKind::WouldBlock
}

/// The way to the side that has the streams.
pub struct Caller {
    pub channel: UpcallChannel,
    /// The last answer, which stays in the channel until the next request, and its stream's number.
    last: Option<(usize, Payload)>,
}

impl Caller {
    /// The most bytes in one read or write.
    #[inline]
    fn most(&self) -> usize {
        self.channel.room() - HEADER
    }

    fn ask(&mut self, number: usize, operation: Operation<'_>) -> io::Result<u64> {
        let mut writer = self.channel.writer();
        or_fail(operation.write(self.channel.room(), &mut writer));
        let request = ToHost::Callback { number, arguments: writer.payload() };
        let Some(ToGuest::CallbackReturned(answer)) = self.channel.ask(request) else {
            wrong_answer()
        };
        let result = or_fail(operation.read_answer(&mut or_fail(self.channel.reader(answer))));
        let is_read = result.is_ok() && matches!(operation, Operation::Read(_));
        self.last = is_read.then_some((number, answer));
        result
    }

    /// A seek that the body has not asked for, and so would not repeat.
    fn seek(&mut self, number: usize, to: SeekFrom) -> io::Result<u64> {
        loop {
            match self.ask(number, Operation::Seek(to)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                result => return result,
            }
        }
    }

    /// Tries it. A `File` may be a pipe or a device, and some streams seek only forwards.
    #[cold]
    fn can_seek_back(&mut self, number: usize) -> bool {
        let Ok(here @ 1..) = self.seek(number, SeekFrom::Current(0)) else { return false };
        let there = self.seek(number, SeekFrom::Current(-1)).unwrap_or(here);
        if there != here && self.seek(number, SeekFrom::Start(here)).ok() != Some(here) {
            let text = "a stream has sought back by a byte, and cannot return; pass it as a `Read`";
            guest::fail(&Cause::new(FaultKind::Stream, text));
        }
        there == here - 1
    }

    #[inline]
    fn has_bytes_of(&self, number: usize) -> bool {
        self.last.is_some_and(|(last, _)| last == number)
    }

    /// Fills `buffer` from the last read, of which `left` bytes have not been used.
    #[inline]
    fn copy_read(&self, left: usize, buffer: &mut [u8]) {
        let (_, answer) = self.last.expect("the last request was a read");
        let mut reader = or_fail(self.channel.reader(answer));
        or_fail(reader.skip(answer.len - left));
        or_fail(reader.read_bytes(buffer));
    }
}

#[inline]
fn or_fail<T>(result: Result<T, Error>) -> T {
    result.unwrap_or_else(|error| guest::fail(&Box::<Cause>::from(error)))
}

/// The open streams of one call.
pub struct Streams {
    pub caller: Caller,
    pub open: Vec<Stream>,
}

impl Streams {
    pub fn new(channel: UpcallChannel) -> Self {
        Self { caller: Caller { channel, last: None }, open: Vec::new() }
    }

    /// Settles all but stream `id`, and returns that one if it is open.
    #[inline]
    pub fn turn_to(&mut self, id: usize) -> Option<(&mut Stream, &mut Caller)> {
        let mut found = None;
        for stream in &mut self.open {
            if stream.id == id {
                found = Some(stream);
            } else {
                stream.give_way(&mut self.caller);
            }
        }
        Some((found?, &mut self.caller))
    }

    pub fn settle_all(&mut self) {
        self.open.iter_mut().for_each(|stream| stream.give_way(&mut self.caller));
    }

    pub fn close(&mut self, id: usize, is_result_ok: bool) -> io::Result<()> {
        let closed = self.open.extract_if(.., |stream| stream.id == id).next();
        closed.map_or(Ok(()), |stream| stream.close(&mut self.caller, is_result_ok))
    }
}
