//! Where encoded bytes go.
#![allow(unsafe_code, reason = "appends to a vector with the crate's own `copy`")]

use crate::{Error, Sharing};

/// The destination of [`encode`](crate::encode).
pub trait Sink {
    /// Appends `bytes`.
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error>;

    /// Where the next [`write`](Self::write) starts.
    fn position(&self) -> usize;

    /// Overwrites the bytes of an earlier write that started at `position`.
    fn patch(&mut self, position: usize, bytes: &[u8]);

    /// Called for every primitive run, string or byte string of at least
    /// [`MIN_RUN`](crate::MIN_RUN) bytes, with the alignment of its elements.
    ///
    /// `Ok(true)` says that the sink has sent it out of band. The encoder then writes only a marked
    /// length, and the decoder gets the bytes from [`Source::take_run`](crate::Source::take_run).
    /// `bytes` may be a temporary of a `Serialize` impl, which is freed before `encode` returns.
    #[inline]
    fn offer_run(&mut self, bytes: &[u8], align: usize) -> Result<bool, Error> {
        let _ = (bytes, align);
        Ok(false)
    }

    /// Like [`offer_run`](Self::offer_run), for those rows of a slice of vectors that have at least
    /// [`MIN_ROW`](crate::MIN_ROW) bytes. The sink sends all of them, in order, or none.
    #[doc(hidden)]
    #[inline]
    fn offer_rows<'a>(
        &mut self,
        _rows: impl Iterator<Item = &'a [u8]>,
        _align: usize,
    ) -> Result<bool, Error>
    where
        Self: Sized,
    {
        Ok(false)
    }

    /// Called for each value that can change, or be shared, behind a `&`.
    #[doc(hidden)]
    #[inline]
    fn note_sharing(&mut self, _: Sharing) {}
}

impl Sink for Vec<u8> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.reserve(bytes.len());
        let len = self.len();
        // SAFETY: `reserve` made room for `bytes` after `len`, which the copy initialises. The
        // vector is borrowed exclusively, so `bytes` lies outside it.
        unsafe {
            crate::copy(bytes.as_ptr(), self.as_mut_ptr().add(len), bytes.len());
            self.set_len(len + bytes.len());
        }
        Ok(())
    }

    #[inline]
    fn position(&self) -> usize {
        self.len()
    }

    #[inline]
    fn patch(&mut self, position: usize, bytes: &[u8]) {
        self[position..][..bytes.len()].copy_from_slice(bytes);
    }
}

/// The sink of a dry run, which keeps nothing.
pub(crate) struct DryRun;

impl Sink for DryRun {
    #[inline]
    fn write(&mut self, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn position(&self) -> usize {
        0
    }

    #[inline]
    fn patch(&mut self, _: usize, _: &[u8]) {}
}
