//! Forks at the moments when another thread holds a lock of libc's or std's, which the child
//! then finds locked for ever.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{panic, ptr, thread};

use sandgate::Start;
use sandgate_fixtures::bugs;

use crate::forks::{assert_succeeds, fork};
use crate::harness::*;

static IS_PAUSED: AtomicBool = AtomicBool::new(false);

/// Stays here until [`fork_at_each_pause`] has forked.
fn pause() {
    IS_PAUSED.store(true, SeqCst);
    while IS_PAUSED.load(SeqCst) {
        thread::sleep(Duration::from_millis(1));
    }
}

fn fork_at_each_pause(pausing: thread::JoinHandle<()>, work: impl Fn()) {
    let mut forks = 0;
    loop {
        wait_until("the thread pauses or ends", || IS_PAUSED.load(SeqCst) || has_ended(&pausing));
        if !IS_PAUSED.load(SeqCst) {
            return assert_ne!(forks, 0);
        }
        assert_succeeds(fork(&work));
        forks += 1;
        IS_PAUSED.store(false, SeqCst);
    }
}

/// `is_finished` is true before std has cleaned up after the thread.
fn has_ended(thread: &thread::JoinHandle<()>) -> bool {
    use std::os::unix::thread::JoinHandleExt;
    let mut clock = 0;
    // SAFETY: the thread has not been joined or detached, and `clock` is a live integer.
    let errno = unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut clock) };
    // musl goes on with an id of 0.
    errno != 0 || clock == sandgate_core::os::attributes::clock_of_thread(0)
}

/// As a thread does that takes a backtrace.
fn pause_in_the_list_of_libraries() -> thread::JoinHandle<()> {
    extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        pause();
        1
    }
    // SAFETY: the callback uses none of its arguments.
    thread::spawn(|| _ = unsafe { libc::dl_iterate_phdr(Some(visit), ptr::null_mut()) })
}

/// std frees a copy of a thread's name under the lock that every start of a thread takes.
fn pause_at_the_end_of_a_thread() -> thread::JoinHandle<()> {
    PAUSES_AT_NAMES.store(true, SeqCst);
    thread::Builder::new().name("n".repeat(NAME_LENGTH)).spawn(|| ()).unwrap()
}

const NAME_LENGTH: usize = 4321;
static PAUSES_AT_NAMES: AtomicBool = AtomicBool::new(false);

struct PausesAtNames;

#[global_allocator]
static ALLOCATOR: PausesAtNames = PausesAtNames;

// SAFETY: each method passes its arguments on to `System`.
unsafe impl GlobalAlloc for PausesAtNames {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note_heap_growth(layout.size() as isize);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note_heap_growth(layout.size() as isize);
        // SAFETY: the caller's promise is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        note_heap_growth(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise is the same.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        note_heap_growth(-(layout.size() as isize));
        // Not in the forked child, which inherits the pause.
        if layout.size() == NAME_LENGTH && PAUSES_AT_NAMES.load(SeqCst) && !IS_PAUSED.load(SeqCst) {
            pause();
        }
        // SAFETY: the caller's promise is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

both_backends!(
    #[test]
    fn a_child_calls_and_explains_faults_without_the_list_of_libraries() {
        alone!();
        sandboxes!(SB);
        fork_at_each_pause(pause_in_the_list_of_libraries(), || {
            assert_works(&SB);
            // SAFETY: it ends only the guest.
            let fault = SB.call(|()| unsafe { bugs::write_wild() }, ()).unwrap_err();
            assert_mentions(fault, " in bug_write_");
        });
    }

    #[test]
    fn a_child_keeps_its_limits_although_std_can_start_no_thread() {
        alone!();
        sandboxes!(SB, SHORT.timeout(Duration::from_millis(50)));
        fork_at_each_pause(pause_at_the_end_of_a_thread(), || {
            assert_eq!(kind_of(SHORT.call(|()| bugs::spin(), ())), FaultKind::Timeout);
            SB.call(|()| eprintln!("the host relays this"), ()).unwrap();
            assert_eq!(SB.call(|()| thread::spawn(|| 7).join().unwrap(), ()).unwrap(), 7);
        });
    }
);

#[test]
fn a_forked_server_starts_without_the_list_of_libraries() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.start(Start::Fork));
    fork_at_each_pause(pause_in_the_list_of_libraries(), || crash(&SB));
}

#[test]
fn a_forked_server_starts_although_another_thread_was_in_the_panic_hook() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.start(Start::Fork));
    panic::set_hook(Box::new(|_| pause()));
    let panicking = thread::spawn(|| panic!());
    wait_until("the hook runs", || IS_PAUSED.load(SeqCst));
    // Only `fork` runs the handler, so the hook is still running when the first copy is made.
    extern "C" fn resume() {
        IS_PAUSED.store(false, SeqCst);
    }
    // SAFETY: the handler only changes an atomic.
    assert_eq!(unsafe { libc::pthread_atfork(None, Some(resume), None) }, 0);
    let answer = SB.call(|()| 7, ());
    panicking.join().unwrap_err();
    drop(panic::take_hook());
    assert_eq!(answer.unwrap(), 7);
}

#[test]
fn a_forked_guest_can_use_the_c_streams_that_another_thread_had_locked() {
    const BACKEND: Backend = Backend::Process;
    unsafe extern "C" {
        safe static stderr: *mut libc::FILE;
        fn flockfile(stream: *mut libc::FILE);
        fn funlockfile(stream: *mut libc::FILE);
        fn ftrylockfile(stream: *mut libc::FILE) -> c_int;
    }
    alone!();
    sandboxes!(SB.start(Start::Fork));
    // SAFETY: both are C strings.
    let file = unsafe { libc::fopen(c"/dev/null".as_ptr(), c"w".as_ptr()) };
    let streams = [stderr as usize, file as usize];
    thread::spawn(move || {
        // SAFETY: the streams are never closed.
        streams.iter().for_each(|stream| unsafe { flockfile(*stream as _) });
        pause();
        // SAFETY: this thread has locked them.
        streams.iter().for_each(|stream| unsafe { funlockfile(*stream as _) });
    });
    wait_until("the streams are locked", || IS_PAUSED.load(SeqCst));
    // SAFETY: the guest has its copies at the same addresses.
    let try_locks = |streams: [usize; 2]| streams.map(|it| unsafe { ftrylockfile(it as _) });
    let answers = SB.call(try_locks, streams);
    IS_PAUSED.store(false, SeqCst);
    assert_eq!(answers.unwrap(), [0, 0]);
}

#[test]
fn a_forked_server_starts_in_a_destructor_during_a_panic() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB.start(Start::Fork));
    struct Calls<'a>(&'a mut Option<Result<(), sandgate::Fault>>);
    impl Drop for Calls<'_> {
        fn drop(&mut self) {
            *self.0 = Some(SB.call(|()| (), ()));
        }
    }
    let mut started = None;
    let unwind = panic::AssertUnwindSafe(|| {
        let _guard = Calls(&mut started);
        panic::resume_unwind(Box::new(()))
    });
    panic::catch_unwind::<_, ()>(unwind).unwrap_err();
    started.unwrap().unwrap();
    assert!(!SB.call(|()| thread::panicking(), ()).unwrap());
    let fault = SB.call(|fails: bool| assert!(!fails), true).unwrap_err();
    assert_mentions(fault, "panicked at tests/suite/fork_locks.rs");
}
