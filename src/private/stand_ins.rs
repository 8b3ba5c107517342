//! What a body gets for a generic argument whose type stays on the host.
//!
//! A stand-in has no more impls than the bounds promise, so `path.as_ref()` and `name.into()` are
//! inferred as they are outside a sandbox.

use std::fmt::{self, Debug};

use crate::values::Ref;

impl<T: ?Sized> AsRef<T> for Ref<'_, T> {
    #[inline(always)]
    fn as_ref(&self) -> &T {
        self.0
    }
}

impl<T: ?Sized> Clone for Ref<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: ?Sized> Copy for Ref<'_, T> {}

impl<T: ?Sized + Debug> Debug for Ref<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The stand-in for `impl Into<T>`.
#[inline(always)]
pub fn as_into<T>(value: T) -> impl Into<T> {
    value
}

/// The same, where the bounds ask for more.
#[inline(always)]
pub fn as_rich_into<T: Clone + Debug>(value: T) -> impl Into<T> + Clone + Debug {
    value
}

/// Converts the items of an argument or a result.
#[inline]
pub fn map_vec<T, U>(items: Vec<T>, convert: impl FnMut(T) -> U) -> Vec<U> {
    items.into_iter().map(convert).collect()
}

/// Runs a body whose result is yet to be converted.
#[inline(always)]
pub fn run<R>(body: impl FnOnce() -> R) -> R {
    body()
}
