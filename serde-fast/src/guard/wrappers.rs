//! Wraps a format's deserializer, and everything that it hands to a visitor.

use std::marker::PhantomData;
use std::mem::needs_drop;

use serde::de::{self, DeserializeSeed, Deserializer, Visitor};

use super::fingerprint::{Names, Owner};
use super::scope::Scope;
use super::shape::{Shape, Shaped};
use super::visitor::{Contents, Elements, Fields, GuardedVisitor, StructFields};
use crate::budget::boxed_size;
use crate::error::Feature;
use crate::nesting::Nesting;
use crate::pieces;

/// Where in the whole value a wrapper works.
#[derive(Clone, Copy)]
pub(super) struct Context<'s> {
    pub(super) scope: &'s Scope,
    pub(super) nesting: Nesting,
}

/// A deserializer whose parts are guarded in turn. Its value has a place of type `Slot`, which has
/// been paid for. What is constant is in a wrapper's type, since a format may not inline it.
pub(super) struct Guarded<'s, Slot, D> {
    inner: D,
    context: Context<'s>,
    slot: PhantomData<fn() -> Slot>,
}

/// A seed that gets a [`Guarded`] deserializer.
pub(super) struct GuardedSeed<'s, T> {
    inner: T,
    context: Context<'s>,
}

impl<'s> Context<'s> {
    #[inline]
    pub(super) fn guard<Slot, D>(self, inner: D) -> Guarded<'s, Slot, D> {
        Guarded { inner, context: self, slot: PhantomData }
    }

    #[inline]
    pub(super) fn seed<T>(self, inner: T) -> GuardedSeed<'s, T> {
        GuardedSeed { inner, context: self }
    }

    /// Enters a level that builds a `Value`, on a new stack if this one is running out.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn enter<Value, E: de::Error>(
        self,
        build: impl FnOnce(Self) -> Result<Value, E>,
    ) -> Result<Value, E> {
        let size = size_of::<Value>();
        if needs_drop::<Value>() && self.nesting.wants_new_stack(size) {
            return self.enter_on_new_stack(build);
        }
        match self.nesting.descend(size) {
            Ok(nesting) => build(Self { nesting, ..self }),
            Err(error) => Err(self.scope.refuse(error)),
        }
    }

    #[cold]
    #[inline(never)]
    fn enter_on_new_stack<Value, E: de::Error>(
        self,
        build: impl FnOnce(Self) -> Result<Value, E>,
    ) -> Result<Value, E> {
        let go_on = |nesting| Self { nesting, ..self }.enter(build);
        self.nesting.on_new_stack(go_on).map_err(|error| self.scope.refuse(error))?
    }

    /// Pays for a `Value` if it is boxed.
    #[inline]
    fn place<Value, Slot, E: de::Error>(self) -> Result<(), E> {
        let size = const { boxed_size::<Value>(size_of::<Slot>()) };
        if size > 0 { self.scope.charge(|budget| budget.charge(size)) } else { Ok(()) }
    }

    /// The same for a value that always enters a level.
    #[inline]
    fn place_nested<Value, Slot, E: de::Error>(self) -> Result<(), E> {
        // A format with the same limit of its own would blame the input first.
        self.nesting.descend(0).map_err(|error| self.scope.refuse::<E>(error))?;
        self.place::<Value, Slot, E>()
    }

    #[inline]
    fn visitor<V, C: Contents>(self, inner: V, contents: C) -> GuardedVisitor<'s, V, C, Scope> {
        GuardedVisitor::new(inner, self.scope, self.nesting, contents)
    }
}

macro_rules! forward {
    ($place:ident $contents:ident: $($method:ident($($argument:ident: $type:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.context.$place::<V::Value, Slot, D::Error>()?;
            self.inner.$method($($argument,)* self.context.visitor(visitor, $contents))
        }
    )*};
}

/// Forwards the methods whose fields the outline describes.
macro_rules! forward_structs {
    ($($method:ident($fields:ident: $type:ty) $shape:expr,)*) => {$(
        #[cfg_attr(not(debug_assertions), inline(always))]
        fn $method<V: Visitor<'de>>(self, name: Name, $fields: $type, visitor: V) -> Result<V::Value, D::Error> {
            let Context { scope, nesting } = self.context;
            self.context.place_nested::<V::Value, Slot, D::Error>()?;
            let mut expected = Shaped { scope, shape: $shape };
            expected.shape.look_up(scope, Some(Owner::of_struct(name)));
            self.inner.$method(name, $fields, GuardedVisitor::new(visitor, &expected, nesting, StructFields))
        }
    )*};
}

/// Forwards the methods that only a self-describing format has.
macro_rules! forward_or_blame {
    ($($method:ident $contents:ident $feature:ident,)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            let scope = self.context.scope;
            // What is read this way may be put aside, or never read at all.
            if Feature::$feature == Feature::Any {
                scope.outline.abandon();
            }
            self.context.place::<V::Value, Slot, D::Error>()?;
            let result = self.inner.$method(self.context.visitor(visitor, $contents));
            if result.is_err() && scope.positional.get() {
                return Err(scope.refuse(Feature::$feature.refuse()));
            }
            result
        }
    )*};
}

/// A positional format may allocate for an owned value by its stated length, so it is asked for a
/// borrowed one, whose length it has to check first.
macro_rules! forward_or_borrow {
    ($($owned:ident $borrowed:ident,)*) => {$(
        #[inline]
        fn $owned<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
            self.context.place::<V::Value, Slot, D::Error>()?;
            let visitor = self.context.visitor(visitor, Elements);
            if self.context.scope.positional.get() {
                self.inner.$borrowed(visitor)
            } else {
                self.inner.$owned(visitor)
            }
        }
    )*};
}

type Name = &'static str;

impl<'de, Slot, D: Deserializer<'de>> Deserializer<'de> for Guarded<'_, Slot, D> {
    type Error = D::Error;

    forward! { place Elements:
        deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_str() deserialize_bytes()
        deserialize_option() deserialize_unit() deserialize_unit_struct(name: Name)
        deserialize_newtype_struct(name: Name)
    }

    forward! { place_nested Elements: deserialize_seq() deserialize_map() }
    forward! { place_nested Fields: deserialize_tuple(len: usize) }

    forward_structs! {
        deserialize_tuple_struct(len: usize) Shape::Unnamed { len, written: None },
        deserialize_struct(names: Names) Shape::Named { names, fingerprint: None },
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: Name,
        variants: Names,
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        let Context { scope, nesting } = self.context;
        self.context.place::<V::Value, Slot, D::Error>()?;
        let expected = Shaped { scope, shape: Shape::of_enum(scope, name, variants) };
        let visitor = GuardedVisitor::new(visitor, &expected, nesting, Elements);
        self.inner.deserialize_enum(name, variants, visitor)
    }

    forward_or_borrow! {
        deserialize_string deserialize_str,
        deserialize_byte_buf deserialize_bytes,
    }

    forward_or_blame! {
        deserialize_any Elements Any,
        deserialize_ignored_any Fields Any,
        deserialize_identifier Fields Identifier,
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

impl<'de, T: DeserializeSeed<'de>> DeserializeSeed<'de> for GuardedSeed<'_, T> {
    type Value = T::Value;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T::Value, D::Error> {
        pieces::take(|| self.inner.deserialize(self.context.guard::<T::Value, D>(deserializer)))
    }
}
