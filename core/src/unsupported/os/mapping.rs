//! Memory that the threads of one process share. All views of it have the same address.
//!
//! A mailbox has addresses for the largest message. Windows would count all of them as used, so
//! only what has been populated is accessible.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::*};

use super::system;

pub const READ_WRITE: i32 = 1;
pub const NO_ACCESS: i32 = 0;
pub const MUST_POPULATE: bool = true;

/// A multiple of the size of a page on every system.
pub const LARGEST_PAGE: usize = 64 << 10;

pub fn page_size() -> usize {
    LARGEST_PAGE
}

pub fn is_overcommit_strict() -> bool {
    false
}

#[inline]
pub fn fill_block(_: *mut u8, len: usize, mut fill: impl FnMut(usize, usize) -> bool) -> bool {
    fill(0, len)
}

/// # Safety
/// The type must consist of atomic integers alone, so that any bytes are valid and may change.
pub unsafe trait Atomics: Sync {}

#[derive(Debug)]
struct Reservation {
    start: usize,
    size: usize,
    /// This many of its first bytes are accessible. It never falls.
    committed: AtomicUsize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: `reserve` returned this range, and its last view has gone.
        unsafe { system::release(self.start as *mut u8, self.size) };
    }
}

#[derive(Debug)]
pub struct Mapping {
    start: usize,
    size: usize,
    /// Absent in one that only borrows its range.
    whole: Option<Arc<Reservation>>,
}

impl Mapping {
    /// A view of the first `size` of `whole` zeroed bytes, none of which is populated.
    fn reserve(whole: usize, size: usize) -> io::Result<Self> {
        let whole =
            whole.checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        assert!(size <= whole);
        let start = system::reserve(whole)? as usize;
        let whole = Reservation { start, size: whole, committed: AtomicUsize::new(0) };
        Ok(Self { start, size, whole: Some(Arc::new(whole)) })
    }

    pub fn private(size: usize) -> io::Result<Self> {
        Self::start_of_shared_anonymous(size, size, (0, page_size()))
    }

    /// The start is aligned as the system's pages are, whatever the last argument asks for.
    pub fn start_of_shared_anonymous(
        whole: usize,
        size: usize,
        _: (usize, usize),
    ) -> io::Result<Self> {
        let view = Self::reserve(whole, size)?;
        view.populate(0, size).map(|()| view)
    }

    pub fn sparse(size: usize) -> io::Result<Self> {
        Self::reserve(size, size)
    }

    pub fn another_view(&self, size: usize) -> io::Result<Self> {
        let whole = self.whole.clone().filter(|whole| size <= whole.size);
        Ok(Self { start: self.start, size, whole: Some(whole.ok_or(io::ErrorKind::InvalidInput)?) })
    }

    /// # Safety
    /// The range must be accessible for as long as the result is used.
    pub unsafe fn own(start: usize, size: usize) -> Self {
        Self { start, size, whole: None }
    }

    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start as *mut u8
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Makes all up to the end of this range accessible, in every view.
    pub fn populate(&self, offset: usize, size: usize) -> io::Result<()> {
        assert!(offset <= self.size && size <= self.size - offset);
        let Some(whole) = &self.whole else { return Ok(()) };
        let (from, to) =
            (whole.committed.load(Acquire), (offset + size).next_multiple_of(page_size()));
        if from < to {
            // SAFETY: the reservation is whole pages, and holds this view and so the range.
            unsafe { system::commit(self.start().add(from), to - from) }?;
            whole.committed.fetch_max(to, Release);
        }
        Ok(())
    }

    /// Lets the system take the pages from `offset` on. They stay accessible, with any contents.
    pub fn free_from(&self, offset: usize) -> io::Result<()> {
        let committed = self.whole.as_ref().map_or(0, |whole| whole.committed.load(Acquire));
        let from = offset.next_multiple_of(page_size());
        if from < committed {
            // SAFETY: the range is committed, and no reference to its bytes is handed out.
            unsafe { system::discard(self.start().add(from), committed - from) };
        }
        Ok(())
    }

    /// Only the view of a guest with a backend is fenced.
    pub(crate) fn protect(&self, _: Range<usize>, _: i32) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
