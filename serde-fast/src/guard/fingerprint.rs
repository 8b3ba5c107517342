//! What an outline says of one struct, tuple struct or variant.

use std::cell::{Cell, OnceCell};
use std::ptr;

use crate::wire::{self, FieldNames};
use crate::{Budget, Error, aliases};

pub(super) type Names = &'static [&'static str];

/// | Kind | Bits 31 to 16 | Bits 15 to 0 |
/// |---|---|---|
/// | struct | a hash of the fields' normalized names | a [`wire::field_count`] |
/// | tuple struct | the same of no names | a [`wire::field_count`] |
/// | variant | a hash of its name | 0, 14 of a hash of its normalized name, and whether it has data |
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint(pub(super) u32);

/// Hashes a name without its case and separators, which a one-sided `rename_all` changes.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn normalized_hash(name: &str) -> u64 {
    let letters = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
    letters.fold(1, |state, byte| {
        state.wrapping_mul(131).wrapping_add(byte.to_ascii_lowercase().into())
    })
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn push_normalized(names: &mut FieldNames, name: &str) {
    names.push_hash(normalized_hash(name));
}

/// A hash of normalized names that their order does not change.
#[derive(Clone, Copy, Default)]
pub(super) struct NameSet(u16);

impl NameSet {
    #[inline]
    pub(super) fn with(self, normalized_name: u64) -> Self {
        let mut alone = FieldNames::default();
        alone.push_hash(normalized_name);
        Self(self.0.wrapping_add(alone.digest()))
    }
}

impl Fingerprint {
    const NORMALIZED_NAME: u32 = 0x7ffe;

    #[inline]
    pub(super) fn fields(count: usize, names: FieldNames) -> Self {
        Self(wire::struct_header(count, names))
    }

    #[inline]
    pub(super) fn unnamed(count: usize) -> Self {
        Self::fields(count, FieldNames::default())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn variant(name: &str, has_data: bool) -> Self {
        let (mut exact, mut normalized) = Default::default();
        FieldNames::push(&mut exact, name);
        push_normalized(&mut normalized, name);
        let normalized = u32::from(normalized.digest()) & Self::NORMALIZED_NAME;
        Self(u32::from(exact.digest()) << 16 | normalized | u32::from(has_data))
    }

    /// The number of fields, unless this is a variant's fingerprint.
    #[inline]
    pub(super) fn count(self) -> Option<usize> {
        wire::parse_field_count(self.0 as u16)
    }

    #[inline]
    pub(super) fn has_data(self) -> bool {
        self.0 & 1 == 1
    }

    /// Whether the fields that were written are among `names`, in their order.
    #[inline]
    pub(super) fn has_fields_among(self, names: Names, budget: &mut Budget) -> Result<bool, Error> {
        aliases::matches_header(names, self.0, push_normalized, budget)
    }

    #[inline]
    pub(super) fn is_variant(self, name: &str) -> bool {
        self == Self::variant(name, self.has_data())
    }

    /// The one of `variants` that was written as number `index`.
    fn find_variant(self, variants: Names, index: usize) -> Option<&'static str> {
        let at_index = variants.get(index).copied();
        let named = |name: &&str| self.is_variant(name);
        let styled =
            |name: &&str| (Self::variant(name, false).0 ^ self.0) & Self::NORMALIZED_NAME == 0;
        at_index
            .filter(named)
            .or_else(|| variants.iter().copied().find(named))
            .or_else(|| at_index.filter(styled))
    }
}

/// Some fingerprints, each with what it has been found to stand for.
type Matches<T> = OnceCell<[Cell<Option<(Fingerprint, T)>>; 16]>;

/// Lists of fields that have been written just as they are read, which spares hashing them again.
#[derive(Default)]
pub(super) struct KnownStructs(Matches<Names>);

impl KnownStructs {
    #[inline]
    fn place(names: Names) -> usize {
        ((names.as_ptr().addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 60) as usize
    }

    #[inline]
    pub(super) fn is_known(&self, fingerprint: Fingerprint, names: Names) -> bool {
        let known = self.0.get().and_then(|known| known[Self::place(names)].get());
        known.is_some_and(|known| known.0 == fingerprint && ptr::eq(known.1, names))
    }

    pub(super) fn note(&self, fingerprint: Fingerprint, names: Names) {
        if fingerprint.count() != Some(names.len()) {
            return;
        }
        let mut all = FieldNames::default();
        names.iter().for_each(|name| push_normalized(&mut all, name));
        if fingerprint == Fingerprint::fields(names.len(), all) {
            self.0.get_or_init(Default::default)[Self::place(names)]
                .set(Some((fingerprint, names)));
        }
    }
}

/// Variants that have been found at their own index, which spares hashing their names again.
#[derive(Default)]
pub(super) struct KnownVariants(Matches<&'static str>);

impl KnownVariants {
    /// The one of `variants` that was written as number `index`, with `fingerprint`.
    #[inline]
    pub(super) fn find(
        &self,
        fingerprint: Fingerprint,
        variants: Names,
        index: usize,
    ) -> Option<&'static str> {
        let known = self.0.get_or_init(Default::default);
        let place = &known[(variants.as_ptr().addr() / size_of::<&str>()).wrapping_add(index) % 16];
        let is_at_index = |name| variants.get(index).is_some_and(|&it| ptr::eq(it, name));
        match place.get() {
            Some((known, name)) if known == fingerprint && is_at_index(name) => Some(name),
            _ => {
                let found = fingerprint.find_variant(variants, index);
                let exact = found.filter(|name| fingerprint.is_variant(name));
                place.set(exact.map(|name| (fingerprint, name)));
                found
            }
        }
    }
}

/// Whose fingerprint it is: a hash of the type's name in the high half. The low half has a
/// variant's index, or the [`NameSet`] of named fields.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Owner(pub(super) u32);

impl Owner {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of_variant(type_name: &str, index: u32) -> Self {
        Self(u32::from(FieldNames::of(&[type_name]).digest()) << 16 | index & 0xffff)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of_struct(type_name: &str) -> Self {
        Self::of_variant(type_name, u32::MAX)
    }

    #[inline]
    pub(super) fn with_fields(self, names: NameSet) -> Self {
        Self(self.0 & !0xffff | u32::from(names.0))
    }

    /// Whether it has these fields, in any order.
    pub(super) fn has_fields(self, names: Names) -> bool {
        self == self
            .with_fields(names.iter().copied().map(normalized_hash).fold(NameSet(0), NameSet::with))
    }

    #[inline]
    pub(super) fn has_type_of(self, other: Self) -> bool {
        self.0 >> 16 == other.0 >> 16
    }

    #[inline]
    pub(super) fn is_named(self, type_name: &str) -> bool {
        self.has_type_of(Self::of_struct(type_name))
    }

    #[inline]
    pub(super) fn has_index(self, index: u64) -> bool {
        self.0 as u16 == index as u16
    }
}
