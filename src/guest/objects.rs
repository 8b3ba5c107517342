//! Finds the values that this guest keeps behind handles.

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest::{self, Guest};
pub use sandgate_core::objects::Objects;

#[inline]
#[track_caller]
pub fn objects() -> &'static Objects {
    Guest::current().expect("a handle's value can be used only in its sandbox, on the thread that runs the sandboxed function").extension()
}

#[cold]
pub fn stale() -> ! {
    guest::fail(&Cause::new(
        FaultKind::StaleHandle,
        "the handle names no object of this type in this guest",
    ))
}

/// Drops an object. Another thread of the guest may not touch it, so there it stays.
pub fn drop_object(id: usize) {
    if let Some(guest) = Guest::current() {
        drop(guest.extension::<Objects>().remove(id));
    }
}
