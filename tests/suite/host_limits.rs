//! Resource limits of the host's, which raise signals or strip them of their details.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::*;

const LARGEST_FILE: u64 = 4 << 20;

static HANDLED: AtomicU32 = AtomicU32::new(0);

extern "C" fn count_signal(_: i32) {
    HANDLED.fetch_add(1, SeqCst);
}

fn limit(resource: impl Into<i64>, value: u64) {
    let limit = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: the limit is live.
    assert_eq!(unsafe { libc::setrlimit(resource.into() as _, &limit) }, 0);
}

fn set_action(signal: i32, handler: usize, flags: i32) -> usize {
    // SAFETY: zeros are a valid action, and this file's handler only touches an atomic.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler, flags);
        assert_eq!(libc::sigaction(signal, &new, &mut old), 0);
        old.sa_sigaction
    }
}

fn mask(how: i32, signal: i32) {
    // SAFETY: zeros are an empty set, and the old one is not asked for.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        assert_eq!(libc::pthread_sigmask(how, &set, ptr::null_mut()), 0);
    }
}

/// The errno of each way to grow a file past [`LARGEST_FILE`], on this thread and on another.
fn outgrow(path: PathBuf) -> [[Option<i32>; 3]; 2] {
    use std::io::{Seek, SeekFrom};
    use std::os::unix::fs::FileExt;
    let attempts = move || {
        let mut file = File::create(&path).unwrap();
        file.seek(SeekFrom::Start(LARGEST_FILE)).unwrap();
        [
            file.write_all(b"x"),
            file.write_all_at(b"x", LARGEST_FILE),
            file.set_len(LARGEST_FILE + 1),
        ]
        .map(|result| result.err()?.raw_os_error())
    };
    [attempts(), thread::spawn(attempts).join().unwrap()]
}

/// Writes to a pipe whose reader goes while the write is blocked, and then again.
fn write_to_a_closing_pipe((): ()) -> (bool, Option<i32>) {
    let (mut reader, mut writer) = io::pipe().unwrap();
    let closer = thread::spawn(move || io::Read::read_exact(&mut reader, &mut [0]).unwrap());
    let bytes = vec![0; 2 << 20];
    let is_partial = writer.write(&bytes).unwrap() < bytes.len();
    closer.join().unwrap();
    (is_partial, writer.write(&bytes).unwrap_err().raw_os_error())
}

/// Declares a sandbox that may write `$file`. Skips the test where a worker gets no files.
macro_rules! writer {
    ($sandbox:ident, $file:ident) => {
        let scratch = Scratch::new();
        let $sandbox = leaked(Sandbox::named("SB").backend(BACKEND).allow_write(granted(&scratch)));
        lease!(*$sandbox);
        let $file = scratch.join("file");
        if $sandbox.call(|path: PathBuf| fs::write(path, "").is_err(), $file.clone()).unwrap() {
            return assert_mentions($sandbox.report(), "files: all refused");
        }
    };
}

