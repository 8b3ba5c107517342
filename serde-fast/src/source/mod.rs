//! Where encoded bytes come from.
#![allow(unsafe_code, reason = "a source fills uninitialised memory")]

mod run;

use std::mem::MaybeUninit;

pub use self::run::{MIN_ROW, MIN_RUN, Run};
use crate::Error;

/// The input of [`decode`](crate::decode).
///
/// The memory behind a source may change while it is read: the decoder asks for each byte once and
/// validates its own copy.
///
/// # Safety
///
/// When [`read_into`](Self::read_into) returns `Ok`, it has initialised all of `dst`. A source over
/// memory that can change must hand out real copies, which the compiler cannot replace with a
/// second read of that memory.
pub unsafe trait Source {
    /// The bytes left to read, not counting runs sent out of band.
    fn remaining(&self) -> usize;

    /// Reads the next `N` bytes.
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error>;

    /// Fills `dst` with the next bytes.
    fn read_into(&mut self, dst: &mut [MaybeUninit<u8>]) -> Result<(), Error>;

    /// The next run that [`Sink::offer_run`](crate::Sink::offer_run) sent out of band.
    #[inline]
    fn take_run(&mut self) -> Option<Run> {
        None
    }
}

// SAFETY: `read_into` copies `dst.len()` bytes before it returns `Ok`, and a slice cannot change.
unsafe impl Source for &[u8] {
    #[inline]
    fn remaining(&self) -> usize {
        self.len()
    }

    #[inline]
    fn read_array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.split_first_chunk().ok_or_else(Error::truncated)?;
        *self = rest;
        Ok(*head)
    }

    #[inline]
    fn read_into(&mut self, dst: &mut [MaybeUninit<u8>]) -> Result<(), Error> {
        let (head, rest) = self.split_at_checked(dst.len()).ok_or_else(Error::truncated)?;
        *self = rest;
        // SAFETY: both slices have this length, and an exclusive borrow overlaps no other.
        unsafe { crate::copy(head.as_ptr(), dst.as_mut_ptr().cast(), dst.len()) };
        Ok(())
    }
}
