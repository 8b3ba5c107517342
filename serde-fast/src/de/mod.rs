//! The decoder.

mod access;
mod input;
mod run_reader;

use std::marker::PhantomData;
use std::mem::needs_drop;

use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Visitor};

use self::access::{Collection, Container, Fields, Variant};
use self::input::Input;
use crate::budget::boxed_size;
use crate::error::Feature;
use crate::nesting::{LARGE_VALUE, Nesting};
use crate::recognize::{self, IsPathBuf, NumberArray, ReadVec};
use crate::wire::{self, VariantTag};
use crate::{Budget, Error, Source};

/// Decodes one value from `source` and charges it to `budget`. Bytes after it are left unread.
#[inline]
pub fn decode<T: DeserializeOwned, S: Source>(
    source: &mut S,
    budget: &mut Budget,
) -> Result<T, Error> {
    let nesting = Nesting::outermost(budget.max_depth());
    let mut input = Input { source, budget, poisoned: false, cause: Feature::IgnoredError };
    let value = Level { input: &mut input, nesting }.value(PhantomData)?;
    if input.poisoned { Err(input.cause.refuse()) } else { Ok(value) }
}

/// The input, seen from one depth of the value.
struct Level<'a, 'i, S> {
    input: &'a mut Input<'i, S>,
    nesting: Nesting,
}

impl<'a, 'i, S: Source> Level<'a, 'i, S> {
    /// Decodes a value whose type is known, which is the chance to recognise it.
    #[inline]
    fn value<'de, T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        match NumberArray::of_seed::<T>() {
            Some(array) => array.read(self.input.source),
            None => seed.deserialize(self.decoder::<T::Value>()),
        }
    }

    #[inline]
    fn decoder<Slot>(self) -> Decoder<'a, 'i, S, Slot> {
        Decoder { level: self, slot: PhantomData }
    }

    #[inline]
    fn reborrow(&mut self) -> Level<'_, 'i, S> {
        Level { input: self.input, nesting: self.nesting }
    }

    #[inline]
    fn descend<Value>(self) -> Result<Self, Error> {
        match self.nesting.descend(size_of::<Value>()) {
            Ok(nesting) => Ok(Self { input: self.input, nesting }),
            Err(error) => Err(self.input.poison(error)),
        }
    }
}

/// Decodes one value for a place of type `Slot`, which has been paid for.
struct Decoder<'a, 'i, S, Slot> {
    level: Level<'a, 'i, S>,
    slot: PhantomData<fn() -> Slot>,
}

impl<'a, 'i, S: Source, Slot> Decoder<'a, 'i, S, Slot> {
    #[inline]
    fn read<const N: usize>(self) -> Result<[u8; N], Error> {
        self.level.input.source.read_array()
    }

    /// Pays for `Value` if it is boxed.
    #[inline]
    fn place<Value>(self) -> Result<Level<'a, 'i, S>, Error> {
        let size = const { boxed_size::<Value>(size_of::<Slot>()) };
        match self.level.input.budget.charge(size) {
            Ok(()) => Ok(self.level),
            Err(error) => Err(self.level.input.poison(error)),
        }
    }

    #[inline]
    fn enter<Value>(self) -> Result<Level<'a, 'i, S>, Error> {
        self.place::<Value>()?.descend::<Value>()
    }

    /// Whether to decode `Value`, which may be behind a pointer or hold its parts behind one, on a
    /// new stack. Every type that contains itself comes through here.
    #[inline]
    fn is_cramped<Value>(&self) -> bool {
        needs_drop::<Value>() && self.level.nesting.wants_new_stack(size_of::<Value>())
    }

    /// The same for a struct or enum. A small one that lies directly in its place is not checked.
    #[inline]
    fn is_boxed_and_cramped<Value>(&self) -> bool {
        self.is_cramped::<Value>()
            && (size_of::<Value>() >= LARGE_VALUE || typeid::of::<Value>() != typeid::of::<Slot>())
    }

    #[cold]
    fn on_new_stack<R>(
        self,
        go_on: impl FnOnce(Decoder<'_, 'i, S, Slot>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let Level { input, nesting } = self.level;
        let result = nesting.on_new_stack(|nesting| go_on(Level { input, nesting }.decoder()));
        result.map_err(|error| input.poison(error))?
    }

    /// Checks that there is memory to copy `bytes`, if a `Read` is on its way to an `Rc<str>` or the like.
    #[inline]
    fn check_copy<Read, Value>(input: &Input<'i, S>, bytes: usize) -> Result<(), Error> {
        let is_kept =
            typeid::of::<Value>() == typeid::of::<Read>() && size_of::<Slot>() >= size_of::<Read>();
        if is_kept { Ok(()) } else { input.budget.check_copy(bytes) }
    }
}

/// The `Deserializer` methods for scalars, for a type with a method `read::<N>()`.
macro_rules! deserialize_scalars {
    () => {
        deserialize_scalars! {
            deserialize_u8 visit_u8 u8, deserialize_u16 visit_u16 u16, deserialize_u32 visit_u32 u32,
            deserialize_i8 visit_i8 i8, deserialize_i16 visit_i16 i16, deserialize_i32 visit_i32 i32,
            deserialize_u64 visit_u64 u64, deserialize_u128 visit_u128 u128,
            deserialize_i64 visit_i64 i64, deserialize_i128 visit_i128 i128,
            deserialize_f32 visit_f32 f32, deserialize_f64 visit_f64 f64,
        }

        #[inline]
        fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let byte = self.read::<1>()?;
            <bool as $crate::primitive::Primitive>::validate(&byte)?;
            visitor.visit_bool(byte == [1])
        }

        #[inline]
        fn deserialize_char<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            let scalar = char::from_u32(u32::from_ne_bytes(self.read()?));
            visitor.visit_char(scalar.ok_or_else(Error::bad_char)?)
        }

