//! Writes and reads one payload in a mailbox.
//!
//! The other side may change the memory at any time. So a [`Reader`] copies each byte out once,
//! and whoever uses it validates the copy.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use serde_fast::{Budget, Error, ErrorKind, Run, Sharing, Sink, Source};

use super::mailbox::{Mailbox, no_room};
use super::{Payload, RunPlace, ToHost};
use crate::os::bulk_copy;
use crate::os::mapping::fill_block;
use crate::os::read_once::{copy_once, read_once};

/// Has the host fetch runs at once, while the value that holds them is certain to be alive.
pub type SendRun = fn(ToHost);

/// Fewer bytes are quicker to copy twice than to send apart.
const WORTH_A_MESSAGE: usize = 16 << 10;

/// Appends to a payload.
pub struct Writer<'a> {
    mailbox: &'a Mailbox,
    offset: usize,
    len: usize,
    /// The payload's address. Invariant: `room` bytes from here are mapped, and `len <= room`.
    start: *mut u8,
    room: usize,
    /// What the message limit leaves after the runs that were sent apart.
    allowed: usize,
    send_run: Option<SendRun>,
    sharing: Sharing,
}

impl<'a> Writer<'a> {
    #[inline]
    pub(crate) fn new(mailbox: &'a Mailbox, offset: usize) -> Self {
        let allowed = mailbox.limit();
        let room = mailbox.reached().saturating_sub(offset).min(allowed);
        Self {
            mailbox,
            offset,
            len: 0,
            start: mailbox.address_of(offset),
            room,
            allowed,
            send_run: None,
            sharing: Sharing::default(),
        }
    }

    /// Lets long runs travel apart from the payload.
    #[inline]
    pub fn send_runs_with(&mut self, send_run: SendRun) {
        self.send_run = Some(send_run);
    }

    /// The limit on the nesting of each value.
    #[inline]
    pub fn max_depth(&self) -> usize {
        self.mailbox.budget().max_depth()
    }

    /// What the values since the last call hold that can change, or be shared, behind a `&`.
    #[inline]
    pub fn take_sharing(&mut self) -> Sharing {
        std::mem::take(&mut self.sharing)
    }

    /// Appends `count` bytes that the caller fills in, or that stay as they are.
    #[inline(always)]
    pub fn claim(&mut self, count: usize) -> Result<*mut u8, Error> {
        if count > self.room - self.len {
            Self::grow(self.mailbox, self.offset, self.len.saturating_add(count), self.allowed)?;
            self.start = self.mailbox.address_of(self.offset);
            self.room = (self.mailbox.reached() - self.offset).min(self.allowed);
        }
        let at = self.start.wrapping_add(self.len);
        self.len += count;
        Ok(at)
    }

    /// Makes room for `len` bytes. It takes no `&mut self`, so that a writer can live in registers.
    #[cold]
    fn grow(mailbox: &Mailbox, offset: usize, len: usize, allowed: usize) -> Result<(), Error> {
        if len > allowed {
            return Err(too_large(mailbox.limit()));
        }
        mailbox.reach(offset + len, true).map_err(no_room)
    }

    /// Counts bytes that travel apart from the payload against the message limit.
    #[inline]
    pub fn charge(&mut self, count: usize) -> Result<(), Error> {
        if count > self.allowed - self.len {
            return Err(too_large(self.mailbox.limit()));
        }
        self.allowed -= count;
        self.room = self.room.min(self.allowed);
        Ok(())
    }

    /// Pads with zeros until the next byte's address is a multiple of `align`, at most 64.
    #[inline]
    pub fn align(&mut self, align: usize) -> Result<(), Error> {
        let padding = (self.start as usize + self.len).wrapping_neg() % align;
        self.write(&[0; 64][..padding])
    }

    /// Appends a number.
    #[inline]
    pub fn word(&mut self, word: usize) -> Result<(), Error> {
        self.write(&word.to_ne_bytes())
    }

