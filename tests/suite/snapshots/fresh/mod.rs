//! A fresh guest has all that the snapshot's function left, and nothing of the guest before it.

mod changes;
mod state;

use std::collections::HashSet;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;

use self::changes::{Change, Ending};
use crate::harness::*;
use crate::probes::*;

const MIB: usize = 1 << 20;

#[track_caller]
fn assert_unlocked(scratch: &Scratch) {
    let file = File::open(scratch.join(state::DATA)).unwrap();
    let ask = |how: i32| system_call(libc::SYS_flock, &[file.as_raw_fd() as usize, how as usize]);
    assert_eq!([libc::LOCK_EX | libc::LOCK_NB, libc::LOCK_UN].map(ask), [Ok(0); 2]);
}

/// Each seed makes changes in one guest, ends it, and looks at the next.
fn check(sandbox: Sandbox, backend: Backend, seeds: impl Iterator<Item = usize>) {
    let scratch = Scratch::new();
    let sandbox = leaked(sandbox.backend(backend).temp_dir(MIB).allow_write(granted(&scratch)));
    let _lease = Lease::new(backend, &[sandbox]);
    let (left, parent) = sandbox.snapshot(state::build, scratch.to_path_buf()).unwrap();
    let (mut ids, mut numbers) = (HashSet::from([parent.id]), HashSet::from([parent.random]));
    let (mut history, mut first_size) = (String::new(), None);
    for seed in seeds {
        let (found, own) = sandbox.call(|()| state::describe(), ()).unwrap();
        assert_eq!(found.len(), left.len());
        for (found, left) in found.iter().zip(&left) {
            assert_eq!(found, left, "{history}");
        }
        assert_eq!(own.not_inherited, [""; 0], "{history}");
        assert_eq!(own.forks, parent.forks + 1, "{history}");
        assert_eq!(own.mapped_bytes, *first_size.get_or_insert(own.mapped_bytes), "{history}");
        assert!(ids.insert(own.id) && numbers.insert(own.random), "{history}");
        assert_unlocked(&scratch);

        // The changes start from a guest that nothing has looked at.
        sandbox.reset();
        let rng = &mut Rng::with_seed(seed as u64);
        let changes = Vec::from_iter((0..rng.usize(1..24)).map(|_| Change::any(rng)));
        let ending = Ending::any(rng);
        history = format!("seed {seed}: {changes:?}, then {ending:?}");
        sandbox.call(changes::make, changes).expect(&history);
        match sandbox.call(Ending::reach, ending) {
            Ok(()) if ending == Ending::Reset => sandbox.reset(),
            result => assert_eq!(result.err().map(|it| it.kind()), ending.kind(), "{history}"),
        }
    }
}

both_backends!(
    #[test]
    fn whatever_the_last_guest_did() {
        needs_backend!();
        check(Sandbox::named("fresh"), BACKEND, 0..scaled(40).max(12));
    }

    #[test]
    fn the_same_with_a_memory_limit() {
        needs_backend!();
        check(Sandbox::named("limited").memory_limit(1024 * MIB), BACKEND, 100..108);
    }

    #[test]
    fn large_messages_work_after_a_snapshot_that_had_them() {
        static SUM: AtomicUsize = AtomicUsize::new(0);
        fn add(bytes: Vec<u8>) -> (usize, Vec<u8>) {
            (SUM.fetch_add(bytes.len(), SeqCst), bytes)
        }
        sandboxes!(SB.transient());
        let bytes = vec![3; 4 * MIB];
        assert!(SB.snapshot(add, bytes.clone()).unwrap() == (0, bytes.clone()));
        for _ in 0..2 {
            assert!(SB.call(add, bytes.clone()).unwrap() == (bytes.len(), bytes.clone()));
        }
    }
);
