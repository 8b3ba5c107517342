//! Unlocks C's streams in the child of a fork, as glibc's `fork` does and musl's does not.
//!
//! A guest would otherwise wait for ever in `printf` or `exit`, if a thread of the host's was in
//! `printf` or `fgets` at the fork. No function takes a lock from its owner.

use std::ffi::{c_int, c_long};
use std::ptr;

use sandgate_core::os::process::thread_id;

/// The start of musl's `FILE`. Its layout is private, so it is tried on a new stream first.
#[repr(C)]
struct Stream {
    _buffers_and_methods: [usize; 14],
    /// The stream that was opened before this one. The standard streams are not in that list.
    next: *mut Stream,
    _descriptor_and_child: [c_int; 2],
    /// How often its owner has called `flockfile`.
    lock_count: c_long,
    _mode: c_int,
    /// A thread's id, or 0. It is negative where locking is off.
    owner: c_int,
}

unsafe extern "C" {
    static stdin: *mut Stream;
    static stdout: *mut Stream;
    static stderr: *mut Stream;
    fn flockfile(stream: *mut libc::FILE);
    fn funlockfile(stream: *mut libc::FILE);
}

/// Unlocks C's streams in the child of a fork.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn unlock_streams() {
    // SAFETY: the two new streams are used only until they are closed. The others are reached only
    // once those have shown the layout, and no thread is left that could use or close one.
    unsafe {
        let open = || libc::fmemopen(ptr::null_mut(), 1, c"w+".as_ptr()).cast::<Stream>();
        let [older, newest] = [open(), open()];
        if !older.is_null() && !newest.is_null() && has_known_layout(newest, older) {
            let opened = std::iter::successors(Some(older), |stream| {
                Some((**stream).next).filter(|next| !next.is_null())
            });
            for stream in opened.chain([stdin, stdout, stderr]) {
                ((*stream).owner, (*stream).lock_count) = ((*stream).owner.min(0), 0);
            }
        }
        for stream in [newest, older].into_iter().filter(|stream| !stream.is_null()) {
            libc::fclose(stream.cast());
        }
    }
}

/// # Safety
/// `newest` must be an open stream that no other thread uses.
unsafe fn has_known_layout(newest: *mut Stream, older: *mut Stream) -> bool {
    // SAFETY: a stream in memory is longer than `Stream`, for which any bytes are valid.
    unsafe {
        flockfile(newest.cast());
        let found = ((*newest).next, (*newest).lock_count, (*newest).owner);
        funlockfile(newest.cast());
        found == (older, 1, thread_id())
    }
}
