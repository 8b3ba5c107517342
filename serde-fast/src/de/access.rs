//! Hands the parts of a value to its visitor, and checks that it takes exactly those.

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Visitor};

use super::{Level, Names};
use crate::budget::SMALLEST_PORTION;
use crate::error::Feature;
use crate::losses::FieldLayout;
use crate::wire::{self, FieldNames, VariantKind, VariantTag};
use crate::{Error, ErrorKind, Source, aliases, pieces};

/// The elements of a sequence, or the entries of a map.
pub(super) struct Collection<'a, 'i, S> {
    level: Level<'a, 'i, S>,
    len: usize,
    left: usize,
    /// How many of those have not been charged for. They are paid in instalments, so that the budget
    /// can check for memory as the collection grows.
    unpaid: usize,
    /// The bytes already charged for each of the other elements or keys.
    prepaid: usize,
}

impl<'a, 'i, S: Source> Collection<'a, 'i, S> {
    #[inline]
    pub(super) fn new(level: Level<'a, 'i, S>, len: usize) -> Self {
        Self { level, len, left: len, unpaid: len, prepaid: 0 }
    }

    #[inline]
    pub(super) fn finish<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        if self.left == 0 {
            return result;
        }
        let unread = || Error::invalid("a sequence or map is longer than its type allows");
        Err(self.level.input.poison(result.err().unwrap_or_else(unread)))
    }

    /// Charges for the next instalment, or for the rest of this one if its elements have grown.
    ///
    /// All that is left must be within the budget, so a forged length fails at the first element.
    #[inline]
    fn prepay(&mut self, size: usize) -> Result<(), Error> {
        let input = &mut *self.level.input;
        let (unpaid, price) = match self.left == self.unpaid {
            true => (self.left.saturating_sub(SMALLEST_PORTION.div_ceil(size.max(1))), size),
            false => (self.unpaid, size - self.prepaid),
        };
        if self.left != self.len {
            input.budget.note_collection((self.len - self.left).saturating_mul(size));
        }
        let covered = if unpaid == 0 { Ok(()) } else { input.budget.covers(self.left, price) };
        match covered.and_then(|()| input.budget.charge_elements(self.left - unpaid, price)) {
            Ok(()) => (self.unpaid, self.prepaid) = (unpaid, size.max(1)),
            Err(_) if size > 0 && self.left > input.source.remaining() => {
                return Err(Error::forged_length());
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl<'de, S: Source> de::SeqAccess<'de> for Collection<'_, '_, S> {
    type Error = Error;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        if self.left == self.unpaid || self.prepaid < size_of::<T::Value>() {
            if self.left == 0 {
                return Ok(None);
            }
            self.prepay(size_of::<T::Value>())?;
        }
        self.left -= 1;
        pieces::take(|| self.level.reborrow().value(seed)).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        let input = &self.level.input;
        Some(input.budget.clamp_hint(self.left.min(input.source.remaining())))
    }
}

impl<'de, S: Source> de::MapAccess<'de> for Collection<'_, '_, S> {
    type Error = Error;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        let input = &mut *self.level.input;
        let entry = self.prepaid + size_of::<T::Value>();
        input.budget.note_collection((self.len - self.left).saturating_mul(entry));
        input.budget.charge(size_of::<T::Value>()).map_err(|error| input.poison(error))?;
        self.level.reborrow().value(seed)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

/// What has the fields. Only a struct's size says how many it has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Struct,
    Other,
}

/// The fields of a tuple or struct.
pub(super) struct Fields<'a, 'i, S> {
    level: Level<'a, 'i, S>,
    left: usize,
    /// Fewer fields were written than the type has names. Either some names are aliases, or a field
    /// was skipped. Only the number of fields that the visitor asks for tells which.
    ambiguous: bool,
    layout: FieldLayout,
}

impl<'a, 'i, S: Source> Fields<'a, 'i, S> {
    #[inline]
    pub(super) fn new(level: Level<'a, 'i, S>, len: usize) -> Self {
        Self { level, left: len, ambiguous: false, layout: FieldLayout::default() }
    }

    /// Checks the count before the fields of a tuple struct.
    #[inline]
    pub(super) fn unnamed(level: Level<'a, 'i, S>, len: usize) -> Result<Self, Error> {
        let count = u16::from_ne_bytes(level.input.source.read_array()?);
        if count != wire::field_count(len) {
            return Err(level.input.poison(mismatch(count)));
        }
        Ok(Self::new(level, len))
    }

    /// Checks the header before the fields of a struct, and visits them.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn visit_named<'de, V: Visitor<'de>>(
        level: Level<'a, 'i, S>,
        names: Names,
        visitor: V,
        container: Container,
    ) -> Result<V::Value, Error> {
        let header = u32::from_ne_bytes(level.input.source.read_array()?);
        if header == wire::struct_header(names.len(), FieldNames::of(names)) {
            Self::new(level, names.len()).visit(visitor, container)
        } else {
            Self::visit_ambiguous(level, header, names, visitor, container)
        }
    }

    /// Out of line, so that the usual case has a constant count and needs no check for each field.
    #[cold]
    #[inline(never)]
    fn visit_ambiguous<'de, V: Visitor<'de>>(
        level: Level<'a, 'i, S>,
        header: u32,
        names: Names,
        visitor: V,
        container: Container,
    ) -> Result<V::Value, Error> {
        let count = header as u16;
        let Some(left) = wire::parse_field_count(count).filter(|&left| left < names.len()) else {
            return Err(level.input.poison(mismatch(count)));
        };
        match aliases::matches_header(names, header, FieldNames::push, level.input.budget) {
            Ok(true) => Self { ambiguous: true, ..Self::new(level, left) }
                .visit(visitor, container)
                .map_err(blame_skip),
            Ok(false) => Err(level.input.poison(mismatch(count))),
            Err(error) => Err(level.input.poison(error)),
        }
    }

    #[inline]
    pub(super) fn visit<'de, V: Visitor<'de>>(
        mut self,
        visitor: V,
        container: Container,
    ) -> Result<V::Value, Error> {
        // The value and the error take separate ways out, or they would meet in memory.
        match visitor.visit_seq(&mut self) {
            Ok(value) if self.left == 0 => {
                if container == Container::Struct {
                    self.level.input.budget.note_struct::<V::Value>(self.layout);
                }
                Ok(value)
            }
            Ok(_) => Err(self.level.input.poison(Feature::OneSided.refuse())),
            Err(error) => {
                self.level.input.poisoned |= self.left != 0;
                Err(error)
            }
        }
    }
}

#[cold]
fn mismatch(count: u16) -> Error {
    match wire::parse_field_count(count) {
        Some(_) => Feature::OneSided.refuse(),
        None => Error::invalid("a struct's header is corrupt"),
    }
}

#[cold]
fn blame_skip(error: Error) -> Error {
    if error.kind() == ErrorKind::Invalid { Error::blame_skip(error) } else { error }
}

impl<'de, S: Source> de::SeqAccess<'de> for Fields<'_, '_, S> {
    type Error = Error;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        if self.left == 0 {
            // `None` would make the visitor fill in a default, after misreading the fields before.
            return if self.ambiguous {
                Err(self.level.input.refuse(Feature::OneSided))
            } else {
                Ok(None)
            };
        }
        self.left -= 1;
        self.layout.add::<T::Value>();
        self.level.reborrow().value(seed).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.left)
    }
}

