//! A guest's stdout and stderr are the host's, as they are at the time of the write.

use std::fs::{self, File};
use std::io::{self, IoSlice, IsTerminal, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::time::Duration;
use std::{process, thread};

use sandgate::{Callback, Shared};

use crate::harness::*;
use crate::probes::*;

/// One of the host's standard descriptors, which is put back when this is dropped.
struct Stream {
    number: usize,
    saved: usize,
}

impl Stream {
    fn save(number: usize) -> Self {
        let copy = [number, libc::F_DUPFD_CLOEXEC as usize, 100];
        Self { number, saved: system_call(libc::SYS_fcntl, &copy).unwrap() }
    }

    fn point_at(&self, target: impl AsRawFd) {
        system_call(libc::SYS_dup3, &[target.as_raw_fd() as usize, self.number]).unwrap();
    }

    fn close(&self) {
        system_call(libc::SYS_close, &[self.number]).unwrap();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.point_at(self.saved as i32);
    }
}

fn write((stream, text): (usize, String)) -> Answer {
    system_call(libc::SYS_write, &[stream, text.as_ptr() as usize, text.len()])
}

fn is_open(number: usize) -> bool {
    system_call(libc::SYS_fcntl, &[number, libc::F_GETFD as usize]).is_ok()
}

both_backends!(
    #[test]
    fn output_follows_each_redirection() {
        alone!();
        sandboxes!(SB);
        let scratch = Scratch::new();
        assert_eq!(count(&SB), 1);
        for number in [1, 2] {
            let stream = Stream::save(number);
            let long = "long".repeat(50_000);
            for text in ["first", "second", &long] {
                stream.point_at(File::create(scratch.join("log")).unwrap());
                assert_eq!(SB.call(write, (number, text.into())).unwrap(), Ok(text.len()));
                assert!(fs::read_to_string(scratch.join("log")).unwrap() == text);
            }
            stream.close();
            assert_eq!(SB.call(write, (number, "lost".into())).unwrap(), Err(libc::EBADF));
        }
        assert_eq!(count(&SB), 2);
    }

    #[test]
    fn a_host_that_may_open_nothing_more_still_gets_output_and_faults() {
        needs_backend!();
        if child_case().is_none() {
            let outcome = Child::this_test().run();
            return assert!(outcome.status.success(), "{outcome}");
        }
        sandboxes!(SB.timeout(Duration::from_secs(10)));
        let stream = Stream::save(1);
        let (mut output, input) = io::pipe().unwrap();
        stream.point_at(input);
        // The limit also keeps `dup3` from putting it back.
        std::mem::forget(stream);
        assert_works(&SB);
        let none = [0usize; 2];
        let limit = [0, libc::RLIMIT_NOFILE as usize, none.as_ptr() as usize];
        system_call(libc::SYS_prlimit64, &limit).unwrap();
        assert_eq!(SB.call(write, (1, "heard".into())).unwrap(), Ok(5));
        let mut heard = [0; 5];
        output.read_exact(&mut heard).unwrap();
        assert_eq!(&heard, b"heard");
        crash(&SB);
        process::exit(0);
    }

    #[test]
    fn gathered_output_arrives_whole_and_a_bad_pointer_is_an_error() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        let (scratch, stream) = (Scratch::new(), Stream::save(1));
        stream.point_at(File::create(scratch.join("log")).unwrap());
        let gather = |parts: Vec<String>| {
            let parts: Vec<_> = parts.iter().map(|part| IoSlice::new(part.as_bytes())).collect();
            system_call(libc::SYS_writev, &[1, parts.as_ptr() as usize, parts.len()])
        };
        let parts: Vec<_> = (0..40).map(|n| n.to_string().repeat(n % 5 * n * 300)).collect();
        assert_eq!(SB.call(gather, parts.clone()).unwrap(), Ok(parts.concat().len()));
        for call in [libc::SYS_write, libc::SYS_writev, libc::SYS_fstat] {
            assert_eq!(call_in(&SB, call, &[1, 8, 1]).unwrap(), Err(libc::EFAULT));
        }
        assert!(fs::read_to_string(scratch.join("log")).unwrap() == parts.concat());
    }

    #[test]
    fn a_threads_output_between_calls_follows_too() {
        alone!();
        sandboxes!(SB);
        let tick = |()| {
            thread::spawn(|| {
                loop {
                    thread::sleep(Duration::from_millis(20));
                    _ = write((2, "tick".into()));
                }
            });
        };
        SB.call(tick, ()).unwrap();
        let (scratch, stream) = (Scratch::new(), Stream::save(2));
        stream.point_at(File::create(scratch.join("log")).unwrap());
        wait_until("a tick arrives", || !fs::read(scratch.join("log")).unwrap().is_empty());
    }

    #[test]
    fn a_guest_sees_what_kind_of_file_stdout_is_now() {
        alone!();
        sandboxes!(SB);
        let look = |()| {
            // SAFETY: the descriptor is given back, not closed.
            let stdout = unsafe { File::from_raw_fd(1) };
            let mut facts = [0u64; 32];
            system_call(libc::SYS_fstat, &[1, facts.as_mut_ptr() as usize]).unwrap();
            (stdout.is_terminal(), facts[1], stdout.into_raw_fd())
        };
        assert_eq!(SB.call(look, ()).unwrap(), look(()));
        let stream = Stream::save(1);
        for path in ["/dev/ptmx", "/dev/null"] {
            let Ok(file) = File::options().write(true).open(path) else { continue };
            stream.point_at(file);
            assert_eq!(SB.call(look, ()).unwrap(), look(()));
        }
    }

    #[test]
    fn a_sandbox_keeps_no_pipe_open_that_the_host_has_closed() {
        alone!();
        sandboxes!(SB);
        let ((mut reader, writer), stream) = (io::pipe().unwrap(), Stream::save(1));
        stream.point_at(writer);
        SB.call(write, (1, "text".into())).unwrap().unwrap();
        drop(stream);
        let flags = [reader.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK].map(|n| n as usize);
        system_call(libc::SYS_fcntl, &flags).unwrap();
        assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 4);
    }

    #[test]
    fn a_full_pipe_times_out_and_a_broken_one_is_an_error() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_millis(500)));
        assert_works(&SB);
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let ((reader, writer), stream) = (io::pipe().unwrap(), Stream::save(1));
        stream.point_at(writer);
        let flood = || kind_of(SB.call(write, (1, "x".repeat(2 << 20))));
        assert_eq!(flood(), FaultKind::Timeout);
        let threads = Usage::now().threads;
        assert_eq!([flood(), flood()], [FaultKind::Timeout; 2]);
        wait_until("no more threads are stuck", || Usage::now().threads <= threads);
        drop(reader);
        assert_eq!(SB.call(write, (1, "x".into())).unwrap(), Err(libc::EPIPE));
    }

    #[test]
    fn no_descriptor_of_a_sandbox_takes_a_standard_number() {
        #[sandboxed(in = SB)]
        fn open_and_print(_: &Shared) -> Result<i32, Fault> {
            let (file, (reader, writer)) = (File::open("/dev/null").unwrap(), io::pipe().unwrap());
            _ = (write((1, "out".into())), write((2, "err".into())));
            let numbers = [file.into_raw_fd(), reader.into_raw_fd(), writer.into_raw_fd()];
            Ok(numbers.into_iter().min().unwrap())
        }
        alone!();
        sandboxes!(SB.memory_limit(64 << 20));
        let streams = [0, 1, 2].map(Stream::save);
        streams.iter().for_each(Stream::close);
        let buffer = Shared::read_only(&SB, 8).unwrap();
        let lowest = open_and_print(&buffer);
        let taken = [0, 1, 2].map(is_open);
        drop(streams);
        assert_eq!(taken, [false; 3]);
        assert!(lowest.unwrap() > 2);
        let mut bytes = [1; 8];
        buffer.read_at(0, &mut bytes);
        assert_eq!(bytes, [0; 8]);
    }

    #[test]
    fn a_fault_quotes_the_stderr_of_its_own_call_only() {
        #[sandboxed(in = SB)]
        fn warn_and_abort(pause: Callback<'_, (), ()>) -> Result<(), Fault> {
            writeln!(io::stderr(), "own words").unwrap();
            pause.call(());
            process::abort()
        }
        alone!();
        sandboxes!(SB);
        let warn = || SB.call(write, (2, "another's words\n".into())).unwrap().unwrap();
        warn();
        let silent = SB.call::<(), ()>(|()| process::abort(), ()).unwrap_err().to_string();
        assert!(!silent.contains("words"), "{silent}");
        warn();
        let fault = warn_and_abort(Callback::new(&mut |()| ())).unwrap_err();
        assert_mentions(fault, "last on stderr: own words");
    }
);

/// Hijacked code can send the host's thread whatever it likes.
#[test]
fn a_worker_cannot_direct_its_output_at_another_descriptor() {
    const BACKEND: Backend = Backend::Process;
    alone!();
    sandboxes!(SB);
    let scratch = Scratch::new();
    let private = File::create(scratch.join("private")).unwrap();
    let forge = |descriptor: usize| {
        write((2, "\n".into())).unwrap();
        let request = [libc::SYS_write as usize, descriptor, 0, usize::MAX];
        let mark = sandgate_core::os::syscall::MARK as usize;
        let parts = [request.as_ptr() as usize, size_of_val(&request)];
        let send =
            |to| system_call(libc::SYS_writev, &[to, parts.as_ptr() as usize, 1, 0, 0, mark]);
        assert!((256..1024).any(|hidden| send(hidden).is_ok()));
        // This gets the answer to the request above.
        write((2, "\n".into()))
    };
    assert_eq!(SB.call(forge, private.as_raw_fd() as usize).unwrap(), Err(libc::EBADF));
    assert_eq!(private.metadata().unwrap().len(), 0);
}
