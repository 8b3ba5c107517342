//! The arguments of a call, as both sides see them.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use sandgate::__private::by_address;

use crate::boundary::null;
use crate::handles::sandgate_shared;
use crate::status::{Failure, Outcome};

/// The most arguments that one call takes.
pub const SANDGATE_MAX_ARGS: usize = 16;

/// Says which `sandgate_arg_` function made an argument.
pub type sandgate_arg_kind = u32;

/// From `sandgate_arg_number`.
pub const SANDGATE_ARG_NUMBER: sandgate_arg_kind = 1;
/// From `sandgate_arg_input` or `sandgate_arg_string`.
pub const SANDGATE_ARG_INPUT: sandgate_arg_kind = 2;
/// From `sandgate_arg_output`.
pub const SANDGATE_ARG_OUTPUT: sandgate_arg_kind = 3;
/// From `sandgate_arg_inout`.
pub const SANDGATE_ARG_INOUT: sandgate_arg_kind = 4;
/// From `sandgate_arg_allocated`.
pub const SANDGATE_ARG_ALLOCATED: sandgate_arg_kind = 5;
/// From `sandgate_arg_shared`.
pub const SANDGATE_ARG_SHARED: sandgate_arg_kind = 6;
/// From `sandgate_arg_writable_shared`.
pub const SANDGATE_ARG_WRITABLE_SHARED: sandgate_arg_kind = 7;
/// From `sandgate_arg_fd`.
pub const SANDGATE_ARG_FD: sandgate_arg_kind = 8;
/// From `sandgate_arg_kept_fd`.
pub const SANDGATE_ARG_KEPT_FD: sandgate_arg_kind = 9;
/// From `sandgate_arg_returned_fd`.
pub const SANDGATE_ARG_RETURNED_FD: sandgate_arg_kind = 10;

/// One argument. The function gets a copy whose pointer and descriptor are valid in the guest.
///
/// A copied buffer is aligned to 16 bytes there, and lasts until the function returns. Its bytes
/// cross as they are, so a pointer among them means nothing on the other side.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sandgate_arg {
    /// Says which of the other fields count.
    pub kind: sandgate_arg_kind,
    /// A descriptor.
    pub fd: c_int,
    /// A number.
    pub number: i64,
    /// A buffer.
    pub data: *mut c_void,
    /// The bytes in that buffer.
    pub size: usize,
    /// The bytes of an output that count.
    pub used: usize,
    /// A shared buffer.
    pub shared: *const sandgate_shared,
}

/// A function that runs in a guest. Its result reaches the caller, to whom sandgate leaves its meaning.
///
/// It must be in the same executable or shared library as sandgate. A C++ exception that leaves it
/// is `SANDGATE_FAULT_ABORT`, and `pthread_exit` is a fault too.
pub type sandgate_function =
    Option<unsafe extern "C" fn(args: *mut sandgate_arg, count: usize) -> c_int>;

/// Names a function in a way that guests understand.
#[inline(always)]
pub(crate) fn offset_of(function: sandgate_function) -> Outcome<usize> {
    by_address::offset_of(function.ok_or_else(|| null("function"))? as usize)
        .map_err(|cause| Failure::invalid(cause.text))
}

impl sandgate_arg {
    #[inline]
    pub(crate) fn of(kind: sandgate_arg_kind) -> Self {
        let (data, shared) = (ptr::null_mut(), ptr::null());
        Self { kind, fd: -1, number: 0, data, size: 0, used: 0, shared }
    }

    #[inline]
    pub(crate) fn buffer(kind: sandgate_arg_kind, bytes: *const [u8]) -> Self {
        Self { data: bytes.cast_mut().cast(), size: bytes.len(), ..Self::of(kind) }
    }

