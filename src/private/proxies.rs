//! What a proxy is made of, and how its methods reach their operands in the guest.

use std::marker::PhantomData;

pub use sandgate_core::objects::{Borrowing, Lent, LentMut, Region};

use crate::api::Handle;

/// Leads from a type with a sandboxed `impl` block to its proxy.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no proxy",
    note = "a type in `proxies(..)` needs an `impl` block marked `#[sandboxed]`",
    note = "if that block lists signatures, name its proxy here: `proxies(Type as TypeProxy)`"
)]
pub trait Proxied {
    /// The type that the host holds in its place.
    type Proxy;
}

/// The host's side of a `T`, which the guest's table holds as a `Kept`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the proxy of `{T}` as it is written here",
    note = "a type that borrows needs its lifetime written out, as in `Statement<'_>`, and not as `'static`"
)]
pub trait Proxy<T, Kept> {
    /// The proxy of a value that a call has returned.
    fn from_handle(handle: Handle<Kept>) -> Self;
    /// For a call that takes the value.
    fn into_handle(self) -> Handle<Kept>;
    /// For a call that borrows the value.
    fn handle(&self) -> &Handle<Kept>;
}

/// Has the borrow checker treat a proxy as the guest treats its `T`: the borrow lasts until the drop,
/// even if `T` has no destructor, and covers all values that have met in a call under one lifetime.
pub struct Borrows<T>(PhantomData<fn(T) -> T>);

impl<T> Borrows<T> {
    /// The only value.
    pub const NEW: Self = Self(PhantomData);
}

impl<T> Drop for Borrows<T> {
    #[inline(always)]
    fn drop(&mut self) {}
}

/// Borrows a handle's value.
#[inline]
#[track_caller]
pub fn lend<T: 'static>(handle: &Handle<T>) -> Lent<T> {
    handle.lend()
}

/// Borrows a handle's value exclusively.
#[inline]
#[track_caller]
pub fn lend_mut<T: 'static>(handle: &Handle<T>) -> LentMut<T> {
    handle.lend_mut()
}

/// Keeps a value that borrows in this guest.
#[track_caller]
pub fn keep<S: 'static, W: 'static>(value: Borrowing<S, W>) -> Handle<Borrowing<S, W>> {
    Handle::of_borrower(value)
}

/// A proxy's method can return its own receiver, and no other reference.
#[inline]
#[track_caller]
pub fn assert_receiver<T>(receiver: *const T, returned: &mut T) {
    let message =
        "the method has returned another value than its `self`, for which the host has no proxy";
    assert!(std::ptr::eq(receiver, returned), "{message}");
}