        #[inline]
        fn is_human_readable(&self) -> bool {
            false
        }
    };
    ($($method:ident $visit:ident $number:ty,)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            visitor.$visit(<$number>::from_ne_bytes(self.read()?))
        }
    )*};
}
use deserialize_scalars;

type Name = &'static str;
type Names = &'static [&'static str];

impl<'de, S: Source, Slot> Deserializer<'de> for Decoder<'_, '_, S, Slot> {
    type Error = Error;

    deserialize_scalars!();

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_string(visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let input = self.place::<V::Value>()?.input;
        match IsPathBuf::of_visitor::<V>() {
            Some(path) => match crate::os_str::from_vec(input.read_vec()?) {
                Some(text) => Ok(path.cast(text.into())),
                None => Err(input.poison(Error::invalid("a path that this system cannot have"))),
            },
            None => {
                let text = input.read_string()?;
                Self::check_copy::<String, V::Value>(input, text.len())?;
                visitor.visit_string(text)
            }
        }
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_byte_buf(visitor)
    }

    #[inline]
    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let input = self.place::<V::Value>()?.input;
        let bytes = input.read_vec()?;
        Self::check_copy::<Vec<u8>, V::Value>(input, bytes.len())?;
        visitor.visit_byte_buf(bytes)
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_option(visitor));
        }
        let level = self.place::<V::Value>()?;
        match level.input.source.read_array()? {
            [0] => visitor.visit_none(),
            [1] => visitor.visit_some(level.descend::<V::Value>()?.decoder::<V::Value>()),
            _ => Err(Error::invalid("an option's tag is neither 0 nor 1")),
        }
    }

    #[inline]
    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.place::<V::Value>()?;
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: Name,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.is_boxed_and_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_newtype_struct("", visitor));
        }
        visitor.visit_newtype_struct(self.enter::<V::Value>()?.decoder::<V::Value>())
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let level = self.place::<V::Value>()?;
        let before = level.input.budget.left();
        if let Some(vector) = recognize::read_if_vec::<V, _>(level.input) {
            let bytes = before - level.input.budget.left();
            return Self::check_copy::<V::Value, V::Value>(level.input, bytes).and(vector);
        }
        // It has been paid for, so it is its own place now.
        let decoder = level.decoder::<V::Value>();
        if decoder.is_cramped::<V::Value>() {
            return decoder.on_new_stack(|decoder| decoder.deserialize_seq(visitor));
        }
        let level = decoder.level;
        let word = level.input.read_length()?;
        if let Some(len) = wire::out_of_band_len(word) {
            let result = run_reader::visit(level.input, len, visitor);
            return result.map_err(|error| level.input.poison(error));
        }
        let mut elements = Collection::new(level.descend::<V::Value>()?, word);
        let result = visitor.visit_seq(&mut elements);
        elements.finish(result)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_map(visitor));
        }
        let level = self.enter::<V::Value>()?;
        let len = level.input.read_length()?;
        let mut entries = Collection::new(level, len);
        let result = visitor.visit_map(&mut entries);
        entries.finish(result)
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        if self.is_boxed_and_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_tuple(len, visitor));
        }
        Fields::new(self.enter::<V::Value>()?, len).visit(visitor, Container::Other)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: Name,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.is_boxed_and_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_tuple_struct("", len, visitor));
        }
        Fields::unnamed(self.enter::<V::Value>()?, len)?.visit(visitor, Container::Struct)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: Name,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.is_boxed_and_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_struct("", fields, visitor));
        }
        Fields::visit_named(self.enter::<V::Value>()?, fields, visitor, Container::Struct)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if self.is_boxed_and_cramped::<V::Value>() {
            return self.on_new_stack(|decoder| decoder.deserialize_enum(name, variants, visitor));
        }
        let level = self.place::<V::Value>()?;
        let tag = VariantTag(u32::from_ne_bytes(level.input.source.read_array()?));
        match tag.find(variants) {
            Some(name) => visitor.visit_enum(Variant { level, tag, name }),
            None => Err(level.input.poison(Error::unknown_variant(name))),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(self.level.input.refuse(Feature::Any))
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_any(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(self.level.input.refuse(Feature::Identifier))
    }
}
