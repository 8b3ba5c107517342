//! A guest's side of the streams that it has been lent.

mod buffers;

use std::cell::RefCell;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::num::NonZeroUsize;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest::{self, Guest, UpcallChannel};
use sandgate_core::os::lock;
use sandgate_core::protocol::ToGuest;
use sandgate_core::protocol::cursor::invalid;
use sandgate_core::protocol::frame::Frame;
use serde_fast::Error;

use self::buffers::{Caller, Stream, Streams};
use crate::values::stream::{HEADER, MOST_ROOM};

type SharedStreams = Arc<Mutex<Streams>>;

thread_local! {
    /// The streams of the call that this thread serves.
    static CURRENT: RefCell<Option<SharedStreams>> = const { RefCell::new(None) };
}

/// Those that other threads may use, by their ids. The guests of the `none` backend share it.
static SENDABLE: Mutex<Vec<(usize, SharedStreams)>> = Mutex::new(Vec::new());

/// What a stream's type allows.
pub struct Abilities {
    pub has_seek: bool,
    pub is_send: bool,
}

/// A stream while its call runs.
pub struct OpenStream {
    id: NonZeroUsize,
}

impl OpenStream {
    /// Opens the stream behind callback `number`, whose owner takes messages of `room` bytes.
    pub fn new(number: usize, room: usize, abilities: Abilities) -> Result<Self, Error> {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let guest = Guest::current().ok_or_else(|| invalid("only a guest receives streams"))?;
        let room = room.min(MOST_ROOM).min(guest.mailbox.limit());
        if room <= HEADER {
            return Err(invalid("a stream with no room for its bytes"));
        }
        let shared = match CURRENT.with_borrow(Clone::clone) {
            Some(shared) => shared,
            // SAFETY: only an open stream and the interceptor use the channel. Each stream is closed
            // before its call's reply, at the latest as it is dropped, and the last removes that.
            None => Arc::new(Streams::new(unsafe { UpcallChannel::open(guest, room) }?).into()),
        };
        let id = NonZeroUsize::MIN.saturating_add(OPENED.fetch_add(1, Relaxed));
        let mut streams = lock(&shared);
        streams.open.push(Stream::new(id.get(), number, abilities.has_seek));
        if abilities.is_send {
            streams.caller.channel.share(guest);
            lock(&SENDABLE).push((id.get(), Arc::clone(&shared)));
        }
        drop(streams);
        CURRENT.set(Some(shared));
        guest.intercept(Some(ask_when_settled));
        Ok(Self { id })
    }

    /// The stream as the body gets it.
    pub fn lend<'a>(&self) -> &'a mut GuestStream {
        // SAFETY: any address but null is valid for a type with no size, and such a reference covers
        // no memory that another could alias.
        unsafe { &mut *ptr::without_provenance_mut(self.id.get()) }
    }

    /// Delivers what is buffered, or fails with an error that the body has not seen.
    pub fn close(&mut self, is_result_ok: bool) -> io::Result<()> {
        let Some(shared) = CURRENT.with_borrow(Clone::clone) else { return Ok(()) };
        lock(&SENDABLE).retain(|(id, _)| *id != self.id.get());
        let mut streams = lock(&shared);
        let result = streams.close(self.id.get(), is_result_ok);
        if streams.open.is_empty() {
            streams.caller.channel.unshare();
            Guest::current().inspect(|guest| guest.intercept(None));
            CURRENT.set(None);
        }
        result
    }
}

/// What a body wrote before it panicked arrives too.
impl Drop for OpenStream {
    fn drop(&mut self) {
        let _ = self.close(false);
    }
}

/// Makes an upcall that is not a stream's, such as a callback or a nested call.
fn ask_when_settled(guest: &Guest, message: Frame) -> Option<ToGuest> {
    let shared = CURRENT.with_borrow(Clone::clone).expect("a stream is open");
    let mut streams = lock(&shared);
    streams.settle_all();
    guest.ask_directly(message)
}

/// What a body's `dyn` points to. Its address is the stream's id, which is never used again. So a
/// pointer that C keeps past the call does not dangle, and leads to no later stream.
pub struct GuestStream(());

impl GuestStream {
    #[inline]
    fn with<R>(&mut self, operation: impl FnOnce(&mut Stream, &mut Caller) -> R) -> R {
        let id = ptr::from_mut(self).addr();
        let run = |shared: &SharedStreams| {
            lock(shared).turn_to(id).map(|(stream, caller)| operation(stream, caller))
        };
        let result = if Guest::current().is_some() {
            CURRENT.with_borrow(|current| current.as_ref().and_then(run))
        } else {
            let found = lock(&SENDABLE).iter().find(|(other, _)| *other == id).cloned();
            found.and_then(|(_, shared)| run(&shared))
        };
        result.unwrap_or_else(|| {
            let text = "a stream was used after its call, or without `+ Send` on another thread";
            guest::fail(&Cause::new(FaultKind::StaleHandle, text))
        })
    }
}

impl Read for GuestStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.with(|stream, caller| stream.read(caller, buffer))
    }
}

impl Write for GuestStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with(|stream, caller| stream.write(caller, bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with(Stream::flush)
    }
}

impl Seek for GuestStream {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with(|stream, caller| stream.seek(caller, to))
    }
}
