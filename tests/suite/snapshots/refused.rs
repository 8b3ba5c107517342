//! What a snapshot's function may leave behind, and what it may not.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{env, thread};

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, MAP_SHARED};
use sandgate_fixtures::bugs;
use serde::{Deserialize, Serialize};

use crate::harness::*;
use crate::probes::*;

const MIB: usize = 1 << 20;

static VALUE: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Leftover {
    Pipe,
    Socket,
    Eventfd,
    Epoll,
    Memfd,
    UnlinkedFile,
    TempFile,
    TempDirectory,
    SharedMemory,
    MappedMemfd,
    MappedUnlinkedFile,
    MappedTempFile,
    WorkingDirectory,
}

fn create(path: impl AsRef<Path>) -> File {
    fs::write(&path, [1; PAGE]).unwrap();
    File::options().read(true).write(true).open(path).unwrap()
}

fn map_page(flags: i32, descriptor: usize) -> usize {
    let rights = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    system_call(libc::SYS_mmap, &[0, PAGE, rights, flags as usize, descriptor]).unwrap()
}

fn map_file(flags: i32, file: File) -> usize {
    map_page(flags, file.as_raw_fd() as usize)
}

fn memfd() -> usize {
    system_call(libc::SYS_memfd_create, &[c"left".as_ptr() as usize, 0]).unwrap()
}

fn leave((leftover, directory): (Leftover, PathBuf)) {
    VALUE.store(2, SeqCst);
    let (named, mut ends) = (directory.join("file"), [0i32; 2]);
    let issue = |number, args: &[usize]| _ = system_call(number, args).unwrap();
    match leftover {
        Leftover::Pipe => issue(libc::SYS_pipe2, &[&raw mut ends as usize]),
        Leftover::Socket => {
            let (family, kind) = (libc::AF_UNIX as usize, libc::SOCK_STREAM as usize);
            issue(libc::SYS_socketpair, &[family, kind, 0, &raw mut ends as usize]);
        }
        Leftover::Eventfd => issue(libc::SYS_eventfd2, &[]),
        Leftover::Epoll => issue(libc::SYS_epoll_create1, &[]),
        Leftover::Memfd => _ = memfd(),
        Leftover::UnlinkedFile => {
            _ = create(&named).into_raw_fd();
            fs::remove_file(named).unwrap();
        }
        Leftover::TempFile => _ = create("/tmp/left").into_raw_fd(),
        Leftover::TempDirectory => _ = File::open("/tmp").unwrap().into_raw_fd(),
        Leftover::SharedMemory => _ = map_page(MAP_SHARED | MAP_ANONYMOUS, usize::MAX),
        Leftover::MappedMemfd => {
            let file = memfd();
            map_page(MAP_SHARED, file);
            issue(libc::SYS_close, &[file]);
        }
        Leftover::MappedUnlinkedFile => {
            map_file(MAP_SHARED, create(&named));
            fs::remove_file(named).unwrap();
        }
        Leftover::MappedTempFile => _ = map_file(MAP_SHARED, create("/tmp/left")),
        Leftover::WorkingDirectory => env::set_current_dir("/tmp").unwrap(),
    }
}

fn keep_value(sandbox: &'static Sandbox) {
    sandbox.snapshot(|()| VALUE.store(1, SeqCst), ()).unwrap();
}

#[track_caller]
fn assert_old_snapshot_stays(sandbox: &'static Sandbox) {
    sandbox.reset();
    assert_eq!(sandbox.call(|()| VALUE.load(SeqCst), ()).unwrap(), 1);
}

#[track_caller]
fn assert_refused(result: Result<(), Fault>, cause: &str) {
    let fault = result.expect_err(cause);
    assert_eq!(fault.kind(), FaultKind::Denied, "{fault}");
    assert_mentions(fault, cause);
}

fn fill(mebibytes: usize) {
    assert!((0..mebibytes).all(|_| bugs::leak(MIB) != 0));
    // Long enough to be sampled.
    thread::sleep(Duration::from_millis(20));
}

