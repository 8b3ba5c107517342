//! A lifetime that lasts beyond a call, as a set of loans.
//!
//! `fn prepare<'a>(&'a self) -> Statement<'a>` has been checked for every `'a`, so it is also right
//! for an `'a` that means "while these loans exist". A call has a [`Region`] for each such lifetime.
//! Before the method runs, the region takes a loan for each `&'a` operand, and joins the loans of each
//! operand of type `T<'a>`, because the method may move a reference from any of them to any other.
//! Each value of a type `T<'a>` then holds the whole set until it is dropped.
//!
//! So the guest relies on nothing that the host does or omits, or on the order in which it does it.

use std::any::TypeId;
use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::rc::Rc;

use super::loan::{Lent, LentMut, Loan};

/// A value that borrows from other objects. `S` is its type with `'static` for its one lifetime,
/// which is untrue, so only a [`Region`] gives access to it. `W` tells apart types that differ only in
/// where that lifetime stands.
pub struct Borrowing<S, W = ()> {
    // It may refer to what `loans` keeps alive, so it comes first, and is dropped first.
    value: S,
    loans: Loans,
    shape: PhantomData<fn(W) -> W>,
}

/// What the lifetime `'a` stands for in one call.
pub struct Region<'a> {
    loans: OnceCell<Loans>,
    invariant: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Region<'a> {
    /// A region with no loans.
    ///
    /// # Safety
    /// - `'a` is a parameter of the calling function, which knows no lifetime that `'a` outlives
    ///   unless that one's region holds a loan of a value from this one.
    /// - Once the region has been dropped, nothing that it gave out is in use, except in values that
    ///   it has [`open`](Self::open)ed or [`keep`](Self::keep)s.
    /// - Those get no reference that is valid for `'a` from any other source, unless it is `'static`.
    /// - Where a method takes the types `T` and `S`, `T` is `S` with `'a` in place of each `'static`
    ///   that `keep` erased, and `W` determines which those are.
    #[inline]
    pub unsafe fn new() -> Self {
        Self { loans: OnceCell::new(), invariant: PhantomData }
    }

    /// Makes a borrow last for as long as the region's values.
    pub fn extend<T>(&self, lent: Lent<T>) -> &'a T {
        self.loans().add(lent.loan);
        // SAFETY: the set now holds this loan or an equal one. By the contract of `new`, the reference
        // is used only while this region, or a value that holds the set, exists.
        unsafe { &*lent.value }
    }

    /// Like [`extend`](Self::extend), for an exclusive borrow.
    pub fn extend_mut<T>(&self, lent: LentMut<T>) -> &'a mut T {
        self.loans().add(lent.loan);
        // SAFETY: as in `extend`. No other reference can be made while the loan exists.
        unsafe { &mut *lent.value }
    }

    /// The value, with this region's lifetime.
    #[inline]
    pub fn open<'b, T, S: 'static, W>(&self, borrowing: &'b Borrowing<S, W>) -> &'b T {
        self.join::<T, S, W>(borrowing);
        // SAFETY: the types differ only in the lifetime, for which the joined set now stands.
        unsafe { &*ptr::from_ref(&borrowing.value).cast() }
    }

    /// Like [`open`](Self::open), for an exclusive borrow.
    #[inline]
    pub fn open_mut<'b, T, S: 'static, W>(&self, borrowing: &'b mut Borrowing<S, W>) -> &'b mut T {
        self.join::<T, S, W>(borrowing);
        // SAFETY: as in `open`. The value holds the joined set, and so whatever is stored in it.
        unsafe { &mut *ptr::from_mut(&mut borrowing.value).cast() }
    }

    /// Like [`open`](Self::open), by value.
    pub fn take<T, S: 'static, W>(&self, borrowing: Borrowing<S, W>) -> T {
        self.join::<T, S, W>(&borrowing);
        // SAFETY: as in `open`. This region holds the set in the value's place.
        unsafe { relabel(borrowing.value) }
    }

    /// Lets a value outlast the call.
    pub fn keep<T, S: 'static, W>(&self, value: T) -> Borrowing<S, W> {
        assert_alike::<T, S>();
        let loans = self.loans().clone();
        // SAFETY: the types differ only in the lifetime, and the value is used again only with that
        // of a region which has joined these loans.
        Borrowing { value: unsafe { relabel(value) }, loans, shape: PhantomData }
    }

    fn loans(&self) -> &Loans {
        self.loans.get_or_init(Loans::default)
    }

    #[inline]
    fn join<T, S: 'static, W>(&self, borrowing: &Borrowing<S, W>) {
        assert_alike::<T, S>();
        match self.loans.get() {
            None => _ = self.loans.set(borrowing.loans.clone()),
            Some(loans) => loans.join(&borrowing.loans),
        }
    }
}

#[inline(always)]
fn assert_alike<T, S: 'static>() {
    assert!(typeid::of::<T>() == TypeId::of::<S>(), "the types differ in more than a lifetime");
}

/// # Safety
/// The types differ only in lifetimes, and the caller keeps what the value borrows alive.
unsafe fn relabel<From, To>(value: From) -> To {
    let value = ManuallyDrop::new(value);
    // SAFETY: lifetimes do not change a layout, and the original is never used again.
    unsafe { ptr::from_ref(&value).cast::<To>().read() }
}

/// A set of loans. Sets are joined as in a union-find, so that a million joins need neither a million
/// copies nor a deep recursion.
#[derive(Clone, Default)]
struct Loans(Rc<RefCell<Set>>);

#[derive(Default)]
struct Set {
    /// By the object's address, so that borrowing one again and again takes no more memory.
    loans: BTreeMap<usize, Loan>,
    /// How many loans and sets have gone into it.
    weight: usize,
    /// The set that has taken over its loans.
    joined_to: Option<Loans>,
}

impl Loans {
    fn root(&self) -> Self {
        self.0.borrow().joined_to.as_ref().map_or_else(|| self.clone(), Self::root)
    }

    /// Two loans of one object are both shared, so either will do.
    fn add(&self, loan: Loan) {
        let root = self.root();
        let mut set = root.0.borrow_mut();
        set.loans.insert(loan.address(), loan);
        set.weight += 1;
    }

    fn join(&self, other: &Self) {
        let mut roots = [self.root(), other.root()];
        if Rc::ptr_eq(&roots[0].0, &roots[1].0) {
            return;
        }
        roots.sort_by_key(|root| root.0.borrow().weight);
        let (mut light, mut heavy) = (roots[0].0.borrow_mut(), roots[1].0.borrow_mut());
        heavy.loans.extend(mem::take(&mut light.loans));
        heavy.weight += light.weight + 1;
        light.joined_to = Some(roots[1].clone());
    }
}

#[cfg(test)]
impl<S, W> Borrowing<S, W> {
    /// How many loans it holds, and through how many other sets.
    pub(super) fn loans_and_depth(&self) -> (usize, usize) {
        let next = |loans: &Loans| loans.0.borrow().joined_to.clone();
        let depth = std::iter::successors(next(&self.loans), next).count();
        (self.loans.root().0.borrow().loans.len(), depth)
    }
}
