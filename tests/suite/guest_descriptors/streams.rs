//! Copies of stdout and stderr, files in their place, and the numbers that are not the guest's.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::time::Duration;

use libc::*;
use sandgate::Shared;

use super::*;
use crate::guest_signals::{handle, note_answer, notes, start_and_cancel, tally, tick};

const PATIENT: Duration = Duration::from_secs(60);

/// What `work` has this process write to stdout.
fn printed(work: impl FnOnce()) -> String {
    let (scratch, saved) = (Scratch::new(), sys!(SYS_dup, 1).unwrap());
    let log = File::create(scratch.join("log")).unwrap();
    sys!(SYS_dup3, log.as_raw_fd(), 1, 0).unwrap();
    work();
    sys!(SYS_dup3, saved, 1, 0).unwrap();
    fs::read_to_string(scratch.join("log")).unwrap()
}

/// Writes until `descriptor` would block.
pub fn fill(descriptor: usize) {
    sys!(SYS_fcntl, descriptor, F_SETFL, O_NONBLOCK).unwrap();
    while put(descriptor, &"x".repeat(PAGE)).is_ok() {}
    sys!(SYS_fcntl, descriptor, F_SETFL, 0).unwrap();
}

/// It owns nothing, so a cancellation may unwind it. musl's stdio cannot be cancelled.
extern "C-unwind" fn print_to_stderr(byte: *const c_void) -> isize {
    type Write = unsafe extern "C-unwind" fn(c_int, *const c_void, usize) -> isize;
    // SAFETY: it is the same function, which only reads the byte.
    unsafe { std::mem::transmute::<*const (), Write>(write as *const ())(2, byte, 1) }
}

/// musl's handler then sends its signal again, which must stay blocked until the call has ended.
#[test]
fn a_cancellation_leaves_a_blocked_call_alone_that_is_no_cancellation_point() {
    const BACKEND: Backend = Backend::Process;
    extern "C" fn print(_: *mut c_void) -> *mut c_void {
        sys!(SYS_write, 2, c"x".as_ptr(), 1).unwrap_or(0) as _
    }
    sandboxes!(SB.timeout(PATIENT));
    let steps = |()| {
        let [reader, writer] = new_pipe();
        fill(writer);
        sys!(SYS_dup3, writer, 2, 0).unwrap();
        let (mut thread, mut result, null) = (0 as _, std::ptr::null_mut(), std::ptr::null_mut());
        let pause = || std::thread::sleep(Duration::from_millis(200));
        // SAFETY: the thread reaches no cancellation point, and is joined once.
        unsafe {
            assert_eq!(pthread_create(&mut thread, std::ptr::null(), print, null), 0);
            pause();
            pthread_cancel(thread);
            pause();
            sys!(SYS_read, reader, [0u8; PAGE].as_mut_ptr(), PAGE).unwrap();
            pthread_join(thread, &mut result);
        }
        result as isize
    };
    assert_eq!(SB.call(steps, ()).unwrap(), 1);
}

