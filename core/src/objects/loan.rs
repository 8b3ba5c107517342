//! A borrow of an object that also keeps the object alive.

use std::any::Any;
use std::cell::{Ref, RefCell, RefMut};
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

/// A borrow, without the object's type.
pub(super) struct Loan {
    // It refers to `object`, so it comes first, and is dropped first.
    _guard: Guard,
    object: Rc<dyn Any>,
}

enum Guard {
    Shared { _held: Ref<'static, ()> },
    Exclusive { _held: RefMut<'static, [(); 0]> },
}

impl Loan {
    /// The same for all loans of one object, and for no others.
    pub(super) fn address(&self) -> usize {
        Rc::as_ptr(&self.object).addr()
    }
}

/// A shared borrow of an object.
pub struct Lent<T> {
    /// Valid for reads for as long as `loan` exists.
    pub(super) value: *const T,
    pub(super) loan: Loan,
}

/// An exclusive borrow of an object.
pub struct LentMut<T> {
    /// Valid for reads and writes, and the only way to the value, for as long as `loan` exists.
    pub(super) value: *mut T,
    pub(super) loan: Loan,
}

impl<T: 'static> Lent<T> {
    /// `None` if the object is borrowed exclusively.
    #[inline]
    pub fn new(object: Rc<RefCell<T>>) -> Option<Self> {
        // SAFETY: the cell stays where it is while `object` exists. The reference survives only in
        // the guard, which the loan drops before `object`.
        let cell: &'static RefCell<T> = unsafe { &*Rc::as_ptr(&object) };
        let _guard = Guard::Shared { _held: Ref::map(cell.try_borrow().ok()?, |_| &()) };
        Some(Self { value: cell.as_ptr(), loan: Loan { _guard, object } })
    }
}

impl<T: 'static> LentMut<T> {
    /// `None` if the object is borrowed.
    #[inline]
    pub fn new(object: Rc<RefCell<T>>) -> Option<Self> {
        // SAFETY: as in `Lent::new`.
        let cell: &'static RefCell<T> = unsafe { &*Rc::as_ptr(&object) };
        let held = RefMut::map(cell.try_borrow_mut().ok()?, |_| &mut []);
        let loan = Loan { _guard: Guard::Exclusive { _held: held }, object };
        Some(Self { value: cell.as_ptr(), loan })
    }
}

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `self` holds the loan for as long as the reference lasts.
        unsafe { &*self.value }
    }
}

impl<T> Deref for LentMut<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `self` holds the loan, and cannot lend the value mutably meanwhile.
        unsafe { &*self.value }
    }
}

impl<T> DerefMut for LentMut<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: `self` holds the exclusive loan, and cannot lend the value again meanwhile.
        unsafe { &mut *self.value }
    }
}
