//! Turns what another crate's method returns into what the user has listed for it.
//!
//! A macro sees only the listed type, so method lookup finds out the real one. The first candidate
//! is always the listed type itself, from which the compiler infers a generic method's parameters.

use std::convert::Infallible;
use std::fmt::Display;
use std::marker::PhantomData;

/// A part of the real result.
pub struct Real<T>(pub T);

impl<T, E> Real<Result<T, E>> {
    /// Where a `Result` is listed.
    #[inline(always)]
    pub fn into_result(self) -> Result<T, E> {
        self.0
    }

    /// Iterating over a `Result` would lose its error, so this hides the method that would.
    pub fn into_items(self) -> std::result::IntoIter<T>
    where
        E: ListedError,
    {
        self.0.into_iter()
    }
}

/// No type has this.
#[diagnostic::on_unimplemented(
    message = "the method can fail with `{Self}`, which its signature here would lose",
    label = "put this in a `Result`"
)]
pub trait ListedError {}

impl<T> Real<Vec<T>> {
    /// Where a `Vec` is listed.
    #[inline(always)]
    pub fn into_items(self) -> std::vec::IntoIter<T> {
        self.0.into_iter()
    }
}

/// For the types that [`Real`] has no method of its own for.
pub trait OtherShape<T> {
    /// A method that cannot fail.
    fn into_result(self) -> Result<T, Infallible>;

    /// An iterator, or another collection.
    fn into_items(self) -> T::IntoIter
    where
        T: IntoIterator;
}

impl<T> OtherShape<T> for Real<T> {
    #[inline(always)]
    fn into_result(self) -> Result<T, Infallible> {
        Ok(self.0)
    }

    #[inline(always)]
    fn into_items(self) -> T::IntoIter
    where
        T: IntoIterator,
    {
        self.0.into_iter()
    }
}

/// Finds the error type behind an alias of `Result`.
pub trait Fallible {
    /// The `E` of `Result<T, E>`.
    type Error;
}

impl<T, E> Fallible for Result<T, E> {
    type Error = E;
}

/// Stands for a real type and the listed one. The caller puts four `&` before it, and each trait
/// below takes fewer than the last, so they are tried in order.
pub struct Conversion<R, L, const IS_ERROR: bool>(PhantomData<fn(R) -> L>);

impl<R, L, const IS_ERROR: bool> Conversion<R, L, IS_ERROR> {
    /// The conversion of `real`.
    #[inline(always)]
    pub fn of(_real: &R) -> Self {
        Self(PhantomData)
    }
}

/// The types are the same.
pub trait Same<T> {
    /// Gives `real` back.
    #[inline(always)]
    fn convert(&self, real: T) -> T {
        real
    }
}

impl<T, const IS_ERROR: bool> Same<T> for &&&Conversion<T, T, IS_ERROR> {}

/// The error of a method that cannot fail.
pub trait Never<L> {
    /// Is never called.
    #[inline(always)]
    fn convert(&self, real: Infallible) -> L {
        match real {}
    }
}

impl<L> Never<L> for &&Conversion<Infallible, L, true> {}

/// A conversion that `From` does not offer.
pub trait Adapted<R, L> {
    /// Converts.
    fn convert(&self, real: R) -> L;
}

impl<R: Display> Adapted<R, String> for &Conversion<R, String, true> {
    fn convert(&self, real: R) -> String {
        real.to_string()
    }
}

impl<'a, R: ToOwned<Owned = L> + ?Sized, L> Adapted<&'a R, L> for &Conversion<&'a R, L, false> {
    #[inline(always)]
    fn convert(&self, real: &R) -> L {
        real.to_owned()
    }
}

/// A builder's method returns its receiver.
impl<'a, R> Adapted<&'a mut R, ()> for &Conversion<&'a mut R, (), false> {
    #[inline(always)]
    fn convert(&self, _: &mut R) {}
}

/// Any other pair of types.
pub trait ByInto<R, L> {
    /// Converts.
    #[inline(always)]
    fn convert(&self, real: R) -> L
    where
        R: IntoListed<L>,
    {
        real.into_listed()
    }
}

impl<R, L, const IS_ERROR: bool> ByInto<R, L> for Conversion<R, L, IS_ERROR> {}

/// `Into`, with a message that says what to do.
#[diagnostic::on_unimplemented(
    message = "the method returns `{Self}` where its signature here says `{L}`",
    label = "`{L}` does not implement `From<{Self}>`",
    note = "list the real type, implement `From`, or give this method a body that converts"
)]
pub trait IntoListed<L> {
    /// Converts.
    fn into_listed(self) -> L;
}

#[diagnostic::do_not_recommend]
impl<R: Into<L>, L> IntoListed<L> for R {
    #[inline(always)]
    fn into_listed(self) -> L {
        self.into()
    }
}
