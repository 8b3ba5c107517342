//! Which numbers a guest gets, and what it can do with them.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use libc::*;

use super::*;

fn event() -> usize {
    sys!(SYS_eventfd2, 0, 0).unwrap()
}

both_backends!(
    #[test]
    fn a_new_descriptor_gets_the_lowest_free_number() {
        sandboxes!(SB);
        let steps = |()| {
            let [first, second, third] = [event(), event(), event()];
            sys!(SYS_close, second).unwrap();
            sys!(SYS_close, first).unwrap();
            assert_eq!([event(), sys!(SYS_dup, third).unwrap()], [first, second]);
            assert_eq!(sys!(SYS_fcntl, first, F_DUPFD, 100), Ok(100));
            assert_eq!(sys!(SYS_fcntl, first, F_DUPFD, 100), Ok(101));
            assert_eq!(sys!(SYS_fcntl, first, F_DUPFD, 1 << 30), Err(EINVAL));
            first
        };
        assert_eq!(SB.call(steps, ()).unwrap(), 3);
    }

    #[test]
    fn a_descriptor_can_be_copied_to_any_number() {
        sandboxes!(SB);
        let steps = |()| {
            let [reader, writer] = new_pipe();
            for number in [200, 50, 0, 1, 2] {
                assert_eq!(sys!(SYS_dup3, writer, number, 0), Ok(number));
                put(number, "copy").unwrap();
                assert_eq!(take(reader).unwrap(), "copy");
                assert_eq!(sys!(SYS_close, number), Ok(0));
                assert_eq!(put(number, "lost"), Err(EBADF));
            }
            [
                sys!(SYS_dup3, writer, writer, 0),
                sys!(SYS_dup3, writer, 50, O_APPEND),
                sys!(SYS_dup3, 99, 50, 0),
                sys!(SYS_dup3, writer, usize::MAX, 0),
                sys!(SYS_dup, writer),
            ]
        };
        let answers = SB.call(steps, ()).unwrap();
        assert_eq!(answers, [Err(EINVAL), Err(EINVAL), Err(EBADF), Err(EBADF), Ok(0)]);
    }

    #[test]
    fn close_on_exec_is_read_back() {
        assert_as_outside!(|folder: PathBuf| {
            let flag = |number: usize| sys!(SYS_fcntl, number, F_GETFD);
            let (plain, closing) = (event(), sys!(SYS_eventfd2, 0, EFD_CLOEXEC).unwrap());
            [
                flag(plain),
                flag(closing),
                flag(open_file(&folder, O_RDONLY)),
                flag(open_file(&folder, O_CLOEXEC)),
                sys!(SYS_dup, closing).and_then(flag),
                sys!(SYS_fcntl, plain, F_DUPFD_CLOEXEC, 0).and_then(flag),
                sys!(SYS_dup3, closing, plain, O_CLOEXEC).and_then(flag),
                sys!(SYS_ioctl, plain, FIONCLEX).and_then(|_| flag(plain)),
                sys!(SYS_ioctl, plain, FIOCLEX).and_then(|_| flag(plain)),
                sys!(SYS_fcntl, plain, F_SETFD, 0).and_then(|_| flag(plain)),
            ]
        });
    }

    #[test]
    fn a_range_can_be_closed() {
        sandboxes!(SB);
        let steps = |()| {
            let numbers = [event(), event(), event()];
            assert_eq!(sys!(SYS_close_range, 9, 8, 0), Err(EINVAL));
            sys!(SYS_close_range, numbers[0], numbers[0], CLOSE_RANGE_CLOEXEC).unwrap();
            sys!(SYS_close_range, numbers[1], u32::MAX, 0).unwrap();
            numbers.map(|number| sys!(SYS_fcntl, number, F_GETFD))
        };
        assert_eq!(SB.call(steps, ()).unwrap(), [Ok(1), Err(EBADF), Err(EBADF)]);
        assert_works(&SB);
    }

    #[test]
    fn stdout_can_go_to_a_file_and_back() {
        alone!();
        let scratch = Scratch::new();
        let sandbox = writing_in(&scratch, BACKEND);
        lease!(*sandbox);
        let redirect = |path: PathBuf| {
            let saved = sys!(SYS_dup, 1).unwrap();
            sys!(SYS_dup3, open_file(&path, O_CREAT | O_WRONLY), 1, 0).unwrap();
            put(1, "to the file").unwrap();
            put(saved, "through the copy, ").unwrap();
            sys!(SYS_dup3, saved, 1, 0).unwrap();
            put(1, "and back").unwrap();
        };
        let ([reader, writer], saved) = (new_pipe(), sys!(SYS_dup, 1).unwrap());
        sys!(SYS_dup3, writer, 1, 0).unwrap();
        let result = sandbox.call(redirect, scratch.join("log"));
        sys!(SYS_dup3, saved, 1, 0).unwrap();
        result.unwrap();
        assert_eq!(take(reader).unwrap(), "through the copy, and back");
        assert_eq!(fs::read_to_string(scratch.join("log")).unwrap(), "to the file");
    }

    #[test]
    fn a_copy_of_stdout_can_only_be_written_to() {
        alone!();
        sandboxes!(SB);
        let scratch = Scratch::new();
        fs::write(scratch.join("log"), "earlier").unwrap();
        let (log, saved) = (open_file(&scratch.join("log"), O_RDWR), sys!(SYS_dup, 1).unwrap());
        let attempts = |()| {
            let (mut buffer, [reader, writer]) = ([0u8; 64], new_pipe());
            let (buffer, on) = (buffer.as_mut_ptr(), 1);
            put(writer, "spliced").unwrap();
            [1, sys!(SYS_dup, 1).unwrap()].map(|stream| {
                [
                    sys!(SYS_pread64, stream, buffer, 1, 0),
                    sys!(SYS_pwrite64, stream, buffer, 1, 0),
                    sys!(SYS_lseek, stream, 1, SEEK_SET),
                    sys!(SYS_ftruncate, stream, 0),
                    sys!(SYS_fallocate, stream, 0, 0, PAGE),
                    sys!(SYS_sendfile, writer, stream, 0, 1),
                    sys!(SYS_splice, stream, 0, writer, 0, 1, SPLICE_F_NONBLOCK),
                    sys!(SYS_splice, reader, 0, stream, buffer, 1, SPLICE_F_NONBLOCK),
                    sys!(SYS_mmap, 0, PAGE, PROT_READ, MAP_SHARED, stream, 0),
                    sys!(SYS_fcntl, stream, F_SETFL, O_NONBLOCK),
                    sys!(SYS_ioctl, stream, FIONBIO, &raw const on),
                    sys!(SYS_flock, stream, LOCK_EX),
                ]
            })
        };
        let flags = sys!(SYS_fcntl, log, F_GETFL);
        sys!(SYS_dup3, log, 1, 0).unwrap();
        let answers = SB.call(attempts, ());
        sys!(SYS_dup3, saved, 1, 0).unwrap();
        let answers = answers.unwrap();
        // A worker's copy is a socket to the host, which has flags and locks of its own.
        let on_the_socket = if BACKEND == Backend::Process { 3 } else { 0 };
        let mut failures = answers.as_flattened().iter().rev().skip(on_the_socket);
        assert!(failures.all(Result::is_err), "{answers:?}");
        let other = open_file(&scratch.join("log"), O_RDONLY);
        assert_eq!(sys!(SYS_flock, other, LOCK_EX | LOCK_NB), Ok(0));
        assert_eq!(sys!(SYS_fcntl, log, F_GETFL), flags);
        assert_eq!(take(log).unwrap(), "earlier");
    }

    #[test]
    fn waiting_uses_the_guests_numbers_however_high_the_hosts_are() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        let mut limit = [0usize; 2];
        sys!(SYS_prlimit64, 0, RLIMIT_NOFILE, 0, limit.as_mut_ptr()).unwrap();
        limit[0] = limit[1].min(2 * FD_SETSIZE);
        sys!(SYS_prlimit64, 0, RLIMIT_NOFILE, limit.as_ptr(), 0).unwrap();
        while event() < limit[0] - 100 {}
        let steps = |()| {
            let [reader, writer] = new_pipe();
            let ready = sys!(SYS_dup3, reader, 60, 0).unwrap();
            let (idle, closed) = (event(), 61);
            put(writer, "x").unwrap();

            let (mut set, mut time) = (1u64 << ready | 1 << idle, [100i64, 0]);
            let (set_at, time_at) = (&raw mut set, time.as_mut_ptr());
            assert_eq!(sys!(SYS_pselect6, 64, set_at, 0, 0, time_at), Ok(1));
            assert_eq!(set, 1 << ready);
            assert!(time[0] < 100, "the timeout is not counted down");
            let mut set = 1u64 << closed;
            assert_eq!(sys!(SYS_pselect6, 64, &raw mut set, 0, 0, time_at), Err(EBADF));

            let entry = |number| pollfd { fd: number as i32, events: POLLIN, revents: 0 };
            let mut entries = [ready, idle, closed].map(entry);
            assert_eq!(sys!(SYS_ppoll, entries.as_mut_ptr(), 3), Ok(2));
            assert_eq!(entries.map(|entry| entry.revents), [POLLIN, 0, POLLNVAL]);

            let epoll = sys!(SYS_epoll_create1, 0).unwrap();
            for number in [reader, ready, idle] {
                let watched = epoll_event { events: EPOLLIN as u32, u64: number as u64 };
                sys!(SYS_epoll_ctl, epoll, EPOLL_CTL_ADD, number, &raw const watched).unwrap();
            }
            sys!(SYS_epoll_ctl, epoll, EPOLL_CTL_DEL, reader).unwrap();
            let mut events = [epoll_event { events: 0, u64: 0 }; 3];
            assert_eq!(sys!(SYS_epoll_pwait2, epoll, events.as_mut_ptr(), 3, time_at), Ok(1));
            assert_eq!({ events[0].u64 }, ready as u64);
        };
        SB.call(steps, ()).unwrap();
    }

    #[test]
    fn a_fresh_guest_has_its_standard_numbers_back() {
        sandboxes!(SB);
        let is_open = |()| [0, 1, 2, 50].map(|number| sys!(SYS_fcntl, number, F_GETFD).is_ok());
        let rearrange = |()| {
            sys!(SYS_dup3, event(), 50, 0).unwrap();
            (0..3).for_each(|number| _ = sys!(SYS_close, number));
        };
        SB.call(rearrange, ()).unwrap();
        assert_eq!(SB.call(is_open, ()).unwrap(), [false, false, false, true]);
        crash(&SB);
        assert_eq!(SB.call(is_open, ()).unwrap(), [true, true, true, false]);
    }

    #[test]
    fn a_number_that_is_closed_in_mid_call_never_leads_to_the_hosts_file() {
        sandboxes!(SB);
        let race = |rounds: usize| {
            let is_done = AtomicBool::new(false);
            thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Relaxed) {
                        _ = put(50, "8 bytes!");
                    }
                });
                let source = open_file(Path::new("/dev/null"), O_WRONLY);
                for _ in 0..rounds {
                    sys!(SYS_dup3, source, 50, 0).unwrap();
                    sys!(SYS_close, 50).unwrap();
                }
                is_done.store(true, Relaxed);
            });
        };
        let scratch = Scratch::new();
        thread::scope(|scope| {
            let guest = scope.spawn(|| SB.call(race, scaled(20_000)).unwrap());
            while !guest.is_finished() {
                let file = File::options().create(true).append(true).open(scratch.join("private"));
                assert!(file.unwrap().as_raw_fd() > 2);
            }
        });
        assert_eq!(fs::read(scratch.join("private")).unwrap(), b"");
    }
);
