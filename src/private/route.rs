//! How a stub hands over its arguments, and where it sends a function that may not be able to cross.
//!
//! A sandboxed module protects some functions that the user has not marked, and those must compile
//! whatever their types are. So method lookup decides: it tries [`Crosses`] first, and where the
//! bounds of that fail it finds [`Stays`], which warns.

use std::marker::PhantomData;

use sandgate_core::fault::Fault;

use super::Site;
use crate::values::codec::CodecChoice;
use crate::values::{Arguments, Borrowing, ReturnValue};

/// The route into the sandbox. A stub keeps one in a local variable, and borrows each argument for
/// no longer than that lives. So the borrow checker refuses a body that needs it for longer,
/// whatever the signature implies about its lifetime.
pub struct IntoSandbox;

impl IntoSandbox {
    /// Shortens a borrow to this call.
    #[inline(always)]
    pub fn lend<'call, T: ?Sized>(&'call self, argument: &'call T) -> &'call T {
        argument
    }

    /// Shortens a borrow to this call.
    #[inline(always)]
    pub fn lend_mut<'call, T: ?Sized>(&'call self, argument: &'call mut T) -> &'call mut T {
        argument
    }

    /// Lets an argument's `Deserialize` borrow for this call.
    #[inline(always)]
    pub fn let_borrow<A>(&self, argument: A) -> Borrowing<'_, A> {
        Borrowing::new(argument, self)
    }

    /// The same as [`call`](super::call).
    #[inline(always)]
    pub fn call<S, K, A, M, R, N, F>(&self, site: S, codec: K, args: A, body: F) -> Result<R, Fault>
    where
        S: Site,
        K: CodecChoice,
        A: Arguments<K::Codec, M>,
        R: ReturnValue<K::Codec, N>,
        F: FnOnce(A) -> R,
    {
        super::call(site, codec, args, body)
    }
}

/// The route of a function that runs where its caller does.
pub struct InPlace;

impl InPlace {
    /// Leaves a borrow as it is.
    #[inline(always)]
    pub fn lend<'a, T: ?Sized>(&self, argument: &'a T) -> &'a T {
        argument
    }

    /// Leaves a borrow as it is.
    #[inline(always)]
    pub fn lend_mut<'a, T: ?Sized>(&self, argument: &'a mut T) -> &'a mut T {
        argument
    }

    /// Wraps an argument, which is never decoded.
    #[inline(always)]
    pub fn let_borrow<A>(&self, argument: A) -> Borrowing<'_, A> {
        Borrowing::new(argument, self)
    }

    /// Runs `body`.
    #[inline(always)]
    pub fn call<S, K, A, R>(
        &self,
        _: S,
        _: K,
        args: A,
        body: impl FnOnce(A) -> R,
    ) -> Result<R, Fault> {
        Ok(body(args))
    }
}

/// Stands for a function's codec, arguments and result.
pub struct Signature<K, A, R>(PhantomData<fn(K, A) -> R>);

impl<K, A, R> Signature<K, A, R> {
    /// The signature with this codec.
    #[inline(always)]
    pub fn with(_: K) -> Self {
        Self(PhantomData)
    }
}

/// A signature whose types all cross.
pub trait Crosses<M, N> {
    /// The route.
    #[inline(always)]
    fn route(&self) -> IntoSandbox {
        IntoSandbox
    }
}

impl<K: CodecChoice, A: Arguments<K::Codec, M>, M, R: ReturnValue<K::Codec, N>, N> Crosses<M, N>
    for Signature<K, A, R>
{
}

/// Any signature.
pub trait Stays {
    /// The route.
    #[deprecated(
        note = "this function runs in the host, because an argument or its result cannot \
                         cross a sandbox's boundary; put `#[sandboxed]` on it to see which"
    )]
    #[inline(always)]
    fn route(&self) -> InPlace {
        InPlace
    }
}

impl<K, A, R> Stays for &Signature<K, A, R> {}
