//! The types whose encoding is their bytes in memory.
#![allow(unsafe_code, reason = "vouches for the layout and valid values of each type")]

use std::any::TypeId;

use serde::de::DeserializeOwned;

use crate::Error;

/// Calls `$apply!` with the integer and float types, and then `$extra`.
#[cfg(target_pointer_width = "64")]
macro_rules! with_numbers {
    ($apply:ident $($extra:ident)*) => {
        $apply! { u8 i8 u16 i16 u32 i32 f32 u64 i64 f64 usize isize u128 i128 $($extra)* }
    };
}
/// serde encodes a `usize` as a `u64`, which here is not what it is in memory.
#[cfg(not(target_pointer_width = "64"))]
macro_rules! with_numbers {
    ($apply:ident $($extra:ident)*) => {
        $apply! { u8 i8 u16 i16 u32 i32 f32 u64 i64 f64 u128 i128 $($extra)* }
    };
}
pub(crate) use with_numbers;

/// A type whose encoding is its bytes in memory.
///
/// # Safety
///
/// The type has no padding, and whole elements that pass `validate` are valid values.
pub(crate) unsafe trait Primitive: DeserializeOwned + 'static {
    #[inline]
    fn validate(_elements: &[u8]) -> Result<(), Error> {
        Ok(())
    }
}

macro_rules! impl_primitive {
    ($($number:ty)*) => {$(
        // SAFETY: a number has no padding, and every bit pattern is one.
        unsafe impl Primitive for $number {}
    )*};
}
with_numbers!(impl_primitive);

// SAFETY: a `bool` is one byte, and only 0 and 1 pass.
unsafe impl Primitive for bool {
    #[inline]
    fn validate(elements: &[u8]) -> Result<(), Error> {
        match elements.iter().fold(0, |bits, byte| bits | byte) {
            0 | 1 => Ok(()),
            _ => Err(Error::invalid("a bool is neither 0 nor 1")),
        }
    }
}

// SAFETY: a `char` is a `u32`, and only those that `char::from_u32` accepts pass.
unsafe impl Primitive for char {
    #[inline]
    fn validate(elements: &[u8]) -> Result<(), Error> {
        let words = elements.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word));
        match words.fold(true, |valid, word| valid & char::from_u32(word).is_some()) {
            true => Ok(()),
            false => Err(Error::bad_char()),
        }
    }
}

/// Whether `T` is an integer or float type: one with no padding, for which any bit pattern is
/// valid. An optimised build folds this to a constant.
#[inline(always)]
pub fn is_primitive<T: ?Sized>() -> bool {
    is_number(typeid::of::<T>())
}

#[cfg_attr(not(debug_assertions), inline(always))]
fn is_number(id: TypeId) -> bool {
    macro_rules! any_of {
        ($($number:ty)*) => { $(id == TypeId::of::<$number>())||* };
    }
    with_numbers!(any_of)
}
