//! A reference whose type is known only by its id, like `&dyn Any` without the `'static` bound.

use std::any::TypeId;
use std::marker::PhantomData;
use std::{ptr, slice};

use crate::primitive::Primitive;

/// # Safety
/// The type has no lifetime, so its id says all about it.
pub(super) unsafe trait LifetimeFree: 'static {}

// SAFETY: a primitive is made from bytes alone, so it borrows nothing.
unsafe impl<P: Primitive> LifetimeFree for P {}
// SAFETY: an array adds no lifetime.
unsafe impl<P: Primitive, const N: usize> LifetimeFree for [P; N] {}
// SAFETY: nor does a vector.
unsafe impl<P: Primitive> LifetimeFree for Vec<P> {}

/// Invariant: `address` points to a value of the type with this `id`, which is borrowed for `'a`.
/// The id leaves out that type's lifetimes, all of which outlive `'a`.
#[derive(Clone, Copy)]
pub(super) struct Erased<'a> {
    id: TypeId,
    address: *const (),
    borrow: PhantomData<&'a ()>,
}

impl<'a> Erased<'a> {
    #[inline(always)]
    pub(super) fn new<T: ?Sized>(value: &'a T) -> Self {
        Self { id: typeid::of::<T>(), address: ptr::from_ref(value).cast(), borrow: PhantomData }
    }

    #[inline(always)]
    pub(super) fn into_raw(self) -> (TypeId, *const ()) {
        (self.id, self.address)
    }

    /// What the value has left to yield, if it is a `slice::Iter<E>`.
    #[inline]
    pub(super) fn iterated_slice<E: LifetimeFree>(self) -> Option<&'a [E]> {
        if self.id != TypeId::of::<slice::Iter<'static, E>>() {
            return None;
        }
        // SAFETY: by the invariant this is such an iterator, which is covariant in its lifetime.
        // `E` has no lifetime that the id could have left out.
        Some(unsafe { &*self.address.cast::<slice::Iter<'a, E>>() }.as_slice())
    }
}
