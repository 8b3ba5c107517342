//! Lends what a guest holds to a body, for the lifetimes that the body's type asks for.
//!
//! Those are the stub's, in another copy of the program, so the guest cannot name them.

/// Invariant: the promise of [`Lender::new`] holds for what it points to.
pub struct Lender<T>(*mut T);

impl<T> Lender<T> {
    /// # Safety
    /// `held` must come from `receive` on the current request. No reference that is made from the
    /// result may outlive `held` or that request, and `held` must not be used meanwhile.
    #[inline(always)]
    pub unsafe fn new(held: &mut T) -> Self {
        Self(held)
    }

    #[inline(always)]
    pub fn lend<'call>(self) -> &'call mut T {
        // SAFETY: by the invariant the value lives, and is left alone, for as long as the result
        // is used. This consumes the only lender of it.
        unsafe { &mut *self.0 }
    }
}

impl<First, Rest> Lender<(First, Rest)> {
    #[inline(always)]
    pub fn split(self) -> (Lender<First>, Lender<Rest>) {
        let (first, rest) = self.lend();
        (Lender(first), Lender(rest))
    }
}

impl<T> Lender<Option<T>> {
    #[inline(always)]
    pub fn transpose(self) -> Option<Lender<T>> {
        self.lend().as_mut().map(|held| Lender(held))
    }
}

impl<T> Lender<Vec<T>> {
    #[inline]
    pub fn map_each<R>(self, mut lend: impl FnMut(Lender<T>) -> R) -> Vec<R> {
        self.lend().iter_mut().map(|held| lend(Lender(held))).collect()
    }
}
