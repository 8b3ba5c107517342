//! Reads serde's data model from CBOR. The guard around it bounds size and nesting.

use serde::de::value::{BorrowedStrDeserializer, SeqDeserializer};
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, Visitor};

use super::item::{Input, Item};
use super::replay::Room;
use super::retries::{self, Failure};
use crate::{Error, ErrorKind, guard, recognize};

/// A type that reads from serde's buffer may copy its part of that, and so may each type inside it.
/// An item in the buffer is paid for once more for every so many levels.
const LEVELS_PER_CHARGE: usize = 4;

type Name = &'static str;
type Names = &'static [Name];

pub(super) struct Decoder<'de> {
    input: Input<'de>,
    /// How deep the message says that it goes.
    levels: usize,
    /// How many arrays, maps and tags are open. An error leaves them so.
    level: usize,
    /// Where serde has begun to fill its buffer, while it does.
    buffered_from: Option<Start>,
    pub(super) room: Room,
}

#[derive(Clone, Copy)]
struct Start {
    level: usize,
    stack_left: usize,
}

impl<'de> Decoder<'de> {
    pub(super) fn open(bytes: &'de [u8]) -> Result<Self, Error> {
        let mut input = Input(bytes);
        let Item::Unsigned(levels) = input.item()? else {
            return Err(Error::invalid("the CBOR does not begin with its depth"));
        };
        Ok(Self {
            input,
            levels: levels as usize,
            level: 0,
            buffered_from: None,
            room: Room::CALLERS,
        })
    }

    pub(super) fn levels(&self) -> usize {
        self.levels
    }

    pub(super) fn end(&self) -> Result<(), Error> {
        if self.level != 0 {
            let text =
                "a `Deserialize` impl has carried on after an error inside a sequence or map";
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        if !self.input.0.is_empty() {
            return Err(Error::invalid("bytes follow the value"));
        }
        Ok(())
    }

    #[inline]
    fn item(&mut self) -> Result<Item<'de>, Failure> {
        retries::note_progress();
        // No later item can be trusted to begin where this one has failed.
        Ok(self.input.item().inspect_err(|_| self.level += 1)?)
    }

    #[inline]
    fn inside<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.level += 1;
        if self.level > self.levels {
            return Err(Error::invalid("the CBOR is deeper than it says").into());
        }
        let value = read(self)?;
        self.level -= 1;
        Ok(value)
    }

    fn visit<V: Visitor<'de>>(&mut self, item: Item<'de>, visitor: V) -> Result<V::Value, Failure> {
        self.room.note::<V::Value>();
        match item {
            Item::Unit => visitor.visit_unit(),
            Item::None => visitor.visit_none(),
            Item::Some => self.inside(|decoder| visitor.visit_some(decoder)),
            Item::Bool(value) => visitor.visit_bool(value),
            Item::Unsigned(value) => visitor.visit_u64(value),
            Item::Signed(value) => visitor.visit_i64(value),
            Item::WideUnsigned(value) => visitor.visit_u128(value),
            Item::WideSigned(value) => visitor.visit_i128(value),
            Item::F32(value) => visitor.visit_f32(value),
            Item::F64(value) => visitor.visit_f64(value),
            Item::Text(text) => visitor.visit_borrowed_str(text),
            Item::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Item::ByteArray(bytes) => {
                SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor)
            }
            Item::Array(len) => self.parts(len, |parts| visitor.visit_seq(parts)),
            Item::Map(len) => self.parts(len, |parts| visitor.visit_map(parts)),
        }
    }

    #[inline]
    fn parts<T>(
        &mut self,
        left: Option<usize>,
        read: impl FnOnce(&mut Parts<'_, 'de>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.inside(|decoder| {
            let mut parts = Parts { key: decoder.input, decoder, left, fields: None };
            let value = read(&mut parts)?;
            if parts.has_next() {
                return Err(Error::invalid("a sequence or map is longer than its type").into());
            }
            Ok(value)
        })
    }

    /// Reads one item into serde's buffer.
    fn buffer<V: Visitor<'de>>(
        &mut self,
        item: Item<'de>,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        let outer = self.buffered_from;
        let start =
            outer.unwrap_or_else(|| Start { level: self.level, stack_left: self.room.left() });
        let depth = self.level - start.level;
        let copies = depth / LEVELS_PER_CHARGE;
        let count = match item {
            Item::WideUnsigned(_) | Item::WideSigned(_) => {
                return Err(unsupported(format_args!(
                    "serde cannot read a 128-bit integer through `flatten`, or inside an untagged \
                     or internally tagged enum"
                )));
            }
            Item::ByteArray(bytes) => 1 + bytes.len(),
            _ => 1,
        };
        retries::note_buffered(match item {
            Item::Text(text) => 1 + text.len() / retries::BYTES_PER_ITEM,
            Item::Bytes(bytes) => 1 + bytes.len() / retries::BYTES_PER_ITEM,
            _ => count,
        });
        let levels = depth + usize::from(matches!(item, Item::ByteArray(_)));
        self.room.check(start.stack_left, levels).map_err(guard::refuse::<Failure>)?;
        if copies > 0 {
            guard::charge::<Failure>(copies.saturating_mul(count * size_of::<V::Value>()))?;
        }
        self.buffered_from = Some(start);
        let value = self.visit(item, visitor);
        self.buffered_from = outer;
        value
    }

    /// Fields without names would move up into the place of one that is missing.
    fn unnamed<V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Result<V::Value, Failure> {
        match self.item()? {
            Item::Array(Some(written)) if written != len => {
                self.level += 1;
                Err(unsupported(format_args!(
                    "{written} fields without names were written where {len} are read; to skip one \
                     on one side or by `skip_serializing_if`, give them names"
                )))
            }
            item => self.visit(item, visitor),
        }
    }

    /// A field under a name that the reader does not know would silently become its default.
    fn named<V: Visitor<'de>>(
        &mut self,
        owner: Name,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.room.note::<V::Value>();
        let item = self.item()?;
        let Item::Map(len) = item else { return self.visit(item, visitor) };
        self.parts(len, |parts| {
            parts.fields = Some(Fields { owner, read: 0, ignored: None });
            let value = visitor.visit_map(&mut *parts)?;
            match parts.fields {
                Some(Fields { read, ignored: Some(name), .. }) if read < names.len() => {
                    Err(unsupported(format_args!(
                        "field `{name}` of `{owner}` is written but not read, and may be another's \
                         one-sided `rename`; `skip` it on both sides, or add an `alias` for it"
                    )))
                }
                _ => Ok(value),
            }
        })
    }
}