/// An enum's variant, whose tag has been read and found to mean `name`.
pub(super) struct Variant<'a, 'i, S> {
    pub(super) level: Level<'a, 'i, S>,
    pub(super) tag: VariantTag,
    pub(super) name: &'static str,
}

impl<'a, 'i, S: Source> Variant<'a, 'i, S> {
    #[inline]
    fn expect(self, kind: VariantKind) -> Result<Level<'a, 'i, S>, Error> {
        match self.tag.has_kind(kind) {
            true => Ok(self.level),
            false => Err(self.level.input.refuse(Feature::OneSided)),
        }
    }
}

impl<'de, S: Source> de::EnumAccess<'de> for Variant<'_, '_, S> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<(T::Value, Self), Error> {
        Ok((seed.deserialize(StrDeserializer::<Error>::new(self.name))?, self))
    }
}

impl<'de, S: Source> de::VariantAccess<'de> for Variant<'_, '_, S> {
    type Error = Error;

    #[inline]
    fn unit_variant(self) -> Result<(), Error> {
        let input = self.expect(VariantKind::Unit)?.input;
        match input.source.read_array()? {
            [wire::UNIT_VARIANT] => Ok(()),
            _ => Err(input.poison(Error::invalid("a unit variant is corrupt"))),
        }
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Error> {
        self.expect(VariantKind::Newtype)?.descend::<T::Value>()?.value(seed)
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Error> {
        Fields::unnamed(self.expect(VariantKind::Tuple)?.descend::<V::Value>()?, len)?
            .visit(visitor, Container::Other)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn struct_variant<V: Visitor<'de>>(self, fields: Names, visitor: V) -> Result<V::Value, Error> {
        Fields::visit_named(
            self.expect(VariantKind::Struct)?.descend::<V::Value>()?,
            fields,
            visitor,
            Container::Other,
        )
    }
}