both_backends!(
    #[test]
    fn output_through_a_copy_keeps_its_place_and_survives_a_fault() {
        alone!();
        sandboxes!(SB.timeout(PATIENT));
        let long = "long".repeat(100_000);
        let print = |(copy, text): (usize, String)| assert_eq!(put(copy, &text), Ok(text.len()));
        let output = printed(|| {
            let copy = call_in(&SB, SYS_fcntl, &[1, F_DUPFD as usize, 20]).unwrap().unwrap();
            for text in ["a", &long, "b"] {
                SB.call(print, (copy, text.into())).unwrap();
                put(1, "-").unwrap();
            }
            let last_words = |copy| -> () {
                put(copy, "end").unwrap();
                std::process::abort()
            };
            SB.call(last_words, copy).unwrap_err();
        });
        assert!(output == format!("a-{long}-b-end"));
    }

    #[test]
    fn a_closed_stdout_is_the_next_number_and_can_be_put_back() {
        alone!();
        sandboxes!(SB.timeout(PATIENT));
        let steps = |()| {
            let (saved, mut byte) = (sys!(SYS_dup, 1).unwrap(), 1u8);
            assert_eq!(sys!(SYS_read, 0, &raw mut byte, 1), Ok(0));
            sys!(SYS_close_range, 0, 2, 0).unwrap();
            assert_eq!(put(1, "lost"), Err(EBADF));
            assert_eq!(new_pipe(), [0, 1]);
            put(1, "kept").unwrap();
            assert_eq!(take(0).unwrap(), "kept");
            sys!(SYS_fcntl, open_file("/dev/zero".as_ref(), O_RDONLY), F_DUPFD, 2).unwrap();
            sys!(SYS_mmap, 0, PAGE, PROT_READ, MAP_PRIVATE, 2, 0).unwrap();
            sys!(SYS_close, 1).unwrap();
            assert_eq!(sys!(SYS_dup, saved), Ok(1));
            put(1, "printed").unwrap();
        };
        assert_eq!(printed(|| SB.call(steps, ()).unwrap()), "printed");
    }

    #[test]
    fn a_guests_memory_file_does_not_become_the_stdout_of_a_host_that_has_closed_it() {
        alone!();
        sandboxes!(SB.memory_limit(64 << 20));
        assert_works(&SB);
        let saved = [0, 1, 2].map(|number| sys!(SYS_dup, number).unwrap());
        _ = [0, 1, 2].map(|number| sys!(SYS_close, number).unwrap());
        let made = SB.call(|()| sys!(SYS_memfd_create, c"".as_ptr(), 0), ());
        // The host's next answer follows all that it has done for the first.
        let written = SB.call(|()| put(1, "x"), ());
        let taken = [0, 1, 2].map(|number| sys!(SYS_fcntl, number, F_GETFD));
        _ = [0, 1, 2].map(|number| sys!(SYS_dup3, saved[number], number, 0).unwrap());
        assert!(made.unwrap().is_ok());
        assert_eq!((written.unwrap(), taken), (Err(EBADF), [Err(EBADF); 3]));
    }

    #[test]
    fn a_blocked_write_can_be_interrupted_and_cancelled() {
        sandboxes!(SB.timeout(PATIENT));
        let steps = |()| {
            let ([_reader, writer], [near, _far]) = (new_pipe(), pairs::pair(SOCK_STREAM).unwrap());
            let part = [c"x".as_ptr() as usize, 1];
            let message = [0, 0, part.as_ptr() as usize, 1, 0, 0, 0];
            [writer, near].into_iter().for_each(fill);
            sys!(SYS_dup3, writer, 2, 0).unwrap();
            handle(SIGALRM, tally, 0);
            tick(20_000);
            note_answer(put(2, "x"));
            note_answer(sys!(SYS_sendmsg, near, message.as_ptr(), 0));
            tick(0);
            start_and_cancel(print_to_stderr as *const (), part[0], Duration::from_millis(300));
            notes()
        };
        let interrupted = -i64::from(EINTR);
        assert_eq!(SB.call(steps, ()).unwrap(), [interrupted, interrupted, 0, 0, -1]);
    }

    #[test]
    fn no_number_beyond_the_guests_own_can_be_used_or_closed() {
        #[sandboxed(in = SB)]
        fn print_size(buffer: &Shared) -> Result<(), Fault> {
            put(1, &buffer.len().to_string()).unwrap();
            Ok(())
        }
        alone!();
        sandboxes!(SB.timeout(PATIENT));
        let attempts = |()| {
            let (mark, mut facts) = (sandgate_core::os::syscall::MARK as usize, [0u64; 32]);
            for number in (3..600).flat_map(|number| [number, mark << 32 | number]) {
                let answers = [
                    marked!(SYS_fstat, number, facts.as_mut_ptr()),
                    marked!(SYS_write, number, facts.as_ptr(), 1),
                    marked!(SYS_fcntl, number, F_DUPFD, 0),
                    marked!(SYS_dup, number),
                    marked!(SYS_dup3, number, 1, 0),
                    marked!(SYS_shutdown, number, SHUT_RDWR),
                    marked!(SYS_close, number),
                ];
                assert_eq!(answers, [Err(EBADF); 7], "{number:#x}");
                assert_eq!(marked!(SYS_dup3, 0, number, 0).is_ok(), (number as u32) < 256);
                _ = sys!(SYS_close, number);
            }
            marked!(SYS_close_range, 3, u32::MAX, 0).unwrap();
        };
        SB.call(attempts, ()).unwrap();
        assert_eq!(SB.refusals(), []);
        assert_eq!(printed(|| print_size(&Shared::read_only(&SB, 8).unwrap()).unwrap()), "8");
    }
);