#[cold]
fn unsupported(message: std::fmt::Arguments<'_>) -> Failure {
    Failure(Error::new(ErrorKind::Unsupported, message))
}

/// A visitor may know only the width that it has asked for.
macro_rules! integers {
    ($($method:ident $visit:ident,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
            let item = self.item()?;
            let number = match item {
                Item::Unsigned(number) => number.try_into().ok(),
                Item::Signed(number) => number.try_into().ok(),
                Item::WideUnsigned(number) => number.try_into().ok(),
                _ => None,
            };
            match number {
                Some(number) => visitor.$visit(number),
                None => self.visit(item, visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Failure;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        let item = self.item()?;
        if recognize::is_serdes_buffer::<V::Value>() {
            self.buffer(item, visitor)
        } else {
            self.visit(item, visitor)
        }
    }

    integers! {
        deserialize_u8 visit_u8, deserialize_u16 visit_u16, deserialize_u32 visit_u32,
        deserialize_i8 visit_i8, deserialize_i16 visit_i16, deserialize_i32 visit_i32,
        deserialize_i64 visit_i64, deserialize_i128 visit_i128,
    }

    serde::forward_to_deserialize_any! {
        bool u64 u128 f32 f64 char str string unit unit_struct seq tuple map identifier ignored_any
    }

    /// A `&[u8]` writes a sequence, and reads bytes.
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.item()? {
            Item::ByteArray(bytes) => visitor.visit_borrowed_bytes(bytes),
            item => self.visit(item, visitor),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        self.deserialize_bytes(visitor)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Failure> {
        match self.input.option() {
            Some(Item::Some) => self.inside(|decoder| visitor.visit_some(decoder)),
            Some(_) => visitor.visit_none(),
            None => visitor.visit_some(self),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.unnamed(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.named(name, fields, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        _: Names,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        match self.item()? {
            Item::Text(variant) => visitor.visit_enum(BorrowedStrDeserializer::new(variant)),
            Item::Map(Some(1)) => {
                self.inside(|decoder| visitor.visit_enum(Variant { decoder, name }))
            }
            item => self.visit(item, visitor),
        }
    }
}

/// The elements of an array, or the entries of a map.
struct Parts<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    /// `None` until a break.
    left: Option<usize>,
    /// Where the last key began.
    key: Input<'de>,
    fields: Option<Fields<'de>>,
}

/// What a struct has made of a map's entries.
#[derive(Clone, Copy)]
struct Fields<'de> {
    owner: Name,
    read: usize,
    ignored: Option<&'de str>,
}

impl Parts<'_, '_> {
    #[inline]
    fn has_next(&mut self) -> bool {
        match &mut self.left {
            Some(0) => return false,
            Some(left) => *left -= 1,
            None if self.decoder.input.skip_break() => {
                self.left = Some(0);
                return false;
            }
            None => {}
        }
        true
    }

    #[inline]
    fn note_field(&mut self, is_ignored: bool) {
        let Some(fields) = &mut self.fields else { return };
        if !is_ignored {
            fields.read += 1;
        } else if let Ok(Item::Text(name)) = self.key.item()
            // A struct with `tag` writes its own name, and never reads it.
            && !matches!({ self.decoder.input }.item(), Ok(Item::Text(tag)) if tag == fields.owner)
        {
            fields.ignored = Some(name);
        }
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Failure> {
        self.decoder.room.note::<T::Value>();
        if self.has_next() { seed.deserialize(&mut *self.decoder).map(Some) } else { Ok(None) }
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.left
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_, 'de> {
    type Error = Failure;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Failure> {
        self.key = self.decoder.input;
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Failure> {
        self.decoder.room.note::<T::Value>();
        self.note_field(typeid::of::<T::Value>() == typeid::of::<IgnoredAny>());
        seed.deserialize(&mut *self.decoder)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.left
    }
}

/// A variant with data, of the enum with this name.
struct Variant<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    name: Name,
}

impl<'de> de::EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Failure;
    type Variant = Self;

    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), Failure> {
        let Item::Text(variant) = self.decoder.item()? else {
            return Err(Error::unknown_variant(self.name).into());
        };
        Ok((seed.deserialize(BorrowedStrDeserializer::<Failure>::new(variant))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Failure;

    fn unit_variant(self) -> Result<(), Failure> {
        let name = self.name;
        Err(unsupported(format_args!("a variant of `{name}` has data that its reader skips")))
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Failure> {
        self.decoder.room.note::<T::Value>();
        seed.deserialize(self.decoder)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Failure> {
        self.decoder.unnamed(len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        names: Names,
        visitor: V,
    ) -> Result<V::Value, Failure> {
        self.decoder.named(self.name, names, visitor)
    }
}
