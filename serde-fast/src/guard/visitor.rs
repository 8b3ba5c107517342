//! Wraps a type's visitor, and charges for what the format gives it.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

use super::scope::Scope;
use super::shape::{Expectation, Shape};
use super::variants::GuardedEnum;
use super::vectors;
use super::wrappers::Context;
use crate::Error;
use crate::budget::SMALLEST_PORTION;
use crate::error::Feature;
use crate::losses::FieldLayout;
use crate::nesting::Nesting;

/// What the parts of a sequence or map are to the value that is being built.
pub(super) trait Contents: Copy {
    const ARE_ELEMENTS: bool = false;
    const FILL_A_STRUCT: bool = false;
}

/// They live inside it, and have been paid for with it.
#[derive(Clone, Copy)]
pub(super) struct Fields;
impl Contents for Fields {}

/// The same, and the value is a struct, which has room for no others.
#[derive(Clone, Copy)]
pub(super) struct StructFields;
impl Contents for StructFields {
    const FILL_A_STRUCT: bool = true;
}

/// They live on the heap, and the input says how many there are.
#[derive(Clone, Copy)]
pub(super) struct Elements;
impl Contents for Elements {
    const ARE_ELEMENTS: bool = true;
}

/// Two words beside the type's own visitor, so that it is passed in registers.
pub(super) struct GuardedVisitor<'s, V, C, E> {
    inner: V,
    expected: &'s E,
    nesting: Nesting,
    contents: C,
}

impl<'s, V, C: Contents, E: Expectation> GuardedVisitor<'s, V, C, E> {
    #[inline]
    pub(super) fn new(inner: V, expected: &'s E, nesting: Nesting, contents: C) -> Self {
        Self { inner, expected, nesting, contents }
    }

    #[inline]
    fn context(&self) -> Context<'s> {
        Context { scope: self.expected.scope(), nesting: self.nesting }
    }

    /// Counts as the recorder does, which sees no field's name and no struct's length.
    #[inline]
    fn advance(&self, steps: usize) {
        if C::ARE_ELEMENTS {
            self.context().scope.outline.position.advance(steps);
        }
    }
}

macro_rules! visit_scalars {
    ($($method:ident $type:ty,)*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            self.advance(1);
            self.inner.$method(value)
        }
    )*};
}

macro_rules! visit_payloads {
    ($($method:ident $type:ty,)*) => {$(
        #[inline]
        fn $method<E: de::Error>(self, value: $type) -> Result<V::Value, E> {
            self.advance(1 + value.len());
            // Nothing is kept of a field name or an ignored value.
            if C::ARE_ELEMENTS {
                self.context().scope.charge(|budget| budget.charge(value.len()))?;
            }
            self.inner.$method(value)
        }
    )*};
}

impl<'de, V: Visitor<'de>, C: Contents, X: Expectation> Visitor<'de>
    for GuardedVisitor<'_, V, C, X>
{
    type Value = V::Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(formatter)
    }

    visit_scalars! {
        visit_bool bool, visit_char char, visit_f32 f32, visit_f64 f64,
        visit_u8 u8, visit_u16 u16, visit_u32 u32, visit_u64 u64, visit_u128 u128,
        visit_i8 i8, visit_i16 i16, visit_i32 i32, visit_i64 i64, visit_i128 i128,
    }

    visit_payloads! {
        visit_str &str, visit_borrowed_str &'de str, visit_string String,
        visit_bytes &[u8], visit_borrowed_bytes &'de [u8], visit_byte_buf Vec<u8>,
    }

    #[inline]
    fn visit_none<E: de::Error>(self) -> Result<V::Value, E> {
        self.advance(1);
        self.inner.visit_none()
    }

    #[inline]
    fn visit_unit<E: de::Error>(self) -> Result<V::Value, E> {
        self.inner.visit_unit()
    }

    #[inline]
    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.advance(1);
        self.context().enter(|context| self.inner.visit_some(context.guard::<V::Value, D>(inner)))
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.context()
            .enter(|context| self.inner.visit_newtype_struct(context.guard::<V::Value, D>(inner)))
    }

    #[inline]
    fn visit_seq<A: SeqAccess<'de>>(self, mut inner: A) -> Result<V::Value, A::Error> {
        let (scope, claimed, shape) =
            (self.context().scope, inner.size_hint(), self.expected.shape());
        self.advance(1);
        if C::ARE_ELEMENTS
            && let Some(vector) = vectors::read_if_primitive::<V, A>(&mut inner, self.context())
        {
            return vector;
        }
        let ambiguous = match shape.is_unchecked(claimed) {
            true => None,
            false => check_positions::<A::Error>(scope, shape, claimed)?,
        };
        self.context().enter(
            #[cfg_attr(not(debug_assertions), inline(always))]
            |context| {
                let mut access = GuardedAccess::new(inner, context, self.contents, claimed);
                access.ambiguous = ambiguous;
                let result = self.inner.visit_seq(&mut access);
                match (result, access.ambiguous) {
                    (Ok(value), None | Some(0)) => {
                        access.note_struct::<V::Value>(ambiguous.or(shape.fields()));
                        Ok(value)
                    }
                    (Err(error), None) => Err(error),
                    (result, Some(_)) => Err(misread(scope, result.err())),
                }
            },
        )
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.advance(1);
        let (claimed, shape) = (inner.size_hint(), self.expected.shape());
        shape.follow_names::<A::Error>(self.context().scope)?;
        self.context().enter(|context| {
            let mut access = GuardedAccess::new(inner, context, self.contents, claimed);
            let result = self.inner.visit_map(&mut access);
            access.note_struct::<V::Value>(shape.fields());
            result
        })
    }

    #[inline]
    fn visit_enum<A: de::EnumAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.advance(1);
        let written =
            if let Shape::Enum(written) = *self.expected.shape() { written } else { None };
        let owner = written.filter(|written| written.is_own).map(|written| written.owner);
        let context = self.context();
        self.inner.visit_enum(GuardedEnum { inner, context, written, owner })
    }
}

