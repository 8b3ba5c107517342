//! What each function does on its way in and out: it checks pointers, and stops panics.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

use crate::status::*;

/// Runs the body of the C function `name`.
#[inline(always)]
pub(crate) fn enter(name: &'static str, body: impl FnOnce() -> Outcome) -> sandgate_status {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => SANDGATE_OK,
        Ok(Err(failure)) => failure.within(name).record(),
        Err(payload) => {
            let text = payload.downcast_ref::<String>().map(String::as_str);
            let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Failure::new(SANDGATE_INTERNAL_ERROR, text).within(name).record()
        }
    }
}

/// Like [`enter`], for all that only a host can do.
#[inline(always)]
pub(crate) fn in_host(name: &'static str, body: impl FnOnce() -> Outcome) -> sandgate_status {
    enter(name, || {
        if sandgate::in_guest() {
            let text = "a guest cannot do this; it reaches other sandboxes by sandgate_call_nested";
            return Err(Failure::new(SANDGATE_FAULT_DENIED, text));
        }
        body()
    })
}

/// The place for a result, which holds `empty` until there is one.
///
/// # Safety
/// `place` must be null or writable.
pub(crate) unsafe fn output<'a, T>(name: &str, place: *mut T, empty: T) -> Outcome<&'a mut T> {
    // SAFETY: the caller vouches for it, and the old content is not read.
    let place = unsafe { place.cast::<MaybeUninit<T>>().as_mut() };
    Ok(place.ok_or_else(|| null(name))?.write(empty))
}

/// # Safety
/// `text` must be null or a C string.
pub(crate) unsafe fn text<'a>(name: &str, text: *const c_char) -> Outcome<&'a CStr> {
    // SAFETY: the caller vouches for it.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }).ok_or_else(|| null(name))
}

/// # Safety
/// As for [`text`].
pub(crate) unsafe fn utf8<'a>(name: &str, pointer: *const c_char) -> Outcome<&'a str> {
    // SAFETY: the caller vouches for it.
    let text = unsafe { text(name, pointer) }?;
    text.to_str().map_err(|_| Failure::invalid(format!("{name} is not UTF-8")))
}

#[cold]
pub(crate) fn null(name: &str) -> Failure {
    Failure::invalid(format!("{name} is null"))
}

/// A block from `malloc`, which C is to `free`.
pub(crate) struct Block(NonNull<c_void>);

impl Block {
    pub fn new(size: usize) -> Option<Self> {
        // SAFETY: it takes any size.
        NonNull::new(unsafe { libc::malloc(size.max(1)) }).map(Self)
    }

    pub fn as_ptr(&self) -> *mut c_void {
        self.0.as_ptr()
    }

    pub fn hand_over(self) -> *mut c_void {
        std::mem::ManuallyDrop::new(self).as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is from `malloc`, and has not been handed over.
        unsafe { libc::free(self.as_ptr()) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(enter("sandgate_test", || panic!("a {}", "bug\0")), SANDGATE_INTERNAL_ERROR);
        // SAFETY: the fault and its message last until this thread's next failure.
        let message = unsafe { CStr::from_ptr((*sandgate_last_fault()).message) };
        assert_eq!(message, c"sandgate_test: a bug\\0");
    }
}
