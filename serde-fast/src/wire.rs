//! The words that frame values. Everything is native-endian and unaligned.
//!
//! | Value | Bytes |
//! |---|---|
//! | number, `bool`, `char` | as in memory |
//! | `Option` | 0, or 1 and the value |
//! | string, sequence, map | a `usize` length and the elements; or only a marked length |
//! | unit, newtype, tuple, array | the fields |
//! | tuple struct | a [`field_count`] and the fields |
//! | struct | a [`struct_header`] and the fields |
//! | enum | a [`VariantTag`], then [`UNIT_VARIANT`] or as the struct of the same form |
//!
//! Headers and tags carry a hash of names, because positions alone can be misread: serde's derive
//! numbers variants differently on the two sides when one is skipped, and a one-sided skip shifts
//! the fields. Names are constants, so an optimised build computes the hashes at compile time.

/// The top bits of the length of a run that was sent out of band, and how many lie below them. No
/// run is long enough to need those.
const MARK: (usize, u32) = if usize::BITS == 64 { (0xb10c, 48) } else { (1, usize::BITS - 1) };
const OUT_OF_BAND: usize = MARK.0 << MARK.1;

#[inline]
pub(crate) fn mark_out_of_band(len: usize) -> usize {
    len | OUT_OF_BAND
}

/// The element count in a marked length, or `None` for a plain length.
#[inline]
pub(crate) fn out_of_band_len(word: usize) -> Option<usize> {
    (word >> MARK.1 == MARK.0).then_some(word ^ OUT_OF_BAND)
}

pub(crate) const MAX_FIELDS: usize = (1 << 10) - 1;

/// Fixed bits above the count, which tell another type's count from garbage.
const COUNT_MARK: u16 = 0b101101 << 10;

#[inline]
pub(crate) fn field_count(count: usize) -> u16 {
    COUNT_MARK | count.min(MAX_FIELDS) as u16
}

pub(crate) fn parse_field_count(word: u16) -> Option<usize> {
    Some(usize::from(word ^ COUNT_MARK)).filter(|&count| count <= MAX_FIELDS)
}

/// A running hash of a struct's field names, in order.
#[derive(Clone, Copy, Default)]
pub(crate) struct FieldNames(u64);

impl FieldNames {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn push(&mut self, name: &str) {
        self.push_hash(hash(name));
    }

    #[inline]
    pub(crate) fn push_hash(&mut self, hash: u64) {
        self.0 = mix(self.0, hash);
    }

    #[inline]
    pub(crate) fn digest(self) -> u16 {
        (self.0 >> 48) as u16
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn of(fields: &[&str]) -> Self {
        let mut names = Self::default();
        // Written out because the optimiser folds straight code, but gives up on a long loop.
        macro_rules! unrolled {
            ($($index:literal)*) => {$(
                let Some(name) = fields.get($index) else { return names };
                names.push(name);
            )*};
        }
        unrolled!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
        fields[32..].iter().for_each(|name| names.push(name));
        names
    }
}

/// A [`field_count`] in the low half, and a hash of the names in the high half.
#[inline]
pub(crate) fn struct_header(count: usize, names: FieldNames) -> u32 {
    u32::from(field_count(count)) | u32::from(names.digest()) << 16
}

/// What follows a variant's tag.
#[derive(Clone, Copy)]
pub(crate) enum VariantKind {
    Unit,
    Newtype,
    Tuple,
    Struct,
}

/// Gives a unit variant a length that no number has. An enum with a one-sided `from = "u32"` would
/// otherwise take the tag for its number.
pub(crate) const UNIT_VARIANT: u8 = 0xee;

/// From the low bits up: 2 of [`VariantKind`], 10 of index, and 20 of a hash of the name.
///
/// The name decides which variant is meant. The index only says where to look first.
#[derive(Clone, Copy)]
pub(crate) struct VariantTag(pub(crate) u32);

impl VariantTag {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn new(kind: VariantKind, index: u32, name: &str) -> Self {
        Self(kind as u32 | (index % 1024) << 2 | ((hash(name) >> 44) as u32) << 12)
    }

    #[inline]
    pub(crate) fn has_kind(self, kind: VariantKind) -> bool {
        self.0 % 4 == kind as u32
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn has_name(self, name: &str) -> bool {
        u64::from(self.0 >> 12) == hash(name) >> 44
    }

    /// The one of `variants` that this tag names.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn find(self, variants: &[&'static str]) -> Option<&'static str> {
        let index = (self.0 >> 2) as usize % 1024;
        // With a constant index the hash is a constant too.
        macro_rules! unrolled {
            ($($index:literal)*) => {
                match index {
                    $($index => variants.get($index).copied().filter(|name| self.has_name(name)),)*
                    _ if variants.len() <= 8 => None,
                    _ => variants.get(index).copied().filter(|name| self.has_name(name)),
                }
            };
        }
        unrolled!(0 1 2 3 4 5 6 7).or_else(|| self.search(variants))
    }

    /// Skipped variants and aliases move the names away from their indices.
    #[cold]
    fn search(self, variants: &[&'static str]) -> Option<&'static str> {
        let mut matches = variants.iter().copied().filter(|name| self.has_name(name));
        matches.next().filter(|_| matches.next().is_none())
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn hash(name: &str) -> u64 {
    let bytes = name.as_bytes();
    let mut state = mix(0, bytes.len() as u64);
    let last = if let Some(last) = bytes.last_chunk() {
        for word in bytes.as_chunks().0 {
            state = mix(state, u64::from_le_bytes(*word));
        }
        u64::from_le_bytes(*last)
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last))
    } else if let (Some(first), Some(last)) = (bytes.first(), bytes.last()) {
        u32::from_le_bytes([*first, bytes[bytes.len() / 2], *last, 0]).into()
    } else {
        0
    };
    mix(state, last)
}

/// The high bits of the result depend on every bit of both arguments.
#[inline(always)]
fn mix(state: u64, word: u64) -> u64 {
    (state.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
