//! State that stays in a guest.
//!
//! The guest keeps its objects in a table. The host holds a token for each, and is the only one
//! to name an object in a call. A guest that holds a handle to another sandbox's object has only a
//! number, which the host looks up among the tokens that it keeps for that guest.

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use sandgate_core::fault::Outcome;
use sandgate_core::objects::{Lent, LentMut};
use sandgate_core::protocol::ToHost;
use sandgate_core::protocol::cursor::invalid;
use serde_fast::Error;

use crate::guest::objects::{Objects, drop_object, objects, stale};
use crate::guest::{export_handle, import_handle, release_handle};
use crate::values::{
    Argument, BuiltIn, BuiltInReturn, Capability, GrantKind, HandleLocation, Lender, Mut, Receiver,
    Ref, Sender, Val, Visitor, one_way,
};

/// A value that lives in a guest, such as a C library's context pointer.
///
/// A sandboxed function makes one with [`new`](Self::new) and returns it. Calls that take it go to
/// the instance that holds the value, also in a [`Session`](crate::Session). A function without `in`
/// goes there whichever sandbox that is. After that instance has been discarded they fail with
/// [`StaleHandle`](crate::FaultKind::StaleHandle). Dropping a handle never blocks: the value is
/// dropped in the guest within some milliseconds, or before the instance's next call if that comes
/// first. With a [`timeout`](crate::Sandbox::timeout), a call waits for such destructors only until
/// a quarter of it has passed. It does wait for those of proxies that borrow, and fails with
/// [`Timeout`](crate::FaultKind::Timeout) if they need more than all of it.
///
/// ```
/// use sandgate::{Fault, Handle, sandboxed};
///
/// #[sandboxed]
/// fn counter() -> Result<Handle<u32>, Fault> {
///     Ok(Handle::new(0))
/// }
///
/// #[sandboxed]
/// fn next(counter: &Handle<u32>) -> Result<u32, Fault> {
///     Ok(counter.with(|count| {
///         *count += 1;
///         *count
///     }))
/// }
///
/// let counter = counter()?;
/// assert_eq!((next(&counter)?, next(&counter)?), (1, 2));
/// # Ok::<(), Fault>(())
/// ```
pub struct Handle<T> {
    reference: Reference,
    value: PhantomData<fn(T) -> T>,
}

const IN_USE: &str = "the handle's value is already in use by an outer `with`, or borrowed by a proxy \
                      that has not been dropped";

/// A handle without its type.
struct Reference {
    location: HandleLocation,
    /// Whether the object has a new owner, so that dropping this must leave it alone.
    is_given_away: AtomicBool,
}

impl Reference {
    #[inline]
    fn new(location: HandleLocation) -> Self {
        Self { location, is_given_away: AtomicBool::new(false) }
    }

    #[inline]
    fn give_away(&self) {
        self.is_given_away.store(true, Relaxed);
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        match self.location {
            _ if *self.is_given_away.get_mut() => {}
            HandleLocation::Host(ref token) => token.home.owner.drop_later(token),
            HandleLocation::Here(id) => drop_object(id),
            HandleLocation::Imported(number) => release_handle(number),
        }
    }
}

impl<T: 'static> Handle<T> {
    /// Keeps `value` in this guest.
    ///
    /// # Panics
    /// Outside a sandboxed function, and on a thread that the function started.
    #[track_caller]
    pub fn new(value: T) -> Self {
        Self::here(objects().insert(Rc::new(RefCell::new(value))))
    }

    pub(crate) fn of_borrower(value: T) -> Self {
        Self::here(objects().insert_borrower(Rc::new(RefCell::new(value))))
    }

    /// Runs `use_value` on the value.
    ///
    /// # Panics
    /// Where [`new`](Self::new) does, within another `with` on the same value, and while a proxy
    /// borrows the value.
    #[inline]
    #[track_caller]
    pub fn with<R>(&self, use_value: impl FnOnce(&mut T) -> R) -> R {
        use_value(&mut self.lend_mut())
    }

    #[inline]
    #[track_caller]
    pub(crate) fn lend(&self) -> Lent<T> {
        Lent::new(self.object(objects(), Objects::get)).expect(IN_USE)
    }

    #[inline]
    #[track_caller]
    pub(crate) fn lend_mut(&self) -> LentMut<T> {
        LentMut::new(self.object(objects(), Objects::get)).expect(IN_USE)
    }

    /// Takes the value out of the guest's table.
    ///
    /// # Panics
    /// Where [`with`](Self::with) does.
    #[track_caller]
    pub fn into_inner(self) -> T {
        Rc::into_inner(self.object(objects(), Objects::remove)).expect(IN_USE).into_inner()
    }

    #[inline]
    fn object(
        &self,
        objects: &Objects,
        find: fn(&Objects, usize) -> Option<Rc<dyn Any>>,
    ) -> Rc<RefCell<T>> {
        let HandleLocation::Here(id) = self.reference.location else { stale() };
        find(objects, id).and_then(|object| object.downcast().ok()).unwrap_or_else(|| stale())
    }
}

