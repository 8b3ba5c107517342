//! A setting's list, as a constant or as made at run time.

use std::sync::Arc;

/// A `const fn` can only borrow its list, and a builder must own it.
#[derive(Debug)]
pub enum List<C: 'static, O> {
    /// From a `const fn`.
    Constant(&'static [C]),
    /// From a builder.
    Owned(Arc<[O]>),
}

impl<C, O> List<C, O> {
    /// No items.
    pub const EMPTY: Self = Self::Constant(&[]);

    /// Replaces a constant list. A `const fn` cannot drop the old one, which owns nothing.
    pub const fn set(&mut self, items: &'static [C]) {
        std::mem::forget(std::mem::replace(self, Self::Constant(items)));
    }

    /// The items, through the view that fits their form.
    pub fn view<'a, T>(
        &'a self,
        constant: fn(&'a C) -> T,
        owned: fn(&'a O) -> T,
    ) -> impl Iterator<Item = T> + Clone {
        let (constants, others): (&[C], &[O]) = match self {
            Self::Constant(items) => (items, &[]),
            Self::Owned(items) => (&[], items),
        };
        constants.iter().map(constant).chain(others.iter().map(owned))
    }

    /// The items, where both forms have one in common.
    pub fn iter<'a, T: ?Sized + 'a>(&'a self) -> impl Iterator<Item = &'a T> + Clone
    where
        C: AsRef<T>,
        O: AsRef<T>,
    {
        self.view(C::as_ref, O::as_ref)
    }
}

impl<C, O> Clone for List<C, O> {
    fn clone(&self) -> Self {
        match self {
            Self::Constant(items) => Self::Constant(items),
            Self::Owned(items) => Self::Owned(Arc::clone(items)),
        }
    }
}

impl<C, O> FromIterator<O> for List<C, O> {
    fn from_iter<I: IntoIterator<Item = O>>(items: I) -> Self {
        Self::Owned(items.into_iter().collect())
    }
}
