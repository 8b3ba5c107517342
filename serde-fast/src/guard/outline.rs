//! What a format without names leaves out, sent beside its message.
//!
//! Positions alone can be misread: see [`wire`](crate::wire). An outline has a [`Fingerprint`] for
//! each struct, tuple struct and variant, in the order in which they were written. The reader
//! compares each with the type that it is asked for. An outline guards against a type's mistakes,
//! not against its sender.
//!
//! A type may read another form than it writes, such as a number for a variant, so the order does
//! not say which value a fingerprint is for. Its [`Position`] and its [`Owner`] do.
//!
//! The elements of a collection have one type on each side, so a struct that repeats at one
//! [`Route`] is left out: its first fingerprint has shown whether the two sides agree.

use std::cell::{Cell, OnceCell, RefCell};

use super::fingerprint::{Fingerprint, Owner};
use crate::{Error, ErrorKind};

/// How many fingerprints at one position are tried. Structs that begin with a struct share theirs.
const LOOKAHEAD: usize = 16;

/// A position, an owner and a fingerprint. The first entry only says where the value ends.
type Entry = [[u8; 4]; 3];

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

/// A hash of the fields and variants that lead to a value. A collection's elements share theirs.
#[derive(Clone, Copy, Default)]
pub(super) struct Route(u32);

impl Route {
    #[inline]
    pub(super) fn then(self, step: u32) -> Self {
        Self((self.0.rotate_left(15) ^ step).wrapping_add(1).wrapping_mul(0x9e37_79b1))
    }

    #[inline]
    fn place(self) -> usize {
        (self.0 >> 24) as usize
    }
}

/// The last struct that was recorded at a route, in the place that the route chooses.
type Recent = [Cell<(u32, Fingerprint)>; 256];

/// A shorter outline is not worth a table of [`Recent`] structs.
const SHORT: usize = 16;

/// A struct whose fields are being written.
#[derive(Clone, Copy)]
pub(super) struct OpenStruct {
    route: Route,
    position: u32,
    /// The number that its entry has, or would have.
    number: usize,
    has_entry: bool,
}

/// An outline that is being written.
#[derive(Default)]
pub(super) struct OutlineWriter {
    entries: RefCell<Vec<Entry>>,
    /// How many those are.
    len: Cell<usize>,
    recent: OnceCell<Box<Recent>>,
    pub(super) position: Position,
}

impl OutlineWriter {
    #[inline]
    pub(super) fn clear(&self) {
        self.entries.borrow_mut().clear();
        self.len.set(0);
        self.recent.get().into_iter().flat_map(|recent| recent.iter()).for_each(|it| _ = it.take());
        self.position.0.set(0);
    }

    /// Returns the fingerprint's number.
    #[inline]
    pub(super) fn record(&self, owner: Owner, fingerprint: Fingerprint) -> usize {
        let mut entries = self.entries.borrow_mut();
        if entries.is_empty() {
            entries.push(Entry::default());
        }
        entries.push([self.position.0.get(), owner.0, fingerprint.0].map(u32::to_ne_bytes));
        self.len.set(entries.len());
        entries.len() - 1
    }

    #[inline]
    fn recent(&self, route: Route) -> Option<(u32, Fingerprint)> {
        Some(self.recent.get()?[route.place()].get())
    }

    /// Begins a struct. It gets an entry now, unless it is likely to be a repeat.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn open(&self, route: Route) -> OpenStruct {
        let has_entry = self.recent(route).is_none_or(|(known, _)| known != route.0);
        let number = if has_entry { self.reserve() } else { self.len.get() };
        OpenStruct { route, position: self.position.0.get(), number, has_entry }
    }

    #[cold]
    #[inline(never)]
    fn reserve(&self) -> usize {
        self.record(Owner(0), Fingerprint(0))
    }

    /// Ends a struct, whose fingerprint is known by now.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn close(&self, open: OpenStruct, owner: Owner, fingerprint: Fingerprint) {
        let OpenStruct { route, position, number, has_entry } = open;
        let is_repeat = !has_entry
            && self.recent(route) == Some((route.0, fingerprint))
            // Its reader could mistake another entry at the same position for its own.
            && self.position.0.get() != position
            && (self.len.get() == number || !self.begins_at(number, position));
        if !is_repeat {
            let entry = [position, owner.0, fingerprint.0].map(u32::to_ne_bytes);
            self.fill_in(number, has_entry, entry, route);
        }
    }

    #[inline(never)]
    fn begins_at(&self, number: usize, position: u32) -> bool {
        self.entries.borrow()[number][0] == position.to_ne_bytes()
    }

    #[cold]
    #[inline(never)]
    fn fill_in(&self, number: usize, has_entry: bool, entry: Entry, route: Route) {
        let mut entries = self.entries.borrow_mut();
        if has_entry {
            entries[number] = entry;
        } else {
            entries.insert(number, entry);
            self.len.set(entries.len());
        }
        if entries.len() > SHORT {
            let empty = || Box::new(std::array::from_fn(|_| Cell::default()));
            let fingerprint = Fingerprint(u32::from_ne_bytes(entry[2]));
            self.recent.get_or_init(empty)[route.place()].set((route.0, fingerprint));
        }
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
    /// No entry that is left lies before this position.
    quiet_until: Cell<u32>,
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

    /// Whether [`Self::take`] is sure to find nothing.
    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.quiet_until.get().wrapping_sub(self.position.0.get()) as i32 > 0
    }

    /// The first expected fingerprint at the reader's position. Those before it have no reader.
    #[inline]
    pub(super) fn take(
        &self,
        is_expected: impl Fn(Owner, Fingerprint) -> bool,
    ) -> Option<(Owner, Fingerprint)> {
        let found = self.find(is_expected);
        let next = self.entries().get(self.next.get());
        let far_ahead = self.position.0.get().wrapping_add(1 << 30);
        self.quiet_until.set(next.map_or(far_ahead, |entry| u32::from_ne_bytes(entry[0])));
        found
    }

    #[inline]
    fn find(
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
            .map(|entry| {
                (Owner(u32::from_ne_bytes(entry[1])), Fingerprint(u32::from_ne_bytes(entry[2])))
            })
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
