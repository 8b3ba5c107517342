//! sandgate's own threads in the host, and a sleep that signals cannot draw out.
//!
//! They are not std's threads. Each of those takes one lock as it starts and ends, so a fork at
//! that moment leaves a child in which no further one runs, and with it no watchdog.

use std::ffi::{CStr, c_void};
use std::mem::{self, ManuallyDrop};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::time::{Duration, Instant};
use std::{env, io, ptr};

use nix::time::{ClockId, ClockNanosleepFlags, clock_gettime, clock_nanosleep};

use super::c_library::stack_overhead;
use super::cpus::unpinned;
use super::signals::without_signals;

/// As for std's threads.
const USUAL_STACK: usize = 2 << 20;

/// The processor time that this thread has used, or zero where a filter refuses to say.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
}

/// A `pthread_t`, which under musl is a pointer.
type ThreadId = usize;

/// Dropping it lets the thread run on.
pub struct Thread {
    /// Neither joined nor detached.
    id: ThreadId,
    is_finished: Arc<AtomicBool>,
}

impl Thread {
    /// Whether its work has returned or panicked.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Acquire)
    }

    /// Waits for its end. The hook has reported a panic, and nothing more is made of one.
    pub fn join(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: the thread is joinable. `this` is not dropped or used again, so the thread is not
        // detached as well, and the field is dropped once.
        unsafe {
            libc::pthread_join(this.id as _, ptr::null_mut());
            ptr::drop_in_place(&raw mut this.is_finished);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the thread is joinable, and this is the last use of its id.
        unsafe { libc::pthread_detach(self.id as _) };
    }
}

/// Starts a thread with the stack that std would give it, since a user's code may run there.
pub fn spawn(name: &'static CStr, work: impl FnOnce() + Send + 'static) -> io::Result<Thread> {
    let stack = env::var("RUST_MIN_STACK").ok().and_then(|size| size.parse().ok());
    spawn_with_stack(name, stack.unwrap_or(USUAL_STACK), work)
}

/// Starts a thread that has `stack` bytes for its work, and takes none of the host's signals.
pub fn spawn_with_stack(
    name: &'static CStr,
    stack: usize,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<Thread> {
    let is_finished = Arc::new(AtomicBool::new(false));
    let theirs = Arc::clone(&is_finished);
    let main = move || {
        let _ = nix::sys::prctl::set_name(name);
        let _ = panic::catch_unwind(AssertUnwindSafe(work));
        theirs.store(true, Release);
    };
    Ok(Thread { id: unpinned(|| without_signals(|| create(stack, main)))?, is_finished })
}

fn create<F: FnOnce() + Send + 'static>(stack: usize, main: F) -> io::Result<ThreadId> {
    extern "C" fn enter<F: FnOnce()>(main: *mut c_void) -> *mut c_void {
        // SAFETY: `create` has given up this box to this thread alone.
        unsafe { Box::from_raw(main.cast::<F>())() };
        ptr::null_mut()
    }
    let main = Box::into_raw(Box::new(main));
    // SAFETY: the attributes are initialised before use. `enter::<F>` matches the box, which may
    // go to another thread and is taken back only if none has started.
    unsafe {
        let (mut id, mut attributes) = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        let size = stack.saturating_add(stack_overhead(&attributes));
        let errno = match libc::pthread_attr_setstacksize(&mut attributes, size) {
            0 => libc::pthread_create(&mut id, &attributes, enter::<F>, main.cast()),
            errno => errno,
        };
        libc::pthread_attr_destroy(&mut attributes);
        if errno != 0 {
            drop(Box::from_raw(main));
            return Err(io::Error::from_raw_os_error(errno));
        }
        Ok(id as ThreadId)
    }
}

/// std's `sleep` goes on after a signal with the time that the kernel says is left. That includes
/// the timer slack, so it never ends while signals come faster than that.
pub fn sleep(length: Duration) {
    let start = Instant::now();
    while let Some(left) = length.checked_sub(start.elapsed()) {
        let _ =
            clock_nanosleep(ClockId::CLOCK_REALTIME, ClockNanosleepFlags::empty(), &left.into());
    }
}
