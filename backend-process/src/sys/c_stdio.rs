//! C's streams. These calls may set `errno`.

use std::ffi::c_int;
use std::ptr;

/// A stream that stays valid, or null. Only this module makes one.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct CStream(*mut libc::FILE);

unsafe extern "C" {
    static mut stdout: CStream;
    fn ftrylockfile(stream: CStream) -> c_int;
    fn funlockfile(stream: CStream);
    // `fflush` takes any valid stream, and null for all of them.
    safe fn fflush(stream: CStream) -> c_int;
}

/// Waits for each stream's lock.
pub fn flush_all() {
    fflush(CStream(ptr::null_mut()));
}

/// Does nothing if another thread has the stream locked. In a forked child none has.
pub fn try_flush_stdout() {
    // SAFETY: `stdout` is libc's own stream, which it never frees. It is unlocked only by the
    // thread that has just locked it.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            fflush(stdout);
            funlockfile(stdout);
        }
    }
}
