//! Moves an element that has just been decoded, without stalling the processor.
//!
//! A derived `deserialize` is seldom inlined, and returns its value through memory, field by field.
//! The compiler would move that with wider loads, each of which must wait until the stores that it
//! spans have reached the cache. For a small struct, the wait is longer than the decoding.
#![allow(unsafe_code, reason = "moves a value as its bytes")]

use std::mem::{self, MaybeUninit};
use std::ptr;

/// Longer moves gain more from wide loads than they lose.
const MOST_PIECES: usize = 12;

/// What `decode` returns, loaded in pieces of its own alignment.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn take<T, E>(decode: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    let has_pieces = const {
        let count = size_of::<T>() / align_of::<T>();
        matches!(align_of::<T>(), 4 | 8) && count >= 2 && count <= MOST_PIECES
    };
    // An unoptimised build would only pay in stack.
    if cfg!(all(debug_assertions, not(miri))) || !has_pieces {
        return decode();
    }
    let result = decode();
    let Ok(value) = &result else { return result };
    // SAFETY: the pieces are as large as `T` is aligned.
    let copy =
        unsafe { if align_of::<T>() == 4 { read::<T, u32>(value) } else { read::<T, u64>(value) } };
    // Before the copy becomes a `T`: this move would invalidate a `Box` in that.
    mem::forget(result);
    // SAFETY: it has every byte of a value that has been forgotten.
    Ok(unsafe { copy.assume_init() })
}

/// # Safety
/// `Piece` is as large as `T` is aligned.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn read<T, Piece>(value: &T) -> MaybeUninit<T> {
    let mut copy = MaybeUninit::<T>::uninit();
    let from = ptr::from_ref(value).cast::<MaybeUninit<Piece>>();
    let to = copy.as_mut_ptr().cast::<MaybeUninit<Piece>>();
    for index in 0..size_of::<T>() / size_of::<Piece>() {
        // SAFETY: the piece lies in both values and is aligned. `MaybeUninit` carries padding, and
        // the provenance of pointers. A volatile load is not merged with its neighbour.
        unsafe { to.add(index).write(from.add(index).read_volatile()) };
    }
    copy
}

#[cfg(test)]
mod tests {
    /// For Miri, which sees a `Box` that is used after a copy of it has been.
    #[test]
    fn a_box_survives_the_move() {
        let taken = super::take(|| Ok::<(Box<str>, u64), ()>(("text".into(), 7)));
        assert_eq!(taken, Ok(("text".into(), 7)));
    }
}
