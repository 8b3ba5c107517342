//! The same protections around any other serde format.
//!
//! Decode a [`Limited<T>`] in place of a `T`, inside [`with_budget`]:
//!
//! ```
//! use serde_fast::{Budget, ErrorKind, guard};
//!
//! let (result, refusal) = guard::with_budget(&mut Budget::new(16), || {
//!     serde_json::from_str::<guard::Limited<Vec<u64>>>("[1, 2, 3]")
//! });
//! assert!(result.is_err());
//! assert_eq!(refusal.unwrap().kind(), ErrorKind::TooLarge);
//! ```
//!
//! The wrappers see only what passes between the format and the type. A format that allocates for a
//! string before it checks the length, as bincode does, needs [`positional`] or its own limit.

mod fingerprint;
mod outline;
mod recorder;
mod scope;
mod shape;
mod variants;
mod vectors;
mod visitor;
mod wrappers;

use serde::{Deserialize, Deserializer, Serialize};

use self::outline::Outline;
#[doc(hidden)]
pub use self::recorder::Recorder;
use self::scope::Scope;
use self::wrappers::Context;
use crate::sink::DryRun;
use crate::{Budget, Error};

/// A `T` that is deserialized within the current budget and the nesting limits, and is never given
/// a large `size_hint`.
///
/// Outside [`with_budget`], each value gets a budget of 64 MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limited<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Limited<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Scope::with_current(|scope| {
            let context = Context { scope, nesting: scope.nesting };
            let value = T::deserialize(context.guard::<T, D>(deserializer))?;
            scope.outline.check_end().map_err(|error| scope.refuse::<D::Error>(error))?;
            Ok(Limited(value))
        })
    }
}

/// Calls `run`, and charges every [`Limited`] that it decodes on this thread to `budget`.
///
/// A format's own error type cannot say why a wrapper stopped it, so the first refusal is returned
/// beside the result: [`TooLarge`](crate::ErrorKind::TooLarge), or, after [`positional`],
/// [`Unsupported`](crate::ErrorKind::Unsupported). If there is one, do not use the result.
pub fn with_budget<R>(budget: &mut Budget, run: impl FnOnce() -> R) -> (R, Option<Error>) {
    with_outline(budget, Vec::new(), run)
}

/// [`with_budget`], for one value that a [`Recorder`] has watched. If the format goes by position,
/// variants are matched by name, and fields that would be misread are refused.
#[doc(hidden)]
#[inline]
pub fn with_outline<R>(
    budget: &mut Budget,
    outline: Vec<u8>,
    run: impl FnOnce() -> R,
) -> (R, Option<Error>) {
    within(Scope::new(*budget, Outline::new(outline)), budget, run)
}

/// [`with_budget`], on a stack that has the room which `nesting` says.
#[cfg(feature = "cbor")]
pub(crate) fn with_nesting<R>(
    budget: &mut Budget,
    nesting: crate::nesting::Nesting,
    run: impl FnOnce() -> R,
) -> (R, Option<Error>) {
    within(Scope { nesting, ..Scope::new(*budget, Outline::default()) }, budget, run)
}

/// Spends `bytes` of the current budget, for memory that no wrapper sees.
#[cfg(feature = "cbor")]
pub(crate) fn charge<E: serde::de::Error>(bytes: usize) -> Result<(), E> {
    Scope::with_current(|scope| scope.charge(|budget| budget.charge(bytes)))
}

/// Records a refusal that the format makes itself, so that no `Deserialize` impl can swallow it.
#[cfg(feature = "cbor")]
pub(crate) fn refuse<E: serde::de::Error>(error: Error) -> E {
    Scope::with_current(|scope| scope.refuse(error))
}

#[inline]
fn within<R>(scope: Scope, budget: &mut Budget, run: impl FnOnce() -> R) -> (R, Option<Error>) {
    let result = scope.enter(run);
    *budget = scope.budget.into_inner();
    (result, scope.refusal.into_inner())
}

/// Says, inside [`with_budget`], that the format is not self-describing.
///
/// When it then fails a `deserialize_any`, the type is to blame and not the input, and the refusal
/// names the serde features that lead there. It is also asked for borrowed strings and bytes in
/// place of owned ones, so that a format which reads from a slice allocates nothing for them.
#[inline]
pub fn positional() {
    Scope::with_current(|scope| scope.positional.set(true));
}

/// Checks that a format which is not self-describing can carry `value`.
///
/// This dry run refuses `flatten`, a named field left out by `skip_serializing_if`, and excess
/// nesting. It steps over strings and primitive runs. Serde does not tell a serializer about a field
/// that is skipped in a tuple struct, or on one side only, so those pass.
pub fn check_positional<T: Serialize + ?Sized>(value: &T) -> Result<(), Error> {
    crate::encode(value, &mut DryRun)
}