#[cold]
#[inline(never)]
fn check_positions<E: de::Error>(
    scope: &Scope,
    shape: &Shape,
    claimed: Option<usize>,
) -> Result<Option<usize>, E> {
    scope.charge(|budget| shape.check_positions(claimed, budget))
}

/// Refuses a struct whose fields were ambiguous, and which has left some or met `error`.
#[cold]
fn misread<E: de::Error>(scope: &Scope, error: Option<E>) -> E {
    scope.refuse(error.map_or_else(|| Feature::OneSided.refuse(), Error::blame_skip))
}

struct GuardedAccess<'s, A, C> {
    inner: A,
    context: Context<'s>,
    contents: PhantomData<C>,
    /// How many of the elements that the input claims have not been paid for.
    unpaid: usize,
    /// What has been paid for elements that are still to come.
    credit: usize,
    /// All that has been paid.
    held: usize,
    /// The fields left, if fewer were written than the type has names. Either some names are
    /// aliases, or a field was skipped. Only the number that the visitor asks for tells which.
    ambiguous: Option<usize>,
    fields_read: usize,
    layout: FieldLayout,
}

impl<'s, A, C: Contents> GuardedAccess<'s, A, C> {
    #[inline]
    fn new(inner: A, context: Context<'s>, _: C, claimed: Option<usize>) -> Self {
        let (contents, credit, held, ambiguous, fields_read, layout) = Default::default();
        let unpaid = claimed.unwrap_or(0);
        Self { inner, context, contents, unpaid, credit, held, ambiguous, fields_read, layout }
    }

    #[inline]
    fn note_field<Field>(&mut self) {
        if C::FILL_A_STRUCT {
            self.fields_read += 1;
            self.layout.add::<Field>();
        }
    }

    /// Fields that are absent from this one value would look skipped, so all `expected` must have come.
    #[inline]
    fn note_struct<Struct>(&self, expected: Option<usize>) {
        if C::FILL_A_STRUCT && expected == Some(self.fields_read) {
            self.context.scope.budget.borrow_mut().note_struct::<Struct>(self.layout);
        }
    }

    /// Pays ahead for an instalment of the claimed elements. A length that the budget cannot cover
    /// is refused before any element is decoded.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn prepay<T, E: de::Error>(&mut self) -> Result<(), E> {
        let (size, price) = (size_of::<T>(), size_of::<T>().max(1));
        if !C::ARE_ELEMENTS || self.credit >= price || self.unpaid == 0 {
            return Ok(());
        }
        let (unpaid, count) = (self.unpaid, self.unpaid.min(SMALLEST_PORTION.div_ceil(price)));
        self.held += count * size;
        let held = self.held;
        self.context.scope.charge::<_, E>(move |budget| {
            if count < unpaid {
                budget.covers(unpaid, size)?;
            }
            budget.note_collection(held);
            budget.charge_elements(count, size)
        })?;
        self.unpaid -= count;
        self.credit += count * price;
        Ok(())
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn charge_element<T, E: de::Error>(&mut self) -> Result<(), E> {
        if !C::ARE_ELEMENTS {
            return Ok(());
        }
        if let Some(left) = self.credit.checked_sub(size_of::<T>().max(1)) {
            self.credit = left;
            return Ok(());
        }
        self.held += size_of::<T>();
        let held = self.held;
        self.context.scope.charge(move |budget| {
            budget.note_collection(held);
            budget.charge_elements(1, size_of::<T>())
        })
    }

    #[inline]
    fn clamp(&self, hint: Option<usize>) -> Option<usize> {
        hint.map(|len| self.context.scope.budget.borrow().clamp_hint(len))
    }
}

impl<'de, A: SeqAccess<'de>, C: Contents> SeqAccess<'de> for GuardedAccess<'_, A, C> {
    type Error = A::Error;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, A::Error> {
        self.prepay::<T::Value, A::Error>()?;
        match &mut self.ambiguous {
            _ if C::ARE_ELEMENTS => {}
            Some(0) => return Err(self.context.scope.refuse(Feature::OneSided.refuse())),
            Some(left) => *left -= 1,
            None => {}
        }
        let element = self.inner.next_element_seed(self.context.seed(seed))?;
        if element.is_some() {
            self.note_field::<T::Value>();
            self.charge_element::<T::Value, A::Error>()?;
        }
        Ok(element)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.clamp(self.inner.size_hint())
    }
}

impl<'de, A: MapAccess<'de>, C: Contents> MapAccess<'de> for GuardedAccess<'_, A, C> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        self.prepay::<K::Value, A::Error>()?;
        let key = self.inner.next_key_seed(self.context.seed(seed))?;
        if key.is_some() {
            self.charge_element::<K::Value, A::Error>()?;
        }
        Ok(key)
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, A::Error> {
        if C::ARE_ELEMENTS {
            self.held += size_of::<T::Value>();
            self.context
                .scope
                .charge::<_, A::Error>(|budget| budget.charge(size_of::<T::Value>()))?;
        }
        self.note_field::<T::Value>();
        self.inner.next_value_seed(self.context.seed(seed))
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.clamp(self.inner.size_hint())
    }
}
