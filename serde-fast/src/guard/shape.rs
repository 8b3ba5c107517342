//! Compares the fields that a type reads with those that the outline says it wrote.

use serde::de;

use super::fingerprint::{Fingerprint, Names, Owner};
use super::scope::Scope;
use super::variants::WrittenVariant;
use crate::error::Feature;
use crate::{Budget, Error};

/// What the type has asked the format for.
#[derive(Clone, Copy)]
#[repr(u8)] // a plain tag is quicker to test
pub(super) enum Shape {
    Unnamed { len: usize, written: Option<usize> },
    Named { names: Names, fingerprint: Option<Fingerprint> },
    Enum(Option<WrittenVariant>),
    Other,
}

/// What a visitor compares its input with.
pub(super) trait Expectation {
    fn scope(&self) -> &Scope;
    fn shape(&self) -> &Shape;
}

impl Expectation for Scope {
    #[inline]
    fn scope(&self) -> &Scope {
        self
    }

    #[inline]
    fn shape(&self) -> &Shape {
        &Shape::Other
    }
}

/// A scope, and the shape of the value that is next in it.
pub(super) struct Shaped<'s> {
    pub(super) scope: &'s Scope,
    pub(super) shape: Shape,
}

impl Expectation for Shaped<'_> {
    #[inline]
    fn scope(&self) -> &Scope {
        self.scope
    }

    #[inline]
    fn shape(&self) -> &Shape {
        &self.shape
    }
}

impl Shape {
    /// Finds in the outline what was written for these fields, unless that is known to fit.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn look_up(&mut self, scope: &Scope, owner: Option<Owner>) {
        let fits = |by: Owner, fingerprint| match *self {
            Self::Unnamed { len, .. } => {
                Some(by) == owner && fingerprint == Fingerprint::unnamed(len)
            }
            Self::Named { names, .. } => {
                owner.is_some_and(|owner| by.has_type_of(owner))
                    && scope.structs.is_known(fingerprint, names)
            }
            _ => false,
        };
        if scope.outline.take_next(fits).is_none() {
            self.take_fingerprint(scope, owner);
        }
    }

    #[cold]
    #[inline(never)]
    fn take_fingerprint(&mut self, scope: &Scope, owner: Option<Owner>) {
        match *self {
            Self::Unnamed { len, .. } => *self = Self::unnamed(scope, owner, len),
            Self::Named { names, .. } => *self = Self::named(scope, owner, names),
            _ => {}
        }
    }

    fn unnamed(scope: &Scope, owner: Option<Owner>, len: usize) -> Self {
        let is_unnamed = |fingerprint: Fingerprint| {
            fingerprint.count().map(Fingerprint::unnamed) == Some(fingerprint)
        };
        let found =
            scope.outline.take(|by, fingerprint| Some(by) == owner && is_unnamed(fingerprint));
        Self::Unnamed { len, written: found.and_then(|(_, fingerprint)| fingerprint.count()) }
    }

    fn named(scope: &Scope, owner: Option<Owner>, names: Names) -> Self {
        let is_named = |fingerprint: Fingerprint| {
            fingerprint.count().is_some_and(|n| n == 0 || fingerprint != Fingerprint::unnamed(n))
        };
        // Another type with the same fields stands in for this one, so their order must agree.
        let is_for_us = |by: Owner, fingerprint: Fingerprint| {
            owner.is_some_and(|owner| by.has_type_of(owner))
                || fingerprint.count() == Some(names.len()) && by.has_fields(names)
        };
        let found = scope
            .outline
            .take(|by, fingerprint| is_named(fingerprint) && is_for_us(by, fingerprint));
        found.inspect(|(_, fingerprint)| scope.structs.note(*fingerprint, names));
        Self::Named { names, fingerprint: found.map(|(_, fingerprint)| fingerprint) }
    }

    /// Only one variant begins at a position, so its fingerprint is taken whichever type wrote it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn of_enum(scope: &Scope, name: &'static str, variants: Names) -> Self {
        let is_variant = |_, fingerprint: Fingerprint| fingerprint.count().is_none();
        let found = scope.outline.take_next(is_variant).or_else(|| scope.outline.take(is_variant));
        Self::Enum(found.map(|(owner, fingerprint)| WrittenVariant {
            name,
            variants,
            owner,
            fingerprint,
            is_own: owner.is_named(name),
        }))
    }

    /// How many fields the type has names or places for.
    #[inline]
    pub(super) fn fields(&self) -> Option<usize> {
        match *self {
            Self::Unnamed { len, .. } => Some(len),
            Self::Named { names, .. } => Some(names.len()),
            _ => None,
        }
    }

    /// Whether [`Self::check_positions`] has nothing to find.
    #[inline]
    pub(super) fn is_unchecked(&self, claimed: Option<usize>) -> bool {
        match *self {
            Self::Unnamed { len, written } => written.is_none() && claimed.is_none_or(|n| n <= len),
            Self::Named { fingerprint, .. } => fingerprint.is_none(),
            _ => true,
        }
    }

    /// Checks fields that come by position, of which the format claims to have `claimed`.
    ///
    /// Returns their number, if only the visitor can tell whether that is right.
    pub(super) fn check_positions(
        &self,
        claimed: Option<usize>,
        budget: &mut Budget,
    ) -> Result<Option<usize>, Error> {
        let (is_sound, ambiguous) = match *self {
            Self::Unnamed { len, written } => {
                // A format that writes the count lets the visitor fill in for the last fields.
                let fits = |written| written == len || claimed == Some(written);
                (claimed.is_none_or(|claimed| claimed <= len) && written.is_none_or(fits), None)
            }
            Self::Named { names, fingerprint: Some(fingerprint) } => match fingerprint.count() {
                Some(written) if written < names.len() => {
                    let are_first = claimed == Some(written)
                        && fingerprint.has_fields_among(&names[..written], budget)?;
                    (
                        are_first || fingerprint.has_fields_among(names, budget)?,
                        (!are_first).then_some(written),
                    )
                }
                _ => (fingerprint.has_fields_among(names, budget)?, None),
            },
            _ => (true, None),
        };
        if is_sound { Ok(ambiguous) } else { Err(Feature::OneSided.refuse()) }
    }

    /// Fields that come with their names need no check, but the outline may have lost its place.
    #[inline]
    pub(super) fn follow_names<E: de::Error>(&self, scope: &Scope) -> Result<(), E> {
        if let Self::Named { names, fingerprint: Some(fingerprint) } = *self
            && !(fingerprint.count() == Some(names.len())
                && scope.charge::<_, E>(|budget| fingerprint.has_fields_among(names, budget))?)
        {
            scope.outline.abandon();
        }
        Ok(())
    }
}
