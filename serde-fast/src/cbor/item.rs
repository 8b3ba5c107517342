//! Reads one CBOR item, or the head of one. Only those that the encoder writes are valid.

use std::convert::Infallible;

use cbor4ii::core::dec::{self, Decode, Reference};
use cbor4ii::core::types::{Array, Bytes, Map, Tag};
use cbor4ii::core::{major, marker};

use super::{BYTE_ARRAY, NEGATIVE_BIGNUM, POSITIVE_BIGNUM, SOME};
use crate::Error;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Item<'de> {
    Unit,
    None,
    /// Its value follows.
    Some,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    WideUnsigned(u128),
    WideSigned(i128),
    F32(f32),
    F64(f64),
    Text(&'de str),
    Bytes(&'de [u8]),
    ByteArray(&'de [u8]),
    /// So many elements follow, or any number up to a break.
    Array(Option<usize>),
    /// Likewise entries.
    Map(Option<usize>),
}

/// The rest of a message.
#[derive(Clone, Copy)]
pub(super) struct Input<'de>(pub(super) &'de [u8]);

impl<'de> dec::Read<'de> for Input<'de> {
    type Error = Infallible;

    #[inline]
    fn fill<'short>(&'short mut self, _: usize) -> Result<Reference<'de, 'short>, Infallible> {
        Ok(Reference::Long(self.0))
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.0 = self.0.get(count..).unwrap_or_default();
    }
}

impl<'de> Input<'de> {
    #[inline]
    pub(super) fn item(&mut self) -> Result<Item<'de>, Error> {
        let first = *self.0.first().ok_or_else(Error::truncated)?;
        let item = match (dec::if_major(first), first) {
            (major::UNSIGNED, _) => u64::decode(self).map(Item::Unsigned),
            (major::NEGATIVE, _) => i64::decode(self).map(Item::Signed),
            (major::BYTES, _) => self.bytes().map(Item::Bytes),
            (major::STRING, _) => <&str>::decode(self).map(Item::Text),
            (major::ARRAY, _) => Array::len(self).map(Item::Array),
            (major::MAP, _) => Map::len(self).map(Item::Map),
            (major::TAG, _) => return self.tagged(),
            (_, marker::F32) => f32::decode(self).map(Item::F32),
            (_, marker::F64) => f64::decode(self).map(Item::F64),
            _ if self.skip(marker::NULL) => Ok(Item::None),
            _ if self.skip(marker::UNDEFINED) => Ok(Item::Unit),
            _ => bool::decode(self).map(Item::Bool),
        };
        match item.map_err(malformed)? {
            // Every element takes a byte.
            Item::Array(Some(len)) | Item::Map(Some(len)) if len > self.0.len() => {
                Err(Error::forged_length())
            }
            item => Ok(item),
        }
    }

    fn tagged(&mut self) -> Result<Item<'de>, Error> {
        let mut content = *self;
        let item = match Tag::tag(&mut content).map_err(malformed)? {
            POSITIVE_BIGNUM => {
                return u128::decode(self).map(Item::WideUnsigned).map_err(malformed);
            }
            NEGATIVE_BIGNUM => return i128::decode(self).map(Item::WideSigned).map_err(malformed),
            BYTE_ARRAY => Item::ByteArray(content.bytes().map_err(malformed)?),
            SOME => Item::Some,
            _ => return Err(Error::invalid("the CBOR has an unknown tag")),
        };
        *self = content;
        Ok(item)
    }

    #[inline]
    fn bytes(&mut self) -> Result<&'de [u8], dec::Error<Infallible>> {
        Bytes::decode(self).map(|Bytes(bytes)| bytes)
    }

    /// Reads an `Option` that is written out. Any other item is the value of a `Some`.
    #[inline]
    pub(super) fn option(&mut self) -> Option<Item<'de>> {
        if self.skip(marker::NULL) || self.skip(marker::UNDEFINED) {
            return Some(Item::None);
        }
        self.skip(major::TAG << 5 | SOME as u8).then_some(Item::Some)
    }

    #[inline]
    pub(super) fn skip_break(&mut self) -> bool {
        self.skip(marker::BREAK)
    }

    #[inline]
    fn skip(&mut self, byte: u8) -> bool {
        self.0.strip_prefix(&[byte]).map(|rest| self.0 = rest).is_some()
    }
}

#[cold]
fn malformed(error: dec::Error<Infallible>) -> Error {
    match error {
        dec::Error::Eof { .. } => Error::truncated(),
        dec::Error::RequireLength { .. } => Error::forged_length(),
        dec::Error::RequireUtf8 { .. } => Error::invalid("a string is not UTF-8"),
        _ => Error::invalid("the CBOR has a malformed or unknown item"),
    }
}
