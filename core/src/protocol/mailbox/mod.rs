//! The memory that a host and its guest both map.
//!
//! ```text
//! | GuestConfig | LogInterest | CrashLog | the backend's area | Header | payloads ...
//! ```
//!
//! The header and the first 32 bytes of payload share a cache line. The object behind a mailbox is
//! sparse and has its full size from the start; a side maps more of it when a message needs that.
//! A guest's view is *fenced*: what its messages have not needed is inaccessible. An overrun of an
//! argument therefore faults, and cannot fill memory that no limit counts.

mod messages;
mod views;
#[cfg(has_backends)]
mod reuse;

use std::cell::{Cell, RefCell};
use std::io;
use std::mem::offset_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};

use serde_fast::{Budget, Error, ErrorKind};

pub use self::messages::out_of_turn;
use super::cursor::{Reader, Writer};
use super::frame::Header;
use super::guest_config::ConfigWords;
use super::logs::LogInterest;
use super::{CrashLog, GuestConfig, PAYLOAD_ALIGN, Payload};
use crate::os::mapping::{Atomics, MUST_POPULATE, Mapping, is_overcommit_strict, page_size};

const HEADER_AT: usize = size_of::<Preamble>().next_multiple_of(PAYLOAD_ALIGN);
const PAYLOADS_AT: usize = HEADER_AT + size_of::<Header>();
/// How much of a mailbox a side maps at first.
pub const FIRST_VIEW: usize = 256 << 10;

#[repr(C)]
struct Preamble {
    config: ConfigWords,
    log_interest: LogInterest,
    crash_log: CrashLog,
    backend_area: BackendArea,
}

type BackendArea = [AtomicU64; 204];

// SAFETY: every field consists of atomic integers.
unsafe impl Atomics for Preamble {}

/// The size of the object behind a mailbox whose messages have at most `limit` bytes.
///
/// A call's request stays in place while its callbacks and nested calls exchange theirs.
pub fn size_for(limit: usize) -> usize {
    (2 * limit + (2 * limit).min(1 << 30) + FIRST_VIEW).next_multiple_of(FIRST_VIEW)
}

/// The start of a mailbox that every call uses. It is quicker to clear than to fault in again.
pub fn hot_size() -> usize {
    (PAYLOADS_AT + 2048).next_multiple_of(page_size())
}

/// One side's access to the shared memory. It never forms a reference to payload bytes.
pub struct Mailbox {
    first: Mapping,
    /// Wider views, widest last. Old ones stay, because a running call may borrow from them.
    wider: RefCell<Vec<Mapping>>,
    /// The address of payload offset 0 in the widest view.
    payloads: Cell<usize>,
    /// Payload offsets below this are mapped, and have been used since the last trim.
    reached: Cell<usize>,
    size: usize,
    limit: usize,
    /// What each message may decode to.
    budget: Cell<Budget>,
    /// Whether the widest view is inaccessible from `reached` on.
    is_fenced: Cell<bool>,
    /// Whether even reading a page can raise `SIGBUS`, unless it has been populated.
    populates_to_read: bool,
    /// Stands in for [`Mapping::another_view`].
    viewer: Option<Viewer>,
}

/// Maps that many bytes from the start of a mailbox's object.
pub type Viewer = Arc<dyn Fn(usize) -> io::Result<Mapping> + Send + Sync>;

impl Mailbox {
    /// Wraps a writable view, of at least [`FIRST_VIEW`] bytes, of a shared object of `size` bytes.
    pub fn new(first: Mapping, size: usize, limit: usize) -> Self {
        assert!(first.size() >= FIRST_VIEW);
        let payloads = Cell::new(first.start() as usize + PAYLOADS_AT);
        let reached = Cell::new(FIRST_VIEW - PAYLOADS_AT);
        let (wider, is_fenced, populates_to_read, viewer) = Default::default();
        let budget = Cell::new(Budget::new(limit));
        Self {
            first,
            wider,
            payloads,
            reached,
            size,
            limit,
            budget,
            is_fenced,
            populates_to_read,
            viewer,
        }
    }

    /// Like [`Self::new`], for a host's view of a memory file. No access through it raises `SIGBUS`
    /// when the kernel has no memory left to promise.
    pub fn of_file(first: Mapping, size: usize, limit: usize) -> io::Result<Self> {
        let populates_to_read = is_overcommit_strict();
        if populates_to_read {
            first.populate(0, FIRST_VIEW)?;
        }
        Ok(Self { populates_to_read, ..Self::new(first, size, limit) })
    }

    /// The same side's access to the same memory, for another owner.
    pub fn twin(&self) -> io::Result<Self> {
        let twin = Self::of_file(self.another_view(FIRST_VIEW)?, self.size, self.limit)?;
        Ok(Self { viewer: self.viewer.clone(), ..twin })
    }

    /// Has `viewer` make its further views.
    pub fn with_viewer(self, viewer: Viewer) -> Self {
        Self { viewer: Some(viewer), ..self }
    }

    fn another_view(&self, size: usize) -> io::Result<Mapping> {
        self.viewer.as_ref().map_or_else(|| self.first.another_view(size), |viewer| viewer(size))
    }

    /// Makes this a guest's view. A first view that is wider than [`FIRST_VIEW`] must already be
    /// inaccessible from there on.
    pub(crate) fn fence(&self) {
        self.is_fenced.set(true);
    }

