//! glibc.

mod stack_bounds;

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::ops::RangeInclusive;

use sandgate_core::host::required_calls::Calls;
use sandgate_core::policy::supervise::Syscall;
pub use stack_bounds::declare_stack;

/// The signals that it keeps for itself.
pub const OWN_SIGNALS: RangeInclusive<i32> = 32..=33;
/// The one with which it cancels a thread.
pub const SIGCANCEL: i32 = 32;
/// Whether a thread may unmap its own stack before it calls `exit`.
pub const EXITS_WITHOUT_STACK: bool = false;
/// The flags of a `clone` that does what the system call in its `fork` does.
pub const FORK_FLAGS: i32 = libc::CLONE_CHILD_SETTID | libc::CLONE_CHILD_CLEARTID | libc::SIGCHLD;
/// The calls of its `fork` and its `posix_spawn` that starting a thread does not need too.
pub const CALLS_TO_FORK: Calls = &[];
pub const CALLS_TO_SPAWN: Calls = &[];

/// Whether `call` is the one in its `fork`.
pub fn is_fork(call: &Syscall) -> bool {
    call.number == libc::SYS_clone && call.args[..2] == [FORK_FLAGS as usize, 0]
}

/// `_Fork`, which runs no handlers. It came with 2.34.
pub fn bare_fork() -> Option<unsafe extern "C" fn() -> libc::pid_t> {
    // SAFETY: the name is a C string, and that of a function of this type. Null becomes `None`.
    unsafe { mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"_Fork".as_ptr())) }
}

/// Whether `pthread_create` first blocks signals, or tries `clone3`.
pub fn announces_threads() -> bool {
    // SAFETY: glibc returns a constant C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let mut numbers = version.split('.').map_while(|number| number.parse::<u32>().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= (2, 32))
}

/// What a signal handler is to return to, given the code that the library has for that.
pub fn restorer(its_own: usize) -> usize {
    its_own
}

/// Unlocks C's streams in the child of a fork. glibc's `fork` has done so.
///
/// # Safety
/// The process must have one thread.
pub unsafe fn unlock_streams() {}

/// Has `exit` run `handler` with its code, before all handlers that were registered earlier.
pub fn at_exit_with_code(handler: fn(Option<c_int>)) {
    unsafe extern "C" {
        // It only hands `argument` back to the handler.
        safe fn on_exit(
            handler: unsafe extern "C" fn(c_int, *mut c_void),
            argument: *mut c_void,
        ) -> c_int;
    }
    unsafe extern "C" fn run(code: c_int, handler: *mut c_void) {
        // SAFETY: it is the function that was registered below.
        let handler = unsafe { mem::transmute::<*mut c_void, fn(Option<c_int>)>(handler) };
        handler(Some(code));
    }
    on_exit(run, handler as *mut c_void);
}
