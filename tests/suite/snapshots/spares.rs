//! Guests that are started before a caller needs them.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use crate::harness::*;
use crate::probes::{granted, leaked, system_call};

static VALUE: AtomicU32 = AtomicU32::new(0);

fn add(amount: u32) -> u32 {
    VALUE.fetch_add(amount, SeqCst) + amount
}

/// Leaves a byte in `log`, and its place there in the guest.
fn sign_in(log: PathBuf) {
    let mut file = File::options().append(true).create(true).open(log).unwrap();
    file.write_all(b".").unwrap();
    VALUE.store(file.metadata().unwrap().len() as u32, SeqCst);
}

fn starts(log: &Path) -> u32 {
    fs::metadata(log).map_or(0, |file| file.len() as u32)
}

fn makers_of_spares() -> Vec<PathBuf> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten().map(|task| task.path());
    tasks
        .filter(|it| fs::read(it.join("comm")).is_ok_and(|it| it == b"sandgate spares\n"))
        .collect()
}

both_backends!(
    #[test]
    fn a_caller_gets_a_guest_that_was_set_up_before_its_call() {
        let scratch = Scratch::new();
        let log = scratch.join("log");
        let sandbox = Sandbox::named("spares").backend(BACKEND).allow_write(granted(&scratch));
        let sandbox = leaked(sandbox.transient().instances(1).spares(2));
        lease!(*sandbox);
        sandbox.setup(sign_in, log.clone()).unwrap();
        sandbox.warm_up().unwrap();
        assert_eq!(starts(&log), 3);
        let is_prepared = || {
            let before = starts(&log);
            sandbox.call(add, 0).unwrap() <= before
        };
        assert!(is_prepared() && is_prepared());
        // The spares are replaced for as long as they are taken.
        for _ in 0..5 {
            wait_until("a caller gets a spare", is_prepared);
        }
    }

    #[test]
    fn each_call_gets_a_fresh_guest_whether_or_not_one_is_ready() {
        sandboxes!(SB.transient().instances(2).spares(2));
        SB.snapshot(add, 100).unwrap();
        std::thread::scope(|scope| {
            for amount in 1..4 {
                scope.spawn(move || {
                    for round in 0..scaled(60) {
                        assert_eq!(SB.call(add, amount).unwrap(), 100 + amount);
                        if round % 7 == 0 {
                            crash(&SB);
                        }
                    }
                });
            }
        });
    }

    #[test]
    fn none_outlives_a_new_snapshot_or_misses_a_new_setup() {
        sandboxes!(SB.transient().instances(1).spares(2));
        let assert_all_start_at = |value: u32| {
            (0..4).for_each(|_| assert_eq!(SB.call(add, 1).unwrap(), value + 1));
            SB.warm_up().unwrap();
        };
        assert_all_start_at(0);
        SB.snapshot(add, 100).unwrap();
        assert_all_start_at(100);
        SB.setup(|amount| _ = add(amount), 20).unwrap();
        assert_all_start_at(120);
    }

    #[test]
    fn the_limits_hold_for_a_spare() {
        sandboxes!(
            SB.transient()
                .instances(1)
                .spares(1)
                .timeout(Duration::from_secs(1))
                .memory_limit(32 << 20)
        );
        SB.warm_up().unwrap();
        assert_works(&SB);
        assert_eq!(kind_of(SB.call(|()| sandgate_fixtures::bugs::spin(), ())), FaultKind::Timeout);
        SB.warm_up().unwrap();
        assert_works(&SB);
        let hoard = |()| Vec::from_iter((0..256).map(|_| vec![1u8; 1 << 20])).leak().len();
        assert_eq!(kind_of(SB.call(hoard, ())), FaultKind::OutOfMemory);
    }

    #[test]
    fn a_lock_on_a_file_ends_with_its_call() {
        let scratch = Scratch::new();
        let file = File::create(scratch.join("lock")).unwrap();
        let sandbox = Sandbox::named("spares").backend(BACKEND).allow_write(granted(&scratch));
        let sandbox = leaked(sandbox.transient().instances(1).spares(2));
        lease!(*sandbox);
        // A mapping keeps a lock in force after its descriptor has been closed.
        let lock = |(path, is_mapped): (PathBuf, bool)| {
            let file = Box::leak(Box::new(File::open(path).unwrap()));
            if is_mapped {
                let how =
                    [libc::PROT_READ, libc::MAP_SHARED, file.as_raw_fd()].map(|it| it as usize);
                system_call(libc::SYS_mmap, &[0, 1, how[0], how[1], how[2]]).unwrap();
            }
            file.try_lock().is_ok()
        };
        for round in 0..2 * scaled(10) {
            sandbox.warm_up().unwrap();
            assert!(sandbox.call(lock, (scratch.join("lock"), round % 2 == 0)).unwrap());
            file.try_lock().unwrap();
            file.unlock().unwrap();
        }
    }

    /// Namespaces belong to a thread, so the old one would go on making spares in the old ones.
    #[test]
    fn a_reset_replaces_their_thread() {
        alone!();
        sandboxes!(SB.transient().spares(1));
        assert_works(&SB);
        wait_until("the thread has started", || makers_of_spares().len() == 1);
        let old = makers_of_spares();
        SB.reset();
        wait_until("another has its place", || {
            let new = makers_of_spares();
            new.len() == 1 && new != old
        });
    }

    #[test]
    fn shutdown_ends_the_spares_and_their_thread() {
        alone!();
        sandboxes!(SB.transient().spares(3));
        let has_thread = || !makers_of_spares().is_empty();
        SB.snapshot(add, 1).unwrap();
        (0..5).for_each(|_| assert_works(&SB));
        wait_until("the thread has started", has_thread);
        SB.shutdown();
        wait_until("the thread has ended", || !has_thread());
        if BACKEND == Backend::Process {
            assert_eq!(descendants(std::process::id()), []);
        }
    }
);
