//! Copying, timers, hints and controls.

use std::fs;
use std::time::Duration;

use libc::*;

use super::*;

const F_SETOWN_EX: i32 = 15;
const F_GETSIG: i32 = 11;
const DN_MODIFY: i32 = 2;

both_backends!(
    #[test]
    fn bytes_are_copied_between_descriptors() {
        assert_as_outside!(|folder: PathBuf| {
            fs::write(folder.join("source"), "0123456789").unwrap();
            let source = open_file(&folder.join("source"), O_RDONLY);
            let target = open_file(&folder.join("target"), O_CREAT | O_RDWR);
            let ([first, into_first], [second, into_second]) = (new_pipe(), new_pipe());
            let (mut offset, mut bytes) = (7i64, [0u8; 4]);
            let part = [bytes.as_mut_ptr() as usize, bytes.len()];
            let answers = [
                sys!(SYS_copy_file_range, source, 0, target, 0, 3, 0),
                sys!(SYS_sendfile, target, source, &raw mut offset, 2),
                sys!(SYS_splice, source, 0, into_first, 0, 4, 0),
                sys!(SYS_tee, first, into_second, 2, 0),
                sys!(SYS_splice, first, 0, target, 0, 4, 0),
                sys!(SYS_preadv2, source, part.as_ptr(), 1, 1, 0, 0),
                sys!(SYS_pwritev2, target, part.as_ptr(), 1, 0, 0, RWF_APPEND),
                sys!(SYS_fadvise64, source, 0, 0, POSIX_FADV_SEQUENTIAL),
                sys!(SYS_fadvise64, first, 0, 0, POSIX_FADV_SEQUENTIAL),
                sys!(SYS_readahead, source, 0, 10),
            ];
            assert_eq!(answers[..5], [3, 2, 4, 2, 4].map(Ok));
            (answers, offset, take(second), fs::read_to_string(folder.join("target")).unwrap())
        });
    }

    #[test]
    fn a_timer_can_be_read() {
        sandboxes!(SB);
        let steps = |()| {
            let timer = sys!(SYS_timerfd_create, CLOCK_MONOTONIC, 0).unwrap();
            let (mut times, mut expired) = ([0i64, 0, 0, 1000], 0u64);
            sys!(SYS_timerfd_settime, timer, 0, times.as_ptr(), 0).unwrap();
            sys!(SYS_read, timer, &raw mut expired, 8).unwrap();
            sys!(SYS_timerfd_gettime, timer, times.as_mut_ptr()).unwrap();
            (expired, times, sys!(SYS_timerfd_create, CLOCK_BOOTTIME_ALARM, 0))
        };
        assert_eq!(SB.call(steps, ()).unwrap(), (1, [0; 4], Err(EINVAL)));
    }

    #[test]
    fn controls_and_closed_numbers_get_linuxs_answers() {
        assert_as_outside!(|folder: PathBuf| {
            let ([reader, writer], mut record) = (new_pipe(), [0u8; 64]);
            let (record, closed) = (record.as_mut_ptr(), 1 << 24);
            let file = open_file(&folder.join("file"), O_CREAT | O_RDWR);
            [
                sys!(SYS_fcntl, writer, F_SETPIPE_SZ, 1 << 17),
                sys!(SYS_fcntl, reader, F_GETPIPE_SZ),
                sys!(SYS_fcntl, reader, F_GETOWN),
                sys!(SYS_fcntl, reader, F_GETSIG),
                sys!(SYS_fcntl, file, F_GETLEASE),
                sys!(SYS_fcntl, file, F_GET_SEALS),
                sys!(SYS_ioctl, file, TCGETS, record),
                sys!(SYS_ioctl, reader, TIOCGWINSZ, record),
                sys!(SYS_ioctl, reader, TIOCGPGRP, record),
                sys!(SYS_inotify_init1, 0).and_then(|it| sys!(SYS_inotify_rm_watch, it, 1)),
                sys!(SYS_read, closed, record, 1),
                sys!(SYS_ioctl, closed, TIOCSPGRP, record),
                sys!(SYS_fcntl, closed, F_SETLEASE, F_RDLCK),
                sys!(SYS_sendfile, writer, closed, 0, 1),
                sys!(SYS_listen, closed, 1),
                sys!(SYS_fsync, usize::MAX),
                sys!(SYS_getsockname, file, record, record),
            ]
        });
    }

    #[test]
    fn only_what_linux_would_have_done_counts_as_refused() {
        sandboxes!(SB);
        let mistakes = |()| {
            let ([reader, writer], mut record) = (new_pipe(), [0u8; 64]);
            let answers = [
                sys!(SYS_close, 99),
                sys!(SYS_read, usize::MAX, record.as_mut_ptr(), 1),
                sys!(SYS_ioctl, 99, TIOCSTI, record.as_ptr()),
                sys!(SYS_splice, reader, 0, 99, 0, 1, 0),
                sys!(SYS_mmap, 0, PAGE, PROT_READ, MAP_PRIVATE, 99, 0),
                sys!(SYS_ioctl, writer, TCGETS, record.as_mut_ptr()),
            ];
            answers.map(Result::unwrap_err)
        };
        assert_eq!(SB.call(mistakes, ()).unwrap(), [EBADF, EBADF, EBADF, EBADF, EBADF, ENOTTY]);
        assert!(SB.refusals().is_empty(), "{:?}", SB.refusals());
        assert_eq!(SB.call(|()| sys!(SYS_syncfs, new_pipe()[0]), ()).unwrap(), Err(EPERM));
        assert_mentions(&SB.refusals()[0], "syncfs");
    }

    #[test]
    fn a_descriptor_for_reading_changes_no_file() {
        let scratch = Scratch::new();
        let sandbox = Sandbox::named("reader").backend(BACKEND).allow_read(granted(&scratch));
        let sandbox = leaked(sandbox);
        lease!(*sandbox);
        fs::write(scratch.join("file"), "original").unwrap();
        let attempts = |path: PathBuf| {
            let (file, other) = (open_file(&path, O_RDONLY), open_file(&path, O_RDONLY));
            let ([reader, writer], no_dump) = (new_pipe(), 0x40usize);
            let part = [c"changed".as_ptr() as usize, 7];
            put(writer, "changed").unwrap();
            [
                marked!(SYS_pwritev, file, part.as_ptr(), 1, 0, 0),
                sys!(SYS_pwritev2, file, part.as_ptr(), 1, 0, 0, RWF_APPEND),
                sys!(SYS_splice, reader, 0, file, 0, 7, 0),
                sys!(SYS_copy_file_range, other, 0, file, 0, 1, 0),
                marked!(SYS_sendfile, file, other, 0, 1),
                marked!(SYS_ftruncate, file, 0),
                marked!(SYS_fallocate, file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4),
                marked!(SYS_ioctl, file, FS_IOC_SETFLAGS, &raw const no_dump),
                marked!(SYS_ioctl, file, FICLONE, other),
                marked!(SYS_fcntl, file, F_ADD_SEALS, F_SEAL_WRITE),
                marked!(SYS_fcntl, file, F_SETFL, O_RDWR).and_then(|_| put(file, "changed")),
            ]
        };
        let answers = sandbox.call(attempts, scratch.join("file")).unwrap();
        assert!(answers.iter().all(Result::is_err), "{answers:?}");
        assert_eq!(fs::read_to_string(scratch.join("file")).unwrap(), "original");
    }

    #[test]
    fn no_descriptor_can_be_made_to_send_signals() {
        alone!();
        let scratch = Scratch::new();
        let sandbox = writing_in(&scratch, BACKEND);
        lease!(*sandbox);
        let attempts = |(folder, host): (PathBuf, i32)| {
            const FIOSETOWN: usize = 0x8901;
            let ([reader, writer], on, owner) = (new_pipe(), 1, [1, host]);
            let socket = pairs::pair(SOCK_STREAM).unwrap()[0];
            let file = open_file(&folder.join("file"), O_CREAT | O_RDONLY);
            let answers = [
                marked!(SYS_fcntl, reader, F_SETOWN, host),
                marked!(SYS_fcntl, reader, F_SETOWN_EX, owner.as_ptr()),
                marked!(SYS_fcntl, reader, F_SETFL, O_ASYNC),
                marked!(SYS_ioctl, reader, FIOASYNC, &raw const on),
                marked!(SYS_ioctl, socket, FIOSETOWN, &raw const host),
                marked!(SYS_fcntl, file, F_SETLEASE, F_RDLCK),
                marked!(SYS_fcntl, open_file(&folder, O_RDONLY), F_NOTIFY, DN_MODIFY),
            ];
            put(writer, "ready").unwrap();
            answers
        };
        let answers = sandbox.call(attempts, (scratch.to_owned(), std::process::id() as i32));
        // With a lease or a notification, this would end the host.
        fs::write(scratch.join("file"), "changed").unwrap();
        assert!(answers.as_ref().unwrap().iter().all(Result::is_err), "{answers:?}");
    }

    #[test]
    fn copying_into_a_broken_pipe_does_not_signal_the_host() {
        alone!();
        sandboxes!(SB);
        // SAFETY: no handler is installed.
        unsafe { signal(SIGPIPE, SIG_DFL) };
        let attempts = |()| {
            // SAFETY: likewise.
            unsafe { signal(SIGPIPE, SIG_IGN) };
            let ([reader, writer], [gone, broken]) = (new_pipe(), new_pipe());
            put(writer, "text").unwrap();
            sys!(SYS_close, gone).unwrap();
            let part = [c"text".as_ptr() as usize, 4];
            [
                sys!(SYS_tee, reader, broken, 4, 0),
                sys!(SYS_splice, reader, 0, broken, 0, 4, 0),
                sys!(SYS_pwritev2, broken, part.as_ptr(), 1, usize::MAX, usize::MAX, 0),
            ]
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), [Err(EPIPE); 3]);
    }

    #[test]
    fn a_pipe_holds_at_most_a_mebibyte_and_none_of_the_guests_pages() {
        sandboxes!(SB);
        let attempts = |()| {
            let ([_, writer], part) = (new_pipe(), [c"text".as_ptr() as usize, 4]);
            [
                marked!(SYS_fcntl, writer, F_SETPIPE_SZ, (1 << 20) + 1),
                marked!(SYS_vmsplice, writer, part.as_ptr(), 1, 0),
            ]
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), [Err(EPERM), Err(ENOSYS)]);
    }

    #[test]
    fn no_wait_holds_off_a_timeout() {
        sandboxes!(SB.timeout(Duration::from_millis(300)));
        let waits: [fn(()) -> Answer; 4] = [
            |()| sys!(SYS_splice, new_pipe()[0], 0, new_pipe()[1], 0, 1, 0),
            |()| take(sys!(SYS_timerfd_create, CLOCK_MONOTONIC, 0)?).map(|text| text.len()),
            |()| take(pairs::pair(SOCK_DGRAM)?[0]).map(|text| text.len()),
            |()| {
                let mut event = [0u64; 2];
                sys!(SYS_epoll_pwait2, sys!(SYS_epoll_create1, 0)?, event.as_mut_ptr(), 1)
            },
        ];
        for wait in waits {
            assert_eq!(kind_of(SB.call(wait, ())), FaultKind::Timeout);
        }
    }
);
