//! Slices and vectors of primitives, which serde would pass one element at a time.

use std::any::TypeId;
use std::mem::MaybeUninit;
use std::slice;

use serde::de::Visitor;

use super::erased::Erased;
use super::is_visitor_of;
use crate::primitive::{Primitive, with_numbers};

/// The elements of a slice of primitives, as bytes.
pub(crate) struct Elements<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) len: usize,
    pub(crate) align: usize,
}

impl<'a> Elements<'a> {
    #[inline]
    pub(super) fn new<P: Primitive>(elements: &'a [P]) -> Self {
        // SAFETY: a `Primitive` has no padding, so all the slice's bytes are initialised.
        let bytes =
            unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) };
        Self { bytes, len: elements.len(), align: align_of::<P>() }
    }
}

/// What `iterator` has left to yield, if it is the iterator of a slice of primitives.
#[inline]
pub(crate) fn slice_elements<I>(iterator: &I) -> Option<Elements<'_>> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn erased(iterator: Erased<'_>) -> Option<Elements<'_>> {
        macro_rules! try_each {
            ($($element:ty)*) => {$(
                if let Some(elements) = iterator.iterated_slice::<$element>() {
                    return Some(Elements::new(elements));
                }
            )*};
        }
        with_numbers!(try_each bool char);
        None
    }
    erased(Erased::new(iterator))
}

/// Something that can read a vector of any primitive.
pub(crate) trait ReadVec {
    type Error;

    fn read_vec<P: Primitive>(&mut self) -> Result<Vec<P>, Self::Error>;
}

/// Reads the value of `V` through `reader`, if `V` is serde's own visitor for a primitive vector.
///
/// A user's visitor that also yields such a vector may do anything on the way, and is not matched.
#[inline]
pub(crate) fn read_if_vec<'de, V: Visitor<'de>, R: ReadVec>(
    reader: &mut R,
) -> Option<Result<V::Value, R::Error>> {
    /// # Safety
    ///
    /// `out` is an unaliased place for the type whose id is `value`. `Some(Ok(()))` initialises it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn erased<R: ReadVec>(
        reader: &mut R,
        (visitor, value): (TypeId, TypeId),
        out: *mut (),
    ) -> Option<Result<(), R::Error>> {
        macro_rules! try_each {
            ($($element:ty)*) => {$(
                if value == TypeId::of::<Vec<$element>>() && is_visitor_of::<Vec<$element>>(visitor) {
                    // SAFETY: the ids match, so `out` is a place for this vector.
                    return Some(read_to::<$element, R>(reader, unsafe { &mut *out.cast() }));
                }
            )*};
        }
        with_numbers!(try_each bool char);
        None
    }
    #[inline]
    fn read_to<P: Primitive, R: ReadVec>(
        reader: &mut R,
        out: &mut MaybeUninit<Vec<P>>,
    ) -> Result<(), R::Error> {
        reader.read_vec().map(|vector| _ = out.write(vector))
    }
    let mut out = MaybeUninit::<V::Value>::uninit();
    let ids = (typeid::of::<V>(), typeid::of::<V::Value>());
    // SAFETY: `out` is a place for `V::Value`, and is read only after `erased` has filled it.
    unsafe { Some(erased(reader, ids, out.as_mut_ptr().cast())?.map(|()| out.assume_init())) }
}