    /// Like `write`, for one of many long payloads that go to the same place.
    #[inline]
    pub fn write_bulk(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let to = self.claim(bytes.len())?;
        // SAFETY: `claim` vouches for the destination, which `bytes` does not overlap, as in `write`.
        unsafe { bulk_copy::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// For many small writes, by code that is not inlined here.
    #[inline]
    pub fn appender(&mut self) -> Appender<'_, 'a> {
        let (next, end) = self.free_room();
        Appender { next, end, writer: self }
    }

    #[inline]
    fn free_room(&self) -> (*mut u8, *mut u8) {
        (self.start.wrapping_add(self.len), self.start.wrapping_add(self.room))
    }

    /// Appends all that `reader` has left.
    pub fn relay(&mut self, reader: &mut Reader<'_>) -> Result<(), Error> {
        let count = reader.remaining();
        let (to, from) = (self.claim(count)?, reader.skip(count)?);
        // SAFETY: both cursors have just vouched for `count` bytes. `copy` allows an overlap.
        unsafe { std::ptr::copy(from, to, count) };
        Ok(())
    }

    /// Where the bytes so far lie.
    #[inline]
    pub fn payload(&self) -> Payload {
        Payload { offset: self.offset, len: self.len }
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let to = self.claim(bytes.len())?;
        // SAFETY: `claim` vouches for the destination. A slice that borrows from the mailbox lies
        // in a request, and payloads that are written while it lives start behind that request.
        unsafe { serde_fast::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    #[inline]
    fn position(&self) -> usize {
        self.len
    }

    #[inline]
    fn patch(&mut self, position: usize, bytes: &[u8]) {
        assert!(position <= self.len && bytes.len() <= self.len - position);
        // SAFETY: the range was just checked to lie in the part that has been claimed.
        unsafe { std::ptr::copy(bytes.as_ptr(), self.start.add(position), bytes.len()) };
    }

    #[inline]
    fn offer_run(&mut self, bytes: &[u8], align: usize) -> Result<bool, Error> {
        let Some(send_run) = self.send_run.filter(|_| bytes.len() >= WORTH_A_MESSAGE) else {
            return Ok(false);
        };
        self.charge(bytes.len())?;
        let (address, len) = (bytes.as_ptr() as usize, bytes.len());
        send_run(ToHost::Run { address, len, align: align as u16 });
        Ok(true)
    }

    #[inline]
    fn offer_rows<'r>(
        &mut self,
        rows: impl Iterator<Item = &'r [u8]>,
        align: usize,
    ) -> Result<bool, Error> {
        let Some(send_run) = self.send_run else { return Ok(false) };
        let table: Vec<RunPlace> = rows.map(|row| [row.as_ptr() as usize, row.len()]).collect();
        let total = table.iter().map(|[_, len]| len).sum();
        if total < WORTH_A_MESSAGE {
            return Ok(false);
        }
        self.charge(total)?;
        let (address, count) = (table.as_ptr() as usize, table.len());
        send_run(ToHost::RunTable { address, count, align: align as u16 });
        Ok(true)
    }

    #[inline]
    fn note_sharing(&mut self, sharing: Sharing) {
        self.sharing.add(sharing);
    }
}

/// A [`Writer`]'s free room, which is quicker to reach than through a reference to it. The writer
/// learns what was written when this is dropped.
pub struct Appender<'w, 'a> {
    /// Invariant: these lie in the writer's room, in this order.
    next: *mut u8,
    end: *mut u8,
    writer: &'w mut Writer<'a>,
}

impl Appender<'_, '_> {
    /// Appends `bytes`.
    #[inline(always)]
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        if bytes.len() > self.end.addr() - self.next.addr() {
            Self::grow(self.writer, self.next, bytes.len())?;
            (self.next, self.end) = self.writer.free_room();
        }
        let to = self.next;
        self.next = to.wrapping_add(bytes.len());
        // SAFETY: the writer's room is mapped, and has these bytes left. They do not overlap
        // `bytes`, as in the writer's own `write`.
        unsafe { serde_fast::copy(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// Makes room for `count` bytes after `next`. The payload stays where it is if that fails.
    #[cold]
    fn grow(writer: &mut Writer<'_>, next: *mut u8, count: usize) -> Result<(), Error> {
        writer.len = next.addr() - writer.start.addr();
        writer.claim(count).map(|_| writer.len -= count)
    }
}

impl Drop for Appender<'_, '_> {
    #[inline]
    fn drop(&mut self) {
        self.writer.len = self.next.addr() - self.writer.start.addr();
    }
}

/// The error for a message of more than `limit` bytes.
#[cold]
pub fn too_large(limit: usize) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format_args!("the message has more than the {limit} bytes that max_message allows"),
    )
}

/// Consumes a payload.
pub struct Reader<'a> {
    /// Invariant: `len` bytes from here are mapped for `'a`, and `position <= len`.
    start: *mut u8,
    len: usize,
    position: usize,
    runs: Option<&'a mut VecDeque<Run>>,
    mailbox: &'a Mailbox,
}

impl<'a> Reader<'a> {
    /// Reads `len` bytes at `start`, within the limits of `mailbox`.
    ///
    /// # Safety
    /// The range must stay readable for `'a`.
    #[inline]
    pub(crate) unsafe fn new(start: *mut u8, len: usize, mailbox: &'a Mailbox) -> Self {
        Self { start, len, position: 0, runs: None, mailbox }
    }

    /// Adds the runs that travelled apart from the payload.
    #[inline]
    pub fn with_runs(self, runs: &'a mut VecDeque<Run>) -> Self {
        Self { runs: Some(runs), ..self }
    }

    /// What the whole message may decode to.
    #[inline]
    pub fn budget(&self) -> Budget {
        self.mailbox.budget()
    }

    /// How many bytes have been consumed.
    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    /// The address of bytes that have been consumed.
    #[inline]
    pub fn consumed(&self, position: usize, count: usize) -> Option<*const u8> {
        (position <= self.position && count <= self.position - position)
            .then(|| self.start.wrapping_add(position).cast_const())
    }

    /// Consumes `count` bytes and returns their address.
    #[inline]
    pub fn skip(&mut self, count: usize) -> Result<*mut u8, Error> {
        if count > self.remaining() {
            return Err(invalid("the message ends too early"));
        }
        let at = self.start.wrapping_add(self.position);
        self.position += count;
        Ok(at)
    }

    /// Skips the padding that [`Writer::align`] wrote.
    #[inline]
    pub fn align(&mut self, align: usize) -> Result<(), Error> {
        self.skip((self.start as usize + self.position).wrapping_neg() % align).map(drop)
    }

    /// Consumes a number.
    #[inline]
    pub fn word(&mut self) -> Result<usize, Error> {
        self.read_array().map(usize::from_ne_bytes)
    }

    /// Copies `count` bytes out, and lends them to `work`. A few need no allocation.
    #[inline]
    pub fn with_copy<R>(
        &mut self,
        count: usize,
        work: impl FnOnce(&mut Self, &[u8]) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut few = [MaybeUninit::uninit(); 512];
        let bytes = match few.get_mut(..count) {
            Some(few) => {
                self.read_into(few)?;
                // SAFETY: `read_into` has initialised `count` bytes.
                unsafe { std::slice::from_raw_parts(few.as_ptr().cast(), count) }
            }
            None => &self.to_vec(count)?[..],
        };
        work(self, bytes)
    }

    /// Fills `bytes` with a copy.
    #[inline]
    pub fn read_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the two types have one layout, and `read_into` writes only initialised bytes.
        self.read_into(unsafe { &mut *(std::ptr::from_mut(bytes) as *mut [MaybeUninit<u8>]) })
    }

    /// Copies `count` bytes out.
    pub fn to_vec(&mut self, count: usize) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(count.min(self.remaining()))
            .map_err(|error| Error::new(ErrorKind::TooLarge, error))?;
        let spare = bytes
            .spare_capacity_mut()
            .get_mut(..count)
            .ok_or_else(|| invalid("the message ends too early"))?;
        self.read_into(spare)?;
        // SAFETY: `read_into` has initialised `count` bytes.
        unsafe { bytes.set_len(count) };
        Ok(bytes)
    }

