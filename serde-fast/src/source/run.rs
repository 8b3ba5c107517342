//! An owned block of bytes that becomes a vector without a copy.
#![allow(unsafe_code, reason = "owns a raw allocation")]

use std::alloc::{self, Layout};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::{self, NonNull};
use std::{fmt, slice};

use super::Source;
use crate::Error;
use crate::primitive::Primitive;

/// The shortest run, in bytes, that is offered to [`Sink::offer_run`](crate::Sink::offer_run).
pub const MIN_RUN: usize = 4096;

/// The same for a row that is offered with others, to [`Sink::offer_rows`](crate::Sink::offer_rows).
pub const MIN_ROW: usize = 1024;

/// The bytes of a run that travelled out of band, in a block of the global allocator.
///
/// The decoder checks its length and turns it into a `Vec` or `String`. That takes no copy when its
/// alignment is the element type's.
pub struct Run {
    /// Allocated with `layout`, or dangling and aligned if that is empty. Initialised, except
    /// between `allocate` and the fill that follows it.
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a run is the only owner of its block, and the global allocator frees on any thread.
unsafe impl Send for Run {}

impl Run {
    /// Allocates `len` bytes aligned to `align`, and has `fill` write them.
    ///
    /// Returns `None` if the layout is invalid, the allocation fails or `fill` returns `false`.
    ///
    /// # Safety
    ///
    /// If `fill` returns `true`, it has initialised all `len` bytes at the pointer it was given.
    #[inline]
    pub unsafe fn filled_by(
        len: usize,
        align: usize,
        fill: impl FnOnce(*mut u8) -> bool,
    ) -> Option<Run> {
        let run = Self::allocate(len, align)?;
        fill(run.start.as_ptr()).then_some(run)
    }

    /// Copies the next `len` bytes of `source`.
    #[inline]
    pub(crate) fn read(source: &mut impl Source, len: usize, align: usize) -> Result<Run, Error> {
        let Some(run) = Self::allocate(len, align) else {
            return Err(Error::out_of_memory());
        };
        let start = run.start.as_ptr().cast::<MaybeUninit<u8>>();
        // SAFETY: the block is `len` bytes long and nothing else refers to it.
        source.read_into(unsafe { slice::from_raw_parts_mut(start, len) })?;
        Ok(run)
    }

    /// Like `Vec::with_capacity`, but it can fail. It is quicker than `try_reserve_exact`.
    #[inline]
    pub(crate) fn empty_vec<P: Primitive>(capacity: usize) -> Result<Vec<P>, Error> {
        let run = Self::allocate(capacity.saturating_mul(size_of::<P>()), align_of::<P>());
        let start = ManuallyDrop::new(run.ok_or_else(Error::out_of_memory)?).start.as_ptr();
        // SAFETY: the block has the layout of `[P; capacity]`, and comes from the global allocator
        // unless it is empty. The run will not free it.
        Ok(unsafe { Vec::from_raw_parts(start.cast(), 0, capacity) })
    }

    /// Whether the allocator has a block of `len` bytes just now.
    #[inline(never)]
    pub(crate) fn could_allocate(len: usize) -> bool {
        let Some(run) = Self::allocate(len.max(1), 1) else { return false };
        // SAFETY: the block has at least this byte. The compiler may take the allocation of a block
        // that nothing uses for a success, and leave it out, but not that of one with a volatile write.
        unsafe { run.start.write_volatile(0) };
        true
    }

    #[inline]
    fn allocate(len: usize, align: usize) -> Option<Run> {
        let layout = Layout::from_size_align(len, align).ok()?;
        let start = match len {
            0 => ptr::without_provenance_mut(align),
            // SAFETY: the layout is not empty.
            _ => unsafe { alloc::alloc(layout) },
        };
        Some(Run { start: NonNull::new(start)?, layout })
    }

    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: both constructors initialise the whole block before they hand out the run.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.layout.size()) }
    }

    /// This run, or a copy of it, with exactly the alignment `align`.
    pub(crate) fn aligned_to(self, align: usize) -> Result<Run, Error> {
        if self.layout.align() == align {
            return Ok(self);
        }
        Self::read(&mut self.bytes(), self.layout.size(), align)
    }

    /// Validates the elements and hands the block to a vector.
    #[inline]
    pub(crate) fn into_vec<P: Primitive>(self) -> Result<Vec<P>, Error> {
        let len = self.layout.size() / size_of::<P>();
        assert!(
            self.layout.align() == align_of::<P>() && self.layout.size() == len * size_of::<P>()
        );
        P::validate(self.bytes())?;
        let start = ManuallyDrop::new(self).start.as_ptr().cast::<P>();
        // SAFETY: the block has the layout of `[P; len]`, as asserted, and comes from the global
        // allocator unless it is empty. Its elements are valid, and the run will not free it.
        Ok(unsafe { Vec::from_raw_parts(start, len, len) })
    }
}

impl Drop for Run {
    #[inline]
    fn drop(&mut self) {
        if self.layout.size() != 0 {
            // SAFETY: `allocate` got this block from the global allocator with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Run").field("layout", &self.layout).finish_non_exhaustive()
    }
}