both_backends!(
    #[test]
    fn what_guests_would_share_is_refused_by_name() {
        let scratch = Scratch::new();
        let sandbox = Sandbox::named("refused").backend(BACKEND).temp_dir(MIB);
        let sandbox = leaked(sandbox.allow_write(granted(&scratch)));
        lease!(*sandbox);
        keep_value(sandbox);
        for (leftover, cause) in [
            (Leftover::Pipe, "a pipe open at descriptor 3"),
            (Leftover::Socket, "a socket open at descriptor 3"),
            (Leftover::Eventfd, "an eventfd"),
            (Leftover::Epoll, "an epoll instance"),
            (Leftover::Memfd, "a file without a name"),
            (Leftover::UnlinkedFile, "a file without a name"),
            (Leftover::TempFile, "a file of its own /tmp"),
            (Leftover::TempDirectory, "a file of its own /tmp"),
            (Leftover::SharedMemory, "shared memory"),
            (Leftover::MappedMemfd, "shared memory"),
            (Leftover::MappedUnlinkedFile, "shared memory"),
            (Leftover::MappedTempFile, "shared memory"),
            (Leftover::WorkingDirectory, "working directory"),
        ] {
            assert_refused(sandbox.snapshot(leave, (leftover, scratch.to_path_buf())), cause);
        }
        assert_old_snapshot_stays(sandbox);
    }

    #[test]
    fn a_thread_that_is_left_running_is_refused() {
        sandboxes!(SB);
        keep_value(&SB);
        let start = |()| (0..2).for_each(|_| _ = thread::spawn(|| thread::sleep(Duration::MAX)));
        assert_refused(SB.snapshot(start, ()), "2 threads running");
        assert_old_snapshot_stays(&SB);
    }

    #[test]
    fn what_has_been_cleaned_up_is_no_reason() {
        sandboxes!(SB.temp_dir(MIB));
        let use_and_clean_up = |()| {
            thread::spawn(|| VALUE.store(5, SeqCst)).join().unwrap();
            drop(std::io::pipe().unwrap());
            let shared = map_page(MAP_SHARED | MAP_ANONYMOUS, usize::MAX);
            system_call(libc::SYS_munmap, &[shared, PAGE]).unwrap();
            map_file(MAP_PRIVATE, create("/tmp/left"))
        };
        let private = SB.snapshot(use_and_clean_up, ()).unwrap();
        let look = |private| {
            let value = thread::spawn(|| VALUE.load(SeqCst)).join().unwrap();
            // SAFETY: this runs only in a guest, where a bad address is a fault.
            (value, unsafe { bugs::read_at(private) }, Path::new("/tmp/left").exists())
        };
        for _ in 0..2 {
            assert_eq!(SB.call(look, private).unwrap(), (5, 1, false));
            SB.reset();
        }
    }

    #[test]
    fn a_function_that_fails_leaves_the_old_snapshot() {
        sandboxes!(SB);
        keep_value(&SB);
        // SAFETY: it ends only the guest.
        assert_eq!(kind_of(SB.snapshot(|()| unsafe { bugs::write_wild() }, ())), FaultKind::Memory);
        assert_eq!(kind_of::<()>(SB.snapshot(|()| panic!("no state"), ())), FaultKind::Panic);
        assert_old_snapshot_stays(&SB);
    }

    #[test]
    fn the_memory_limit_counts_the_state_once() {
        sandboxes!(SB.memory_limit(32 * MIB));
        assert_eq!(kind_of(SB.snapshot(fill, 48)), FaultKind::OutOfMemory);
        let build = |len| VALUE.store(vec![1u8; len].leak().as_mut_ptr() as usize, SeqCst);
        SB.snapshot(build, 20 * MIB).unwrap();
        assert_eq!(kind_of(SB.call(fill, 20)), FaultKind::OutOfMemory);
        let overwrite = |len| {
            // SAFETY: the snapshot's function has leaked that many bytes there.
            unsafe { (VALUE.load(SeqCst) as *mut u8).write_bytes(2, len) };
            fill(2);
        };
        SB.call(overwrite, 20 * MIB).unwrap();
    }
);