    /// # Safety
    /// `data` must be readable for `size` bytes. If that is 0, it may be null.
    #[inline]
    pub(crate) unsafe fn bytes<'a>(&self) -> &'a [u8] {
        // A guest that reads the host's memory gets this very pointer.
        let data = if self.data.is_null() {
            ptr::dangling::<u128>().cast()
        } else {
            self.data.cast_const()
        };
        // SAFETY: the caller vouches for them, and the pointer is not null.
        unsafe { std::slice::from_raw_parts(data.cast(), self.size) }
    }
}

/// A number.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_number(number: i64) -> sandgate_arg {
    sandgate_arg { number, ..sandgate_arg::of(SANDGATE_ARG_NUMBER) }
}

/// Bytes that the function may read, and must not write. The caller keeps them.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_input(data: *const c_void, size: usize) -> sandgate_arg {
    sandgate_arg::buffer(SANDGATE_ARG_INPUT, ptr::slice_from_raw_parts(data.cast(), size))
}

/// An input that is a string, with its NUL. If `text` is null, the call is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sandgate_arg_string(text: *const c_char) -> sandgate_arg {
    // SAFETY: C passes null or a string.
    let len = if text.is_null() { 0 } else { unsafe { CStr::from_ptr(text) }.count_bytes() };
    sandgate_arg_input(text.cast(), len + 1)
}

/// A buffer of the caller's for the function to fill. There it starts as zeros, and `used` as `size`.
///
/// The function may lower `used`. That many bytes are copied back, and the caller's `used` is set.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_output(data: *mut c_void, size: usize) -> sandgate_arg {
    sandgate_arg { kind: SANDGATE_ARG_OUTPUT, ..sandgate_arg_input(data, size) }
}

/// A buffer of the caller's that is copied to the function, and all of it back.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_inout(data: *mut c_void, size: usize) -> sandgate_arg {
    sandgate_arg { kind: SANDGATE_ARG_INOUT, ..sandgate_arg_input(data, size) }
}

/// An output whose size only the function knows. It sets `data` to memory from `malloc`, which
/// sandgate frees, and `size`.
///
/// The caller's `data` becomes a copy, which the caller must `free`. It is null if the function set
/// none, or the call failed.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_allocated() -> sandgate_arg {
    sandgate_arg::of(SANDGATE_ARG_ALLOCATED)
}

/// A shared buffer that the sandbox has been granted, to read. The function finds it at `data`,
/// without a copy. The caller keeps it.
///
/// That guest can reach it there, with all the access of its grant, until either is gone.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_shared(shared: *const sandgate_shared) -> sandgate_arg {
    sandgate_arg { shared, ..sandgate_arg::of(SANDGATE_ARG_SHARED) }
}

/// Like `sandgate_arg_shared`, to read and write. A guest passes one on only if it has it so itself.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_writable_shared(shared: *const sandgate_shared) -> sandgate_arg {
    sandgate_arg { shared, ..sandgate_arg::of(SANDGATE_ARG_WRITABLE_SHARED) }
}

/// An open file, pipe or socket, lent for the call. The caller keeps its descriptor.
///
/// The function may close its own; otherwise sandgate does. A guest that keeps a duplicate is
/// discarded after the call.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_fd(fd: c_int) -> sandgate_arg {
    sandgate_arg { fd, ..sandgate_arg::of(SANDGATE_ARG_FD) }
}

/// Like `sandgate_arg_fd`, but the guest owns its descriptor from then on. The caller keeps its own.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_kept_fd(fd: c_int) -> sandgate_arg {
    sandgate_arg { fd, ..sandgate_arg::of(SANDGATE_ARG_KEPT_FD) }
}

/// A descriptor that the function returns. It sets `fd` to one of its own, which sandgate closes.
///
/// The caller's `fd` becomes a copy with `FD_CLOEXEC`, which the caller must `close`. It is -1 if the
/// function set none, or the call failed. It may be any file, pipe or socket that the guest has, so
/// it may block, and a write to it may raise `SIGPIPE`.
#[unsafe(no_mangle)]
pub extern "C" fn sandgate_arg_returned_fd() -> sandgate_arg {
    sandgate_arg::of(SANDGATE_ARG_RETURNED_FD)
}
