//! Wraps a format's enum, and names the variant that the format only numbers.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{
    BorrowedBytesDeserializer, BorrowedStrDeserializer, BytesDeserializer, StrDeserializer,
};
use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::fingerprint::{Fingerprint, Names, Owner};
use super::scope::Scope;
use super::shape::{Shape, Shaped};
use super::visitor::{Fields, GuardedVisitor};
use super::wrappers::Context;
use crate::error::Feature;
use crate::{Error, is_primitive};

/// An enum's type, and the fingerprint of the variant that was written.
#[derive(Clone, Copy)]
pub(super) struct WrittenVariant {
    pub(super) name: &'static str,
    pub(super) variants: Names,
    pub(super) owner: Owner,
    pub(super) fingerprint: Fingerprint,
    /// Whether a type of the same name wrote it. Another may have other variants and fields.
    pub(super) is_own: bool,
}

/// An enum, and then its variant.
pub(super) struct GuardedEnum<'s, A> {
    pub(super) inner: A,
    pub(super) context: Context<'s>,
    pub(super) written: Option<WrittenVariant>,
    /// Whose fingerprint the variant's fields have.
    pub(super) owner: Option<Owner>,
}

impl<'de, 's, A: de::EnumAccess<'de>> de::EnumAccess<'de> for GuardedEnum<'s, A> {
    type Error = A::Error;
    type Variant = GuardedEnum<'s, A::Variant>;

    /// The seed is not guarded: a bad tag fails in `deserialize_identifier`, through no fault of the type.
    #[inline]
    fn variant_seed<T: DeserializeSeed<'de>>(
        self,
        seed: T,
    ) -> Result<(T::Value, Self::Variant), A::Error> {
        // A hand-written impl that asks for the number has its own way to count.
        let mut written = self.written.filter(|_| !is_primitive::<T::Value>());
        let tag = Tag { seed, scope: self.context.scope, written: &mut written };
        let (name, inner) = self.inner.variant_seed(tag)?;
        let written = written.filter(|written| written.is_own);
        Ok((name, GuardedEnum { inner, context: self.context, written, owner: self.owner }))
    }
}

/// Reads a variant's tag for `seed`. It clears `written` if that turns out to be another value's.
struct Tag<'a, T> {
    seed: T,
    scope: &'a Scope,
    written: &'a mut Option<WrittenVariant>,
}

impl<T> Tag<'_, T> {
    #[inline]
    fn named(self, name: &[u8]) -> T {
        let is_it = |written: &WrittenVariant| {
            str::from_utf8(name).is_ok_and(|n| written.fingerprint.is_variant(n))
        };
        if self.written.take_if(|written| !is_it(written)).is_some() {
            self.scope.outline.abandon();
        }
        self.seed
    }
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for Tag<'_, T> {
    type Value = T::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        match self.written {
            Some(_) => deserializer.deserialize_identifier(self),
            None => self.seed.deserialize(deserializer),
        }
    }
}

impl<'de, T: DeserializeSeed<'de>> Visitor<'de> for Tag<'_, T> {
    type Value = T::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a variant's name or number")
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, index: u64) -> Result<T::Value, E> {
        let written = self.written.expect("only then is a tag visited");
        let WrittenVariant { variants, fingerprint, .. } = written;
        let mut name = self.scope.variants.find(fingerprint, variants, index as usize);
        if !written.owner.has_index(index) {
            // The reader has lost count.
            self.scope.outline.abandon();
            (name, *self.written) = (None, None);
        } else if written.is_own && name.is_none() {
            return Err(self.scope.refuse(Error::unknown_variant(written.name)));
        } else if !written.is_own && name.is_some_and(|n| Some(&n) != variants.get(index as usize))
        {
            self.scope.outline.rely_on_position();
        }
        self.seed.deserialize(Identifier { name, index, error: PhantomData })
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<T::Value, E> {
        self.named(name.as_bytes()).deserialize(StrDeserializer::new(name))
    }

    fn visit_borrowed_str<E: de::Error>(self, name: &'de str) -> Result<T::Value, E> {
        self.named(name.as_bytes()).deserialize(BorrowedStrDeserializer::new(name))
    }

    fn visit_bytes<E: de::Error>(self, name: &[u8]) -> Result<T::Value, E> {
        self.named(name).deserialize(BytesDeserializer::new(name))
    }

    fn visit_borrowed_bytes<E: de::Error>(self, name: &'de [u8]) -> Result<T::Value, E> {
        self.named(name).deserialize(BorrowedBytesDeserializer::new(name))
    }
}

/// Gives a variant's name to a seed that asks for an identifier, and otherwise the format's number.
struct Identifier<E> {
    name: Option<&'static str>,
    index: u64,
    error: PhantomData<E>,
}

impl<'de, E: de::Error> Deserializer<'de> for Identifier<E> {
    type Error = E;

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.name {
            Some(name) => visitor.visit_borrowed_str(name),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match u32::try_from(self.index) {
            Ok(index) => visitor.visit_u32(index),
            Err(_) => visitor.visit_u64(self.index),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct enum ignored_any
    }
}

impl<A> GuardedEnum<'_, A> {
    /// A newtype variant whose field is skipped on one side is a unit variant there.
    #[inline]
    fn expect<E: de::Error>(&self, has_data: bool) -> Result<(), E> {
        match self.written {
            Some(written) if written.fingerprint.has_data() != has_data => {
                Err(self.context.scope.refuse(Feature::OneSided.refuse()))
            }
            _ => Ok(()),
        }
    }
}

impl<'de, A: de::VariantAccess<'de>> de::VariantAccess<'de> for GuardedEnum<'_, A> {
    type Error = A::Error;

    #[inline]
    fn unit_variant(self) -> Result<(), A::Error> {
        self.expect(false)?;
        self.inner.unit_variant()
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, A::Error> {
        self.expect(true)?;
        self.context.enter(|context| self.inner.newtype_variant_seed(context.seed(seed)))
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, inner: V) -> Result<V::Value, A::Error> {
        self.expect(true)?;
        let Context { scope, nesting } = self.context;
        let mut expected = Shaped { scope, shape: Shape::Unnamed { len, written: None } };
        expected.shape.look_up(scope, self.owner);
        self.inner.tuple_variant(len, GuardedVisitor::new(inner, &expected, nesting, Fields))
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(self, names: Names, inner: V) -> Result<V::Value, A::Error> {
        self.expect(true)?;
        let Context { scope, nesting } = self.context;
        let mut expected = Shaped { scope, shape: Shape::Named { names, fingerprint: None } };
        expected.shape.look_up(scope, self.owner);
        self.inner.struct_variant(names, GuardedVisitor::new(inner, &expected, nesting, Fields))
    }
}