    /// Checks that nothing is left.
    #[inline(always)]
    pub fn end(&self) -> Result<(), Error> {
        let spare_runs = self.runs.as_ref().is_some_and(|runs| !runs.is_empty());
        if self.remaining() != 0 || spare_runs {
            Err(invalid(
                "the message is too long, or a type in it reads another form than it writes",
            ))
        } else {
            Ok(())
        }
    }
}

// SAFETY: `read_into` fills all of its destination or fails, and both readers go through
// `read_once`, whose results do not change with the source.
unsafe impl Source for Reader<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.len - self.position
    }

    #[inline]
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let from = self.skip(N)?;
        // SAFETY: `skip` vouches for `N` bytes.
        Ok(unsafe { read_once(from) })
    }

    #[inline]
    fn read_into(&mut self, destination: &mut [MaybeUninit<u8>]) -> Result<(), Error> {
        let from = self.skip(destination.len())?;
        let to = destination.as_mut_ptr().cast::<u8>();
        fill_block(to, destination.len(), move |offset, count| {
            // SAFETY: `skip` vouches for the source, of which this is a part. A `&mut` cannot point
            // into a message being read.
            unsafe { copy_once(from.add(offset), to.add(offset), count) };
            true
        });
        Ok(())
    }

    #[inline]
    fn take_run(&mut self) -> Option<Run> {
        self.runs.as_mut()?.pop_front()
    }
}

/// The error for a message that makes no sense.
#[cold]
pub fn invalid(text: &str) -> Error {
    Error::new(ErrorKind::Invalid, text)
}

#[cfg(test)]
mod tests;
