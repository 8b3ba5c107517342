//! What a format without names leaves out, sent beside its message.
//!
//! Positions alone can be misread: see [`wire`](crate::wire). An outline has a [`Fingerprint`] for
//! each struct, tuple struct and variant, in the order in which they were written. The reader
//! compares each with the type that it is asked for. An outline guards against a type's mistakes,
//! not against its sender.
//!
//! A type may read another form than it writes, such as a number for a variant, so the order does
//! not say which value a fingerprint is for. Its [`Position`] and its [`Owner`] do.

use std::cell::{Cell, RefCell};

use super::fingerprint::{Fingerprint, Owner};
use crate::{Error, ErrorKind};

/// How many fingerprints at one position are tried. Structs that begin with a struct share theirs.
const LOOKAHEAD: usize = 16;

/// A position, an owner and a fingerprint. The first entry only says where the value ends.
type Entry = [[u8; 4]; 3];

#[inline]
fn parse(entry: &Entry) -> (Owner, Fingerprint) {
    (Owner(u32::from_ne_bytes(entry[1])), Fingerprint(u32::from_ne_bytes(entry[2])))
}

/// Counts scalars, lengths, tags and the bytes of strings, and wraps around.
///
/// Those are what a positional format writes, whichever structs and tuples they are grouped in.
#[derive(Default)]
pub(super) struct Position(Cell<u32>);

impl Position {
    #[inline]
    pub(super) fn advance(&self, steps: usize) {
        self.0.set(self.0.get().wrapping_add(steps as u32));
    }

    /// How far `entry` lies ahead.
    #[inline]
    fn distance_to(&self, entry: &Entry) -> i32 {
        u32::from_ne_bytes(entry[0]).wrapping_sub(self.0.get()) as i32
    }
}

/// An outline that is being written.
#[derive(Default)]
pub(super) struct OutlineWriter {
    entries: RefCell<Vec<Entry>>,
    pub(super) position: Position,
}

impl OutlineWriter {
    #[inline]
    pub(super) fn clear(&self) {
        self.entries.take();
        self.position.0.set(0);
    }

    /// Returns the fingerprint's number, for [`amend`](Self::amend).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn record(&self, owner: Owner, fingerprint: Fingerprint) -> usize {
        #[cold]
        fn grow(entries: &mut Vec<Entry>) {
            entries.reserve(32);
            if entries.is_empty() {
                entries.push(Entry::default());
            }
        }
        let mut entries = self.entries.borrow_mut();
        if entries.len() == entries.capacity() {
            grow(&mut entries);
        }
        entries.push([self.position.0.get(), owner.0, fingerprint.0].map(u32::to_ne_bytes));
        entries.len() - 1
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn amend(&self, number: usize, owner: Owner, fingerprint: Fingerprint) {
        self.entries.borrow_mut()[number][1..]
            .copy_from_slice(&[owner.0, fingerprint.0].map(u32::to_ne_bytes));
    }

    #[inline]
    pub(super) fn finish(self) -> Vec<u8> {
        let mut entries = self.entries.into_inner();
        if let Some([end, ..]) = entries.first_mut() {
            *end = self.position.0.get().to_ne_bytes();
        }
        entries.into_flattened().into_flattened()
    }
}

/// The fingerprints that are left to compare.
#[derive(Default)]
pub(super) struct Outline {
    bytes: Vec<u8>,
    next: Cell<usize>,
    pub(super) position: Position,
    relies_on_position: Cell<bool>,
}

impl Outline {
    #[inline]
    pub(super) fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, next: Cell::new(1), ..Self::default() }
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        self.bytes.as_chunks().0.as_chunks().0
    }

    /// The next fingerprint, if it is at the reader's position and `is_expected`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn take_next(
        &self,
        is_expected: impl FnOnce(Owner, Fingerprint) -> bool,
    ) -> Option<(Owner, Fingerprint)> {
        let entry = self.entries().get(self.next.get())?;
        let (owner, fingerprint) = parse(entry);
        (self.position.distance_to(entry) == 0 && is_expected(owner, fingerprint)).then(|| {
            self.next.set(self.next.get() + 1);
            (owner, fingerprint)
        })
    }

    /// The first expected fingerprint at the reader's position. Those before it have no reader.
    #[inline(never)]
    pub(super) fn take(
        &self,
        is_expected: impl Fn(Owner, Fingerprint) -> bool,
    ) -> Option<(Owner, Fingerprint)> {
        let left = self.entries().get(self.next.get()..)?;
        let passed = left.iter().take_while(|entry| self.position.distance_to(entry) < 0).count();
        self.next.set(self.next.get() + passed);
        let (before, found) = left[passed..]
            .iter()
            .take(LOOKAHEAD)
            .take_while(|entry| self.position.distance_to(entry) == 0)
            .map(parse)
            .enumerate()
            .find(|(_, (owner, fingerprint))| is_expected(*owner, *fingerprint))?;
        self.next.set(self.next.get() + before + 1);
        Some(found)
    }

    /// Stops the comparison, because the format or the type does not read values in their order.
    #[inline]
    pub(super) fn abandon(&self) {
        self.next.set(usize::MAX);
    }

    /// Says that the fingerprint of another type has chosen a variant.
    pub(super) fn rely_on_position(&self) {
        self.relies_on_position.set(true);
    }

    /// After the whole value: such a fingerprint was right only if the reader has kept count.
    #[inline]
    pub(super) fn check_end(&self) -> Result<(), Error> {
        let is_elsewhere = |end| self.position.distance_to(end) != 0;
        if self.relies_on_position.get() && self.entries().first().is_some_and(is_elsewhere) {
            let text = "a variant is in doubt, because a type reads another form than it writes";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        Ok(())
    }
}
