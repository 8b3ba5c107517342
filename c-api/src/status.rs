//! How a function says that it has failed, and why.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::ManuallyDrop;

use sandgate::{Fault, FaultKind};

/// `SANDGATE_OK`, or the kind of a failure. Later releases may add kinds.
pub type sandgate_status = c_int;

/// It worked.
pub const SANDGATE_OK: sandgate_status = 0;
/// An argument was null, out of range, already freed or of another type. Nothing was done.
pub const SANDGATE_INVALID_ARGUMENT: sandgate_status = 1;
/// A bug in sandgate.
pub const SANDGATE_INTERNAL_ERROR: sandgate_status = 2;
/// An invalid memory access.
pub const SANDGATE_FAULT_MEMORY: sandgate_status = 3;
/// The guest's stack ran out.
pub const SANDGATE_FAULT_STACK_OVERFLOW: sandgate_status = 4;
/// Another fatal signal.
pub const SANDGATE_FAULT_SIGNAL: sandgate_status = 5;
/// `abort`, a stack canary, a failed malloc check or an uncaught C++ exception.
pub const SANDGATE_FAULT_ABORT: sandgate_status = 6;
/// The guest called `exit`.
pub const SANDGATE_FAULT_EXIT: sandgate_status = 7;
/// A Rust panic in the guest.
pub const SANDGATE_FAULT_PANIC: sandgate_status = 8;
/// The call ran past the timeout or the deadline, or past the end of its session.
pub const SANDGATE_FAULT_TIMEOUT: sandgate_status = 9;
/// The guest passed its memory limit, or an allocation failed.
pub const SANDGATE_FAULT_OUT_OF_MEMORY: sandgate_status = 10;
/// A system call that could only serve an escape, or something that was not granted.
pub const SANDGATE_FAULT_DENIED: sandgate_status = 11;
/// The reply failed validation.
pub const SANDGATE_FAULT_BAD_REPLY: sandgate_status = 12;
/// The arguments or the results passed `max_message`.
pub const SANDGATE_FAULT_TOO_LARGE: sandgate_status = 13;
/// A nested call needs the instance that is waiting for it.
pub const SANDGATE_FAULT_REENTRANT: sandgate_status = 14;
/// A guest passed on a shared buffer that the running call was not given.
pub const SANDGATE_FAULT_STALE_HANDLE: sandgate_status = 15;
/// The sandbox cannot start. The message says why and what to do.
pub const SANDGATE_FAULT_UNAVAILABLE: sandgate_status = 16;
/// As many callers as `max_queue` allows were waiting. The call has not begun.
pub const SANDGATE_FAULT_BUSY: sandgate_status = 17;
/// `sandgate_cancel` has ended the call.
pub const SANDGATE_FAULT_CANCELLED: sandgate_status = 18;

/// Why a function failed. Later releases may add fields at the end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sandgate_fault {
    /// What the function returned.
    pub kind: sandgate_status,
    /// The signal that ended the guest, or 0.
    pub signal: c_int,
    /// For `SANDGATE_FAULT_EXIT`, the code that the guest passed to `exit`.
    pub exit_code: c_int,
    /// Whether the processor gave the address of an invalid access.
    pub has_address: bool,
    /// That address, in the guest.
    pub address: usize,
    /// Names the sandbox, the function and the cause, in UTF-8. A guest's text in it is escaped.
    pub message: *const c_char,
}

/// The last failure on this thread. It is never null: before the first, its kind is `SANDGATE_OK`.
///
/// sandgate owns it and its message, which last until the thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_last_fault() -> *const sandgate_fault {
    LAST.with(Cell::as_ptr)
}

/// The name of a status, such as "SANDGATE_FAULT_MEMORY", or "unknown". The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_status_name(status: sandgate_status) -> *const c_char {
    macro_rules! names {
        ($($name:ident)*) => {
            match status {
                $($name => concat!(stringify!($name), "\0"),)*
                _ => "unknown\0",
            }
        };
    }
    let name = names!(
        SANDGATE_OK SANDGATE_INVALID_ARGUMENT SANDGATE_INTERNAL_ERROR SANDGATE_FAULT_MEMORY
        SANDGATE_FAULT_STACK_OVERFLOW SANDGATE_FAULT_SIGNAL SANDGATE_FAULT_ABORT SANDGATE_FAULT_EXIT
        SANDGATE_FAULT_PANIC SANDGATE_FAULT_TIMEOUT SANDGATE_FAULT_OUT_OF_MEMORY SANDGATE_FAULT_DENIED
        SANDGATE_FAULT_BAD_REPLY SANDGATE_FAULT_TOO_LARGE SANDGATE_FAULT_REENTRANT
        SANDGATE_FAULT_STALE_HANDLE SANDGATE_FAULT_UNAVAILABLE SANDGATE_FAULT_BUSY
        SANDGATE_FAULT_CANCELLED
    );
    name.as_ptr().cast()
}

