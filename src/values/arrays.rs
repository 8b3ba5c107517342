//! Arrays of any length. Serde's own impls end at 32 elements.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An array that crosses as serde would have it if it is short, and as a sequence if it is long.
pub struct AnyArray<A>(pub A);

/// Returns `$short`, with `$length` as a constant equal to `N`, if serde has impls for that length.
macro_rules! return_if_short {
    ($length:ident => $short:expr) => {
        return_if_short!($length => $short;
            0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    ($length:ident => $short:expr; $($each:literal)*) => {$(
        if const { N == $each } {
            const $length: usize = $each;
            return $short;
        }
    )*};
}

impl<T: Serialize, const N: usize> Serialize for AnyArray<[T; N]> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        return_if_short!(LENGTH => as_array::<T, LENGTH>(&self.0).serialize(serializer));
        self.0.as_slice().serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AnyArray<[T; N]> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        return_if_short!(LENGTH => <[T; LENGTH]>::deserialize(deserializer).map(same_length));
        Vec::deserialize(deserializer)?.try_into().map(Self).map_err(|items: Vec<T>| {
            D::Error::invalid_length(items.len(), &&*format!("an array of {N} elements"))
        })
    }
}

#[inline(always)]
fn same_length<T, const FROM: usize, const TO: usize>(array: [T; FROM]) -> AnyArray<[T; TO]> {
    let mut items = array.into_iter();
    AnyArray(std::array::from_fn(|_| items.next().expect("the lengths are equal")))
}

const WRONG_LENGTH: &str = "the caller sent an array of another length";

/// In a guest: an array that has crossed as a slice.
#[inline]
pub fn as_array<T, const N: usize>(slice: &[T]) -> &[T; N] {
    slice.try_into().expect(WRONG_LENGTH)
}

/// Like [`as_array`].
#[inline]
pub fn as_array_mut<T, const N: usize>(slice: &mut [T]) -> &mut [T; N] {
    slice.try_into().expect(WRONG_LENGTH)
}