both_backends!(
    #[test]
    fn a_full_signal_queue_stops_neither_timeouts_nor_faults() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(1)));
        SB.warm_up().unwrap();
        limit(libc::RLIMIT_SIGPENDING, 0);
        let hangs: [fn(()); 2] = [|()| bugs::spin(), |()| thread::sleep(Duration::MAX)];
        for hang in hangs {
            assert_eq!(kind_of(SB.call(hang, ())), FaultKind::Timeout);
        }
        SB.call(|()| drop(thread::spawn(|| bugs::spin())), ()).unwrap();
        crash(&SB);
        assert_eq!(count(&SB), 1);
    }

    #[test]
    fn a_file_size_limit_from_after_the_start_does_not_signal_the_host() {
        alone!();
        writer!(sandbox, file);
        limit(libc::RLIMIT_FSIZE, LARGEST_FILE);
        let errors = sandbox.call(outgrow, file.clone()).unwrap();
        // A worker has the limits that the host had at the start.
        assert!(BACKEND == Backend::Process || errors == [[Some(libc::EFBIG); 3]; 2], "{errors:?}");
        sandbox.shutdown();
        assert_eq!(sandbox.call(outgrow, file).unwrap(), [[Some(libc::EFBIG); 3]; 2]);
    }

    #[test]
    fn a_guests_write_neither_runs_the_hosts_handler_nor_leaves_a_signal_pending() {
        alone!();
        writer!(sandbox, file);
        limit(libc::RLIMIT_FSIZE, LARGEST_FILE);
        let handler = count_signal as *const () as usize;
        assert_eq!(set_action(libc::SIGXFSZ, handler, libc::SA_RESETHAND), libc::SIG_DFL);
        sandbox.call(outgrow, file.clone()).unwrap();
        mask(libc::SIG_BLOCK, libc::SIGXFSZ);
        sandbox.call(outgrow, file.clone()).unwrap();
        mask(libc::SIG_UNBLOCK, libc::SIGXFSZ);
        assert_eq!(HANDLED.load(SeqCst), 0);

        File::create(file).unwrap().set_len(LARGEST_FILE + 1).unwrap_err();
        assert_eq!(HANDLED.load(SeqCst), 1);
        assert_eq!(set_action(libc::SIGXFSZ, libc::SIG_IGN, 0), libc::SIG_DFL);
    }

    #[test]
    fn a_pipe_that_closes_during_a_write_does_not_signal_the_host() {
        alone!();
        sandboxes!(SB);
        set_action(libc::SIGPIPE, libc::SIG_DFL, 0);
        assert_eq!(SB.call(write_to_a_closing_pipe, ()).unwrap(), (true, Some(libc::EPIPE)));
    }

    #[test]
    fn the_hosts_own_writes_still_signal_it() {
        needs_backend!();
        let Some(case) = child_case() else {
            for signal in [libc::SIGPIPE, libc::SIGXFSZ] {
                let outcome = Child::this_test().case(&signal.to_string()).run();
                assert_eq!(outcome.status.signal(), Some(signal), "{outcome}");
            }
            return;
        };
        sandboxes!(SB);
        assert_works(&SB);
        system_call(libc::SYS_prctl, &[libc::PR_SET_DUMPABLE as usize, 0]).unwrap();
        if case == libc::SIGPIPE.to_string() {
            set_action(libc::SIGPIPE, libc::SIG_DFL, 0);
            write_to_a_closing_pipe(());
        } else {
            limit(libc::RLIMIT_FSIZE, LARGEST_FILE);
            let file = File::create(Scratch::new().join("file")).unwrap();
            file.set_len(LARGEST_FILE + 1).unwrap_err();
        }
    }

    /// On some kernels a full queue takes the details from a fault's signal too. Here it takes them
    /// from one that another thread sends.
    #[test]
    fn a_fault_that_has_lost_its_details_ends_only_the_guest() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn spin(started: &sandgate::Shared) -> Result<(), Fault> {
            // SAFETY: the buffer has that byte, and the sandbox may write it.
            unsafe { bugs::write_at(started.as_ptr() as usize, 1) };
            bugs::spin();
            Ok(())
        }
        let worker = SB.call(|()| std::process::id() as usize, ()).unwrap();
        let caller = system_call(libc::SYS_gettid, &[]).unwrap();
        let (process, thread) = match BACKEND {
            Backend::Mpk => (std::process::id() as usize, caller),
            _ => (worker, worker),
        };
        limit(libc::RLIMIT_SIGPENDING, 0);
        let started = sandgate::Shared::new(&SB, 1).unwrap();
        let fault = thread::scope(|scope| {
            scope.spawn(|| {
                let mut flag = [0];
                wait_until("the guest spins", || (started.read_at(0, &mut flag), flag).1 == [1]);
                system_call(libc::SYS_tgkill, &[process, thread, libc::SIGILL as usize]).unwrap();
            });
            spin(&started).unwrap_err()
        });
        assert_eq!(fault.signal(), Some(libc::SIGILL), "{fault}");
        assert_works(&SB);
    }
);