thread_local! {
    // Neither has a destructor, so they work in `atexit` handlers and in other destructors.
    static LAST: Cell<sandgate_fault> = const { Cell::new(plain(SANDGATE_OK, c"nothing has failed")) };
    /// What its message points to.
    static TEXT: Cell<ManuallyDrop<Option<CString>>> = const { Cell::new(ManuallyDrop::new(None)) };
    static CLEANER: Cleaner = const { Cleaner };
}

/// Frees a thread's message. That of a failure after this is leaked.
struct Cleaner;

impl Drop for Cleaner {
    fn drop(&mut self) {
        LAST.set(sandgate_fault { message: c"the thread is ending".as_ptr(), ..LAST.get() });
        replace_text(None);
    }
}

fn replace_text(text: Option<CString>) {
    drop(ManuallyDrop::into_inner(TEXT.replace(ManuallyDrop::new(text))));
}

const fn plain(kind: sandgate_status, message: &CStr) -> sandgate_fault {
    let message = message.as_ptr();
    sandgate_fault { kind, signal: 0, exit_code: 0, has_address: false, address: 0, message }
}

/// A failure on its way to C. It is one pointer wide, so that it costs a call nothing.
#[derive(Clone)]
pub(crate) struct Failure(Box<Reason>);

#[derive(Clone)]
enum Reason {
    Own(sandgate_status, String),
    Fault(Fault),
}

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    #[cold]
    pub fn new(status: sandgate_status, text: impl Into<String>) -> Self {
        Self(Box::new(Reason::Own(status, text.into())))
    }

    #[cold]
    pub fn invalid(text: impl Into<String>) -> Self {
        Self::new(SANDGATE_INVALID_ARGUMENT, text)
    }

    /// Says where it arose, if it is not a fault, which names its own place.
    #[cold]
    pub fn within(mut self, place: impl std::fmt::Display) -> Self {
        if let Reason::Own(_, text) = &mut *self.0 {
            *text = format!("{place}: {text}");
        }
        self
    }

    /// Makes it the thread's last.
    #[cold]
    pub fn record(self) -> sandgate_status {
        let (status, text, fault) = match *self.0 {
            Reason::Own(status, text) => (status, text, None),
            Reason::Fault(fault) => (status_of(fault.kind()), fault.to_string(), Some(fault)),
        };
        let (fault, text) = (fault.as_ref(), c_string(&text));
        let address = fault.and_then(Fault::address);
        let details = sandgate_fault {
            signal: fault.and_then(Fault::signal).unwrap_or(0),
            exit_code: fault.and_then(Fault::exit_code).unwrap_or(0),
            has_address: address.is_some(),
            address: address.unwrap_or(0),
            ..plain(status, &text)
        };
        LAST.set(details);
        replace_text(Some(text));
        let _ = CLEANER.try_with(|_| ());
        status
    }
}

impl From<Fault> for Failure {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self(Box::new(Reason::Fault(fault)))
    }
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("it has no NUL left")
}

fn status_of(kind: FaultKind) -> sandgate_status {
    match kind {
        FaultKind::Memory => SANDGATE_FAULT_MEMORY,
        FaultKind::StackOverflow => SANDGATE_FAULT_STACK_OVERFLOW,
        FaultKind::Signal => SANDGATE_FAULT_SIGNAL,
        FaultKind::Abort => SANDGATE_FAULT_ABORT,
        FaultKind::Exit => SANDGATE_FAULT_EXIT,
        FaultKind::Panic => SANDGATE_FAULT_PANIC,
        FaultKind::Timeout => SANDGATE_FAULT_TIMEOUT,
        FaultKind::OutOfMemory => SANDGATE_FAULT_OUT_OF_MEMORY,
        FaultKind::Denied => SANDGATE_FAULT_DENIED,
        // C's calls have neither codecs nor streams, so only a guest that lies can give those two.
        FaultKind::BadReply | FaultKind::Encode | FaultKind::Stream => SANDGATE_FAULT_BAD_REPLY,
        FaultKind::TooLarge => SANDGATE_FAULT_TOO_LARGE,
        FaultKind::Reentrant => SANDGATE_FAULT_REENTRANT,
        FaultKind::StaleHandle => SANDGATE_FAULT_STALE_HANDLE,
        FaultKind::Unavailable => SANDGATE_FAULT_UNAVAILABLE,
        FaultKind::Busy => SANDGATE_FAULT_BUSY,
        FaultKind::Cancelled => SANDGATE_FAULT_CANCELLED,
        _ => SANDGATE_INTERNAL_ERROR,
    }
}

#[cfg(test)]
mod tests {
    use sandgate_core::fault::FAULT_KINDS;

    use super::*;

    #[test]
    fn every_kind_of_fault_has_a_status_of_its_name() {
        for kind in FAULT_KINDS {
            // SAFETY: a name is a static C string.
            let name = unsafe { CStr::from_ptr(sandgate_status_name(status_of(kind))) };
            let expected = match kind {
                FaultKind::Encode | FaultKind::Stream => FaultKind::BadReply,
                kind => kind,
            };
            let expected = format!("SANDGATEFAULT{expected:?}").to_uppercase();
            assert_eq!(name.to_str().unwrap().replace('_', ""), expected);
        }
    }
}