impl<T> Handle<T> {
    #[inline]
    fn here(id: usize) -> Self {
        Self { reference: Reference::new(HandleLocation::Here(id)), value: PhantomData }
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Handle<{}>", std::any::type_name::<T>())
    }
}

impl<T> std::panic::UnwindSafe for Handle<T> {}
impl<T> std::panic::RefUnwindSafe for Handle<T> {}

impl<C, T> BuiltInReturn<C, BuiltIn> for Handle<T> {
    fn send(&self, _: &mut Sender<'_>) -> Result<(), Error> {
        export_handle(match self.reference.location {
            HandleLocation::Here(id) => ToHost::ExportObject(id),
            HandleLocation::Imported(number) => ToHost::ExportImported(number),
            HandleLocation::Host(_) => stale(),
        })?;
        self.reference.give_away();
        Ok(())
    }

    fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
        let location = match &mut receiver.handles {
            Some(handles) => {
                handles.pop_front().map(|owned| HandleLocation::Host(owned.into_token()))
            }
            None => import_handle().map(HandleLocation::Imported),
        };
        let location = location.ok_or_else(|| invalid("a handle is missing"))?;
        Ok(Self { reference: Reference::new(location), value: PhantomData })
    }
}

/// Implements `Argument` for one way to pass a handle.
macro_rules! argument {
    ($form:ty, moved: $is_moved:literal, $kind:ident, $held:ty = $hold:expr, |$lent:ident| $lend:expr) => {
        impl<C, T> Argument<C, BuiltIn> for $form {
            const CAPABILITIES: usize = 1;
            type Held = $held;
            one_way!();

            #[inline(always)]
            fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
                visit(Capability::Handle {
                    location: &self.0.reference.location,
                    is_moved: $is_moved,
                })
            }

            #[inline]
            fn send(&self, _: &mut Sender<'_>) -> Result<usize, Error> {
                Ok(0)
            }

            #[inline]
            fn receive(receiver: &mut Receiver<'_>) -> Result<$held, Error> {
                Ok(receiver.grant(GrantKind::$kind)?.id).map($hold)
            }

            #[inline]
            fn lend($lent: Lender<$held>) -> Self {
                $lend
            }

            #[inline]
            fn commit(self, (): (), _: &Receiver<'_>) {
                if $is_moved {
                    self.0.reference.give_away();
                }
            }
        }
    };
}

argument!(Val<Handle<T>>, moved: true, MovedHandle, Option<Handle<T>> = |id| Some(Handle::here(id)), |held| Val(held.lend().take().expect("an argument is lent once")));
argument!(Ref<'_, Handle<T>>, moved: false, Handle, ManuallyDrop<Handle<T>> = |id| ManuallyDrop::new(Handle::here(id)), |held| Ref(&**held.lend()));
argument!(Mut<'_, Handle<T>>, moved: false, Handle, BorrowedHandle<T> = BorrowedHandle::new, |held| Mut(&mut held.lend().handle));

/// A handle that the body may replace, swap or keep. The object has another id meanwhile, and the
/// caller's id gets whichever object the body leaves here.
pub struct BorrowedHandle<T> {
    callers_id: usize,
    handle: Handle<T>,
}

impl<T> BorrowedHandle<T> {
    fn new(callers_id: usize) -> Self {
        let object = objects().replace(callers_id, None).unwrap_or_else(|| stale());
        Self { callers_id, handle: Handle::here(objects().insert(object)) }
    }
}

impl<T> Drop for BorrowedHandle<T> {
    fn drop(&mut self) {
        let HandleLocation::Here(id) = self.handle.reference.location else { stale() };
        objects().replace(self.callers_id, objects().remove(id));
    }
}
