//! Slices of vectors of numbers. All their rows are alive at once, so a sink can take them together.

use super::erased::Erased;
use super::vectors::Elements;
use crate::primitive::{Primitive, with_numbers};

/// The rows of such a slice.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    iterator: Erased<'a>,
    get: fn(Erased<'a>, usize) -> Option<Elements<'a>>,
    pub(crate) len: usize,
    pub(crate) align: usize,
}

impl<'a> Rows<'a> {
    #[inline]
    fn of<P: Primitive>(iterator: Erased<'a>) -> Option<Self> {
        let len = iterator.iterated_slice::<Vec<P>>()?.len();
        let get = |iterator: Erased<'a>, index: usize| {
            Some(Elements::new(iterator.iterated_slice::<Vec<P>>()?.get(index)?))
        };
        Some(Self { iterator, get, len, align: align_of::<P>() })
    }

    #[inline]
    pub(crate) fn iter(self) -> impl Iterator<Item = Elements<'a>> {
        (0..self.len).map_while(move |index| (self.get)(self.iterator, index))
    }
}

/// What `iterator` has left to yield, if it is the iterator of a slice of vectors of numbers.
#[inline]
pub(crate) fn slice_of_rows<I>(iterator: &I) -> Option<Rows<'_>> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn erased(iterator: Erased<'_>) -> Option<Rows<'_>> {
        macro_rules! try_each {
            ($($number:ty)*) => {$(
                if let Some(rows) = Rows::of::<$number>(iterator) {
                    return Some(rows);
                }
            )*};
        }
        with_numbers!(try_each);
        None
    }
    erased(Erased::new(iterator))
}