    /// A mailbox with no other side, to hold a message until it is relayed.
    pub fn unshared(limit: usize) -> io::Result<Self> {
        let size = (limit + FIRST_VIEW).next_multiple_of(FIRST_VIEW);
        let first = Mapping::sparse(size)?;
        if MUST_POPULATE {
            first.populate(0, FIRST_VIEW)?;
        }
        Ok(Self::new(first, size, limit))
    }

    /// Moves the payloads to private memory, for a transport that copies them across itself.
    pub fn with_private_payloads(mut self) -> io::Result<Self> {
        let private = Mapping::sparse(self.size)?;
        self.payloads.set(private.start() as usize + PAYLOADS_AT);
        self.wider.get_mut().push(private);
        Ok(self)
    }

    /// The most bytes that one message may have.
    #[inline]
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Sets the limit on the nesting of the values that this side writes and reads.
    pub fn limit_depth(&self, levels: usize) {
        self.budget.set(self.budget().with_max_depth(levels));
    }

    /// Spares a guest the checks for memory while it decodes. Its abort is only a fault.
    pub(crate) fn allow_aborts(&self) {
        self.budget.set(self.budget().without_memory_checks());
    }

    #[inline]
    pub(crate) fn budget(&self) -> Budget {
        self.budget.get()
    }

    /// Leaves its configuration for a guest that is about to start.
    pub fn set_guest_config(&self, config: &GuestConfig) {
        self.fixed::<Preamble, 0>().config.store(config);
    }

    /// The configuration, for the guest to read at its start.
    pub fn guest_config(&self) -> GuestConfig {
        self.fixed::<Preamble, 0>().config.load()
    }

    /// Which log records the host wants.
    pub fn log_interest(&self) -> &LogInterest {
        &self.fixed::<Preamble, 0>().log_interest
    }

    /// What the guest says at its end.
    #[inline]
    pub fn crash_log(&self) -> &CrashLog {
        &self.fixed::<Preamble, 0>().crash_log
    }

    /// Room for state that a backend shares with its guest. It starts as zeros. Use one `T`
    /// for each mailbox.
    #[inline]
    pub fn backend_area<T: Atomics>(&self) -> &T {
        const { assert!(size_of::<T>() <= size_of::<BackendArea>()) };
        self.fixed::<T, { offset_of!(Preamble, backend_area) }>()
    }

    /// The header, for a hot path that looks for one message alone.
    #[inline]
    pub fn header(&self) -> &Header {
        self.fixed::<Header, HEADER_AT>()
    }

    #[inline(always)]
    fn fixed<T: Atomics, const AT: usize>(&self) -> &T {
        const { assert!(AT + size_of::<T>() <= PAYLOADS_AT && AT.is_multiple_of(align_of::<T>())) };
        // SAFETY: the first view starts on a page, is longer than `PAYLOADS_AT` and lives as long
        // as `self`. `Atomics` lets the bytes be anything, and lets the other side write them.
        unsafe { &*self.first.start().add(AT).cast() }
    }

    /// A word on the header's cache line, for a backend that has to pass the turn through memory.
    #[inline]
    pub fn turn(&self) -> &AtomicU32 {
        &self.header().turn
    }

    /// Starts a payload at `offset`.
    #[inline]
    pub fn writer(&self, offset: usize) -> Writer<'_> {
        Writer::new(self, offset)
    }

    /// Checks that `payload` lies in the mailbox, and opens it.
    #[inline(always)]
    pub fn reader(&self, payload: Payload) -> Result<Reader<'_>, Error> {
        self.check(payload)?;
        // SAFETY: the range is below `reached`, so it is mapped for as long as `self` lives.
        Ok(unsafe { Reader::new(self.address_of(payload.offset), payload.len, self) })
    }

    #[inline(always)]
    fn check(&self, Payload { offset, len }: Payload) -> Result<(), Error> {
        let is_at_hand = offset.checked_add(len).is_some_and(|end| end <= self.reached.get());
        if is_at_hand && len <= self.limit && offset.is_multiple_of(PAYLOAD_ALIGN) {
            return Ok(());
        }
        self.reach_payload(offset, len)
    }

    #[cold]
    fn reach_payload(&self, offset: usize, len: usize) -> Result<(), Error> {
        let outside = || {
            Error::new(
                ErrorKind::Invalid,
                format_args!("{len} bytes at offset {offset} lie outside the mailbox"),
            )
        };
        if len > self.limit || offset > self.size || !offset.is_multiple_of(PAYLOAD_ALIGN) {
            return Err(outside());
        }
        self.reach(offset + len, false).map_err(|error| {
            if error.kind() == io::ErrorKind::FileTooLarge { outside() } else { no_room(error) }
        })
    }

    /// The address of a payload offset. Only offsets below [`Self::reached`] may be accessed.
    #[inline]
    pub(crate) fn address_of(&self, offset: usize) -> *mut u8 {
        self.payloads.get().wrapping_add(offset) as *mut u8
    }

    #[inline]
    pub(crate) fn reached(&self) -> usize {
        self.reached.get()
    }
}

#[cold]
pub(crate) fn no_room(error: io::Error) -> Error {
    Error::new(
        ErrorKind::TooLarge,
        format_args!("the mailbox cannot grow to hold the message: {error}"),
    )
}
