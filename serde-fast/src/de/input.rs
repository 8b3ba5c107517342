//! The source and budget of one decoding, and the reading of runs.
#![allow(unsafe_code, reason = "validates UTF-8 by quicker means than std")]

use crate::error::Feature;
use crate::primitive::Primitive;
use crate::recognize::ReadVec;
use crate::{Budget, Error, Run, Source, wire};

pub(super) struct Input<'a, S> {
    pub(super) source: &'a mut S,
    pub(super) budget: &'a mut Budget,
    /// Set by an error that leaves the source in the middle of a value. If a `Deserialize` impl
    /// ignores that error, whatever is read next is garbage, and the decoding must still fail.
    pub(super) poisoned: bool,
    /// What to report in that case.
    pub(super) cause: Feature,
}

impl<S: Source> Input<'_, S> {
    #[inline]
    pub(super) fn refuse(&mut self, feature: Feature) -> Error {
        self.cause = feature;
        self.poison(feature.refuse())
    }

    #[inline]
    pub(super) fn poison(&mut self, error: Error) -> Error {
        self.poisoned = true;
        error
    }

    #[inline]
    pub(super) fn read_length(&mut self) -> Result<usize, Error> {
        self.source.read_array().map(usize::from_ne_bytes)
    }

    #[inline]
    pub(super) fn read_string(&mut self) -> Result<String, Error> {
        let bytes = self.read_vec::<u8>()?;
        // The first test is much quicker than full validation on short strings.
        if !bytes.is_ascii() && !is_utf8(&bytes) {
            return Err(Error::invalid("a string is not UTF-8"));
        }
        // SAFETY: the bytes are ASCII or have been validated, and are the decoder's own copy.
        Ok(unsafe { String::from_utf8_unchecked(bytes) })
    }

    /// Reads the run after the length `word`. Nothing is allocated before the checks have passed.
    #[inline]
    fn read_run<P: Primitive>(&mut self, word: usize) -> Result<Vec<P>, Error> {
        if word > self.source.remaining() / size_of::<P>() {
            return self.out_of_band(word, size_of::<P>(), align_of::<P>())?.into_vec();
        }
        let bytes = word * size_of::<P>();
        self.budget.charge_run(bytes)?;
        Run::read(self.source, bytes, align_of::<P>())?.into_vec()
    }

    #[inline(never)]
    fn out_of_band(&mut self, word: usize, size: usize, align: usize) -> Result<Run, Error> {
        let bytes = wire::out_of_band_len(word).and_then(|len| len.checked_mul(size));
        let bytes = bytes.ok_or_else(Error::forged_length)?;
        self.budget.charge_run(bytes)?;
        let run = self.take_run()?;
        if run.bytes().len() != bytes {
            return Err(Error::invalid("an out-of-band run has the wrong length"));
        }
        run.aligned_to(align)
    }

    pub(super) fn take_run(&mut self) -> Result<Run, Error> {
        self.source.take_run().ok_or_else(|| Error::invalid("an out-of-band run is missing"))
    }
}

impl<S: Source> ReadVec for Input<'_, S> {
    type Error = Error;

    #[inline]
    fn read_vec<P: Primitive>(&mut self) -> Result<Vec<P>, Error> {
        let word = self.read_length()?;
        self.read_run(word).map_err(|error| self.poison(error))
    }
}

fn is_utf8(bytes: &[u8]) -> bool {
    /// simdutf8 goes byte by byte through less than this.
    const BLOCK: usize = 64;
    /// So few bytes are quicker that way.
    const FEW: usize = 12;
    if !(FEW..BLOCK).contains(&bytes.len()) {
        return simdutf8::basic::from_utf8(bytes).is_ok();
    }
    // Zeros are characters of their own, so they neither spoil a string nor complete one.
    let mut block = [0; BLOCK];
    block[..bytes.len()].copy_from_slice(bytes);
    simdutf8::basic::from_utf8(&block).is_ok()
}
