//! Joins a deserializer of owned strings and bytes to a type that borrows them.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, transmute_copy};
use std::path::{Path, PathBuf};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};
use serde_fast::is_visitor_of;

use super::kept;

/// Wraps a part of a deserializer for `'de`, or of a type that borrows for `'call`, for the other.
pub struct Bridge<'de, 'call, Part> {
    part: Part,
    /// What a visitor has asked for.
    wants: Wants,
    /// Invariant: what [`kept::keep`] is given meanwhile lives for as long as the value is used.
    lifetimes: PhantomData<(&'de (), &'call ())>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wants {
    Owned,
    Borrowed,
    /// Serde writes a `&[u8]` as a sequence, and reads it as bytes.
    BorrowedBytes,
}

impl<'de, 'call, Part> Bridge<'de, 'call, Part> {
    /// # Safety
    /// If this thread is in [`kept::Kept::during`], nothing that is decoded may be used after the
    /// result of that has been dropped.
    #[inline]
    pub unsafe fn new(part: Part) -> Self {
        Self { part, wants: Wants::Owned, lifetimes: PhantomData }
    }

    /// Takes the part out, and bridges `other` in its place.
    #[inline]
    fn pass<Other>(self, other: Other, wants: Wants) -> (Part, Bridge<'de, 'call, Other>) {
        let wants =
            if wants == Wants::Owned || kept::is_collecting() { wants } else { Wants::Owned };
        (self.part, Bridge { part: other, wants, lifetimes: PhantomData })
    }

    #[inline]
    fn around<Other>(&self, part: Other) -> Bridge<'de, 'call, Other> {
        Bridge { part, wants: Wants::Owned, lifetimes: PhantomData }
    }

    #[inline]
    fn keep(&self, bytes: Vec<u8>) -> &'call [u8] {
        // SAFETY: by the invariant the bytes outlive every use of the value that gets them.
        unsafe { &*kept::keep(bytes) }
    }
}

/// # Safety
/// `To` must be `From`, but for lifetimes that are no longer.
#[inline]
unsafe fn same_type<From, To>(value: From) -> To {
    // SAFETY: the types are the same, and the original is not dropped.
    unsafe { transmute_copy(&ManuallyDrop::new(value)) }
}

/// Leaves these types to the codec, which knows serde's own visitors for them and does better.
macro_rules! return_if_known {
    ($bridge:ident, $visitor:ident: $($known:ty),*) => {$(
        if typeid::of::<$visitor::Value>() == TypeId::of::<$known>() && is_visitor_of::<$known>(typeid::of::<$visitor>()) {
            // SAFETY: the ids match, and the type has no lifetime.
            return <$known>::deserialize($bridge.part).map(|value| unsafe { same_type(value) });
        }
    )*};
}

macro_rules! forward_requests {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'call>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            let (deserializer, visitor) = self.pass(visitor, Wants::Owned);
            deserializer.$method($($argument,)* visitor)
        }
    )*};
}

type Name = &'static str;
type Names = &'static [&'static str];

impl<'de, 'call, D: Deserializer<'de>> Deserializer<'call> for Bridge<'de, 'call, D> {
    type Error = D::Error;

    forward_requests! {
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_byte_buf() deserialize_option() deserialize_unit() deserialize_map()
        deserialize_ignored_any()
        deserialize_unit_struct(name: Name) deserialize_newtype_struct(name: Name)
        deserialize_tuple(len: usize) deserialize_tuple_struct(name: Name, len: usize)
        deserialize_struct(name: Name, fields: Names) deserialize_enum(name: Name, variants: Names)
    }

    #[inline]
    fn deserialize_any<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let (deserializer, visitor) = self.pass(visitor, Wants::Borrowed);
        deserializer.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // A plain field's name becomes a number. With `flatten`, the name itself is put aside.
        let is_put_aside = std::mem::needs_drop::<V::Value>();
        let (deserializer, visitor) =
            self.pass(visitor, if is_put_aside { Wants::Borrowed } else { Wants::Owned });
        deserializer.deserialize_identifier(visitor)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        // Serde's own visitor would refuse a path that is not UTF-8.
        if is_visitor_of::<&Path>(typeid::of::<V>()) && kept::is_collecting() {
            let (deserializer, bridge) = self.pass((), Wants::Borrowed);
            let bytes = PathBuf::deserialize(deserializer)?.into_os_string().into_encoded_bytes();
            let path = serde_fast::os_str::from_bytes(bridge.keep(bytes))
                .expect("they are a path's bytes");
            // SAFETY: that visitor makes a `&Path`, which `'call` outlives or it could not visit this.
            return Ok(unsafe { same_type(Path::new(path)) });
        }
        let (deserializer, visitor) = self.pass(visitor, Wants::Borrowed);
        deserializer.deserialize_string(visitor)
    }

    #[inline]
    fn deserialize_string<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        return_if_known!(self, V: PathBuf);
        let (deserializer, visitor) = self.pass(visitor, Wants::Owned);
        deserializer.deserialize_string(visitor)
    }

    #[inline]
    fn deserialize_bytes<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        let (deserializer, visitor) = self.pass(visitor, Wants::BorrowedBytes);
        deserializer.deserialize_byte_buf(visitor)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'call>>(self, visitor: V) -> Result<V::Value, D::Error> {
        return_if_known!(self, V: Vec<u8>, Vec<i8>, Vec<u16>, Vec<i16>, Vec<u32>, Vec<i32>, Vec<u64>, Vec<i64>);
        return_if_known!(self, V: Vec<usize>, Vec<isize>, Vec<f32>, Vec<f64>, Vec<bool>, Vec<char>);
        let (deserializer, visitor) = self.pass(visitor, Wants::Owned);
        deserializer.deserialize_seq(visitor)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.part.is_human_readable()
    }
}

