//! musl, from 1.2.3 on.

mod restorer;
mod stack_bounds;
mod stream_locks;

use std::ffi::{c_int, c_void};
use std::ops::RangeInclusive;
use std::{mem, ptr};

pub use restorer::restorer;
use sandgate_core::host::required_calls::Calls;
use sandgate_core::policy::supervise::Syscall;
use sandgate_core::system_calls;
pub use stack_bounds::declare_stack;
pub use stream_locks::unlock_streams;

/// The signals that it keeps for itself.
pub const OWN_SIGNALS: RangeInclusive<i32> = 32..=34;
/// The one with which it cancels a thread.
pub const SIGCANCEL: i32 = 33;
/// Whether a thread may unmap its own stack before it calls `exit`. A detached one does.
pub const EXITS_WITHOUT_STACK: bool = true;
/// The flags of a `clone` that does what the system call in its `fork` does.
pub const FORK_FLAGS: i32 = libc::SIGCHLD;
/// The calls of its `fork` and its `posix_spawn` that starting a thread does not need too.
pub const CALLS_TO_FORK: Calls = system_calls!(SYS_set_tid_address; SYS_fork);
pub const CALLS_TO_SPAWN: Calls = system_calls!(SYS_pipe2);

/// Whether `call` is the one in its `fork`, which is the older call where the kernel has that.
pub fn is_fork(call: &Syscall) -> bool {
    const OLDER: Calls = system_calls!(; SYS_fork);
    match OLDER {
        [(fork, _)] => call.number == *fork,
        _ => call.number == libc::SYS_clone && call.args[..2] == [FORK_FLAGS as usize, 0],
    }
}

/// `_Fork`, which runs no handlers.
pub fn bare_fork() -> Option<unsafe extern "C" fn() -> libc::pid_t> {
    unsafe extern "C" {
        fn _Fork() -> libc::pid_t;
    }
    Some(_Fork)
}

/// Whether `pthread_create` first blocks signals, or tries `clone3`.
pub fn announces_threads() -> bool {
    true
}

/// Has `exit` run `handler`, before all handlers that were registered earlier. musl tells none of
/// them the code.
pub fn at_exit_with_code(handler: fn(Option<c_int>)) {
    unsafe extern "C" {
        // It only hands `argument` back to the handler, and ignores `library`.
        safe fn __cxa_atexit(
            handler: unsafe extern "C" fn(*mut c_void),
            argument: *mut c_void,
            library: *mut c_void,
        ) -> c_int;
    }
    unsafe extern "C" fn run(handler: *mut c_void) {
        // SAFETY: it is the function that was registered below.
        let handler = unsafe { mem::transmute::<*mut c_void, fn(Option<c_int>)>(handler) };
        handler(None);
    }
    __cxa_atexit(run, handler as *mut c_void, ptr::null_mut());
}