macro_rules! forward_values {
    ($($method:ident($($type:ty)?))*) => {$(
        forward_values!(@ $method $(value $type)?);
    )*};
    (@ $method:ident $($value:ident $type:ty)?) => {
        #[inline]
        fn $method<E: Error>(self $(, $value: $type)?) -> Result<V::Value, E> {
            self.part.$method($($value)?)
        }
    };
}

macro_rules! forward_parts {
    ($($method:ident($trait:ident))*) => {$(
        #[inline]
        fn $method<P: $trait<'de>>(self, part: P) -> Result<V::Value, P::Error> {
            let (visitor, part) = self.pass(part, Wants::Owned);
            visitor.$method(part)
        }
    )*};
}

impl<'de, 'call, V: Visitor<'call>> Visitor<'de> for Bridge<'de, 'call, V> {
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.part.expecting(formatter)
    }

    forward_values! {
        visit_bool(bool) visit_char(char) visit_f32(f32) visit_f64(f64) visit_none() visit_unit()
        visit_i8(i8) visit_i16(i16) visit_i32(i32) visit_i64(i64) visit_i128(i128)
        visit_u8(u8) visit_u16(u16) visit_u32(u32) visit_u64(u64) visit_u128(u128)
    }

    forward_parts! {
        visit_some(Deserializer) visit_newtype_struct(Deserializer)
        visit_map(MapAccess) visit_enum(EnumAccess)
    }

    #[inline]
    fn visit_str<E: Error>(self, text: &str) -> Result<V::Value, E> {
        match self.wants {
            Wants::Owned => self.part.visit_str(text),
            _ => self.visit_string(text.to_owned()),
        }
    }

    #[inline]
    fn visit_string<E: Error>(self, text: String) -> Result<V::Value, E> {
        if self.wants == Wants::Owned {
            return self.part.visit_string(text);
        }
        // SAFETY: these are the bytes of a `String`.
        let text = unsafe { str::from_utf8_unchecked(self.keep(text.into_bytes())) };
        self.part.visit_borrowed_str(text)
    }

    #[inline]
    fn visit_bytes<E: Error>(self, bytes: &[u8]) -> Result<V::Value, E> {
        match self.wants {
            Wants::Owned => self.part.visit_bytes(bytes),
            _ => self.visit_byte_buf(bytes.to_owned()),
        }
    }

    #[inline]
    fn visit_byte_buf<E: Error>(self, bytes: Vec<u8>) -> Result<V::Value, E> {
        if self.wants == Wants::Owned {
            return self.part.visit_byte_buf(bytes);
        }
        let bytes = self.keep(bytes);
        self.part.visit_borrowed_bytes(bytes)
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<V::Value, A::Error> {
        if self.wants == Wants::BorrowedBytes {
            let bytes = std::iter::from_fn(|| items.next_element::<u8>().transpose());
            return self.visit_byte_buf(bytes.collect::<Result<_, _>>()?);
        }
        let (visitor, items) = self.pass(items, Wants::Owned);
        visitor.visit_seq(items)
    }
}

impl<'de, 'call, S: DeserializeSeed<'call>> DeserializeSeed<'de> for Bridge<'de, 'call, S> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        let (seed, deserializer) = self.pass(deserializer, Wants::Owned);
        seed.deserialize(deserializer)
    }
}

impl<'de, 'call, A: SeqAccess<'de>> SeqAccess<'call> for Bridge<'de, 'call, A> {
    type Error = A::Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'call>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.part.next_element_seed(self.around(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.part.size_hint()
    }
}

impl<'de, 'call, A: MapAccess<'de>> MapAccess<'call> for Bridge<'de, 'call, A> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'call>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.part.next_key_seed(self.around(seed))
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'call>>(
        &mut self,
        seed: S,
    ) -> Result<S::Value, A::Error> {
        self.part.next_value_seed(self.around(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.part.size_hint()
    }
}

impl<'de, 'call, A: EnumAccess<'de>> EnumAccess<'call> for Bridge<'de, 'call, A> {
    type Error = A::Error;
    type Variant = Bridge<'de, 'call, A::Variant>;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'call>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        let bridge = self.around(());
        let (name, variant) = self.part.variant_seed(bridge.around(seed))?;
        Ok((name, bridge.around(variant)))
    }
}

impl<'de, 'call, A: VariantAccess<'de>> VariantAccess<'call> for Bridge<'de, 'call, A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.part.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'call>>(
        self,
        seed: S,
    ) -> Result<S::Value, A::Error> {
        let (variant, seed) = self.pass(seed, Wants::Owned);
        variant.newtype_variant_seed(seed)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'call>>(
        self,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        let (variant, visitor) = self.pass(visitor, Wants::Owned);
        variant.tuple_variant(len, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'call>>(
        self,
        fields: Names,
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        let (variant, visitor) = self.pass(visitor, Wants::Owned);
        variant.struct_variant(fields, visitor)
    }
}
