//! One fresh guest for one caller.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use super::*;

/// A sandbox whose guests each add a byte to a file as they start.
fn counting_starts(settings: SandboxBuilder) -> (Scratch, std::sync::Arc<Sandbox>) {
    let scratch = Scratch::new();
    let sandbox = settings.allow_write([scratch.join("")]).build();
    sandbox.setup(add_byte, scratch.join("starts")).unwrap();
    (scratch, sandbox)
}

both_backends!(
    #[test]
    fn each_starts_from_the_snapshot_and_keeps_its_state_from_all_others() {
        builders!(1);
        for settings in [builder(), builder().transient().max_calls(1), builder().spares(1)] {
            let sandbox = settings.instances(2).build();
            sandbox.snapshot(|()| ordinary::count(), ()).unwrap();
            sandbox.setup(|()| _ = ordinary::count(), ()).unwrap();
            for _ in 0..3 {
                let [a, b] = [(); 2].map(|()| sandbox.session().unwrap());
                assert_eq!([&a, &a, &b, &a].map(|it| next(it).unwrap()), [3, 4, 3, 5]);
            }
            assert_eq!(next(&sandbox).unwrap(), 3);
            assert_eq!(sandbox.stats().calls, 13);
        }
    }

    #[test]
    fn it_takes_an_instance_and_leaves_the_guest_there_as_it_was() {
        builders!(1);
        let sandbox = builder().build();
        let handle = keep(&sandbox, 7).unwrap();
        assert_eq!(next(&sandbox).unwrap(), 1);
        let session = sandbox.session().unwrap();
        assert_eq!(next(&session).unwrap(), 1);
        thread::scope(|scope| {
            let plain = scope.spawn(|| next(&sandbox));
            wait_until("the plain call waits", || sandbox.stats().queued == 1);
            assert_eq!(sandbox.stats().busy, 1);
            scope.spawn(|| drop(session));
            assert_eq!(plain.join().unwrap().unwrap(), 2);
        });
        assert_eq!(read(&handle).unwrap(), 7);
    }

    #[test]
    fn it_takes_a_guest_that_warm_up_has_started() {
        builders!(1);
        let (scratch, sandbox) = counting_starts(builder().instances(2));
        sandbox.warm_up().unwrap();
        let starts = starts_in(&scratch);
        let sessions = [(); 2].map(|()| sandbox.session().unwrap());
        assert_eq!(sessions.each_ref().map(|it| next(it).unwrap()), [1, 1]);
        assert_eq!(starts_in(&scratch), starts);
    }

    #[test]
    fn its_handles_find_it_and_go_stale_with_it() {
        sandboxes!(SB.instances(2));
        #[sandboxed(in = SB)]
        fn read_in_static(handle: &Handle<u32>) -> Result<u32, Fault> {
            read(handle)
        }
        #[sandboxed(in = sandbox)]
        fn read_in(sandbox: &Sandbox, handle: &Handle<u32>) -> Result<u32, Fault> {
            read(handle)
        }
        let (session, other) = (SB.session().unwrap(), SB.session().unwrap());
        let (handle, _same_id) = (keep(&session, 7).unwrap(), keep(&other, 8).unwrap());
        let reads = [read(&handle), read_in_static(&handle), read_in(&session, &handle)];
        assert_eq!(reads.map(Result::unwrap), [7; 3]);
        assert_eq!(kind_of(read_in(&other, &handle)), FaultKind::StaleHandle);
        drop(session);
        let next_one = SB.session().unwrap();
        let _same_id = keep(&next_one, 9).unwrap();
        for stale in [read(&handle), read_in_static(&handle), read_in(&next_one, &handle)] {
            assert_eq!(kind_of(stale), FaultKind::StaleHandle);
        }
    }

    #[test]
    fn its_end_runs_the_destructors_of_dropped_handles() {
        builders!(1);
        struct Note(std::path::PathBuf);
        impl Drop for Note {
            fn drop(&mut self) {
                std::fs::write(&self.0, "dropped").unwrap();
            }
        }
        #[sandboxed(in = sandbox)]
        fn note(sandbox: &Sandbox, path: &std::path::Path) -> Handle<Note> {
            Handle::new(Note(path.into()))
        }
        let scratch = Scratch::new();
        let sandbox = builder().allow_write([scratch.join("")]).build();
        let session = sandbox.session().unwrap();
        drop((note(&session, &scratch.join("note")), session));
        assert!(scratch.join("note").exists());
    }

    #[test]
    fn a_fault_stays_in_it_and_a_reset_or_snapshot_stays_out() {
        builders!(1);
        static VERSION: AtomicU32 = AtomicU32::new(0);
        let version = |sandbox: &Sandbox| sandbox.call(|()| VERSION.load(SeqCst), ()).unwrap();
        let sandbox = builder().instances(2).build();
        let [a, b] = [(); 2].map(|()| sandbox.session().unwrap());
        assert_eq!([&a, &b].map(|it| next(it).unwrap()), [1, 1]);
        crash(&a);
        assert_eq!([&a, &b].map(|it| next(it).unwrap()), [1, 2]);
        assert_eq!(sandbox.stats().faults_of(FaultKind::Memory), 1);
        drop(a);
        sandbox.snapshot(|new| VERSION.store(new, SeqCst), 2).unwrap();
        sandbox.reset();
        // This has its guest looked at before the next call.
        drop(keep(&b, 0).unwrap());
        assert_eq!((next(&b).unwrap(), version(&b)), (3, 0));
        assert_eq!(version(&sandbox.session().unwrap()), 2);
        assert_eq!(kind_of(b.setup(|()| (), ())), FaultKind::Denied);
        assert_eq!(kind_of(b.snapshot(|()| (), ())), FaultKind::Denied);
    }

    #[test]
    fn it_keeps_its_sandbox_alive_but_does_not_block_a_shutdown() {
        builders!(1);
        let sandbox = builder().build();
        let session = sandbox.session().unwrap();
        assert_eq!(next(&session).unwrap(), 1);
        sandbox.shutdown();
        assert_eq!(sandbox.stats().busy, 0);
        assert_eq!(next(&session).unwrap(), 1);
        assert_eq!(sandbox.stats().busy, 1);
        drop(sandbox);
        assert_eq!(next(&session).unwrap(), 2);
    }

    #[test]
    fn it_keeps_out_of_the_way_of_handles_setups_and_warm_up() {
        builders!(1);
        let sandbox = builder().instances(2).build();
        let handle = thread::scope(|scope| {
            let _in_first_instance = Stalled::new(scope, &sandbox);
            keep(&sandbox, 7).unwrap()
        });
        let session = sandbox.session().unwrap();
        assert_eq!(read(&handle).unwrap(), 7);
        sandbox.warm_up().unwrap();
        sandbox.setup(|()| _ = ordinary::count(), ()).unwrap();
        assert_eq!([&*session, &sandbox].map(|it| next(it).unwrap()), [2, 2]);
    }

    #[test]
    fn one_that_was_queued_does_not_block_a_shutdown_either() {
        builders!(1);
        let sandbox = builder().build();
        let _first = sandbox.session().unwrap();
        thread::scope(|scope| {
            let second = scope.spawn(|| sandbox.session());
            wait_until("it waits", || sandbox.stats().queued == 1);
            sandbox.shutdown();
            assert_works(&second.join().unwrap().unwrap());
        });
    }

    #[test]
    fn dropping_it_in_its_own_callback_frees_the_instance() {
        builders!(1);
        #[sandboxed]
        fn visit(_: &Handle<u32>, work: Callback<'_, (), ()>) -> Result<(), Fault> {
            work.call(());
            Ok(())
        }
        let sandbox = builder().timeout(FOR_EVER).build();
        let mut session = sandbox.session().ok();
        let handle = keep(session.as_ref().unwrap(), 1).unwrap();
        let visited = visit(&handle, Callback::new(&mut |()| session = None));
        assert_eq!((kind_of(visited), sandbox.stats().busy), (FaultKind::Cancelled, 0));
    }

    #[test]
    fn its_time_ends_a_destructor_that_hangs() {
        builders!(1);
        struct Endless;
        impl Drop for Endless {
            fn drop(&mut self) {
                thread::sleep(FOR_EVER);
            }
        }
        #[sandboxed(in = sandbox)]
        fn endless(sandbox: &Sandbox) -> Handle<Endless> {
            Handle::new(Endless)
        }
        let sandbox = builder().build();
        drop(sandbox.session().unwrap());
        let session = sandbox.session_until(Instant::now() + short()).unwrap();
        drop(endless(&session));
        assert_works(&sandbox);
    }

    #[test]
    fn its_time_ends_the_wait_a_running_call_and_every_later_one() {
        builders!(1);
        let sandbox = builder().build();
        let first = sandbox.session().unwrap();
        let end = Instant::now() + Duration::from_millis(30);
        assert_eq!(kind_of(sandbox.session_until(end)), FaultKind::Timeout);
        assert!(Instant::now() >= end);
        drop(first);
        assert_eq!(kind_of(sandbox.session_until(end)), FaultKind::Timeout);

        let end = Instant::now() + short();
        let session = sandbox.session_until(end).unwrap();
        let handle = keep(&session, 1).unwrap();
        assert_mentions(spin(&session).unwrap_err(), "the session's time is up");
        assert!(Instant::now() >= end);
        assert_eq!([next(&session), read(&handle)].map(kind_of), [FaultKind::Timeout; 2]);
        assert_eq!(next(&sandbox.session().unwrap()).unwrap(), 1);
    }

    #[test]
    fn its_time_frees_the_instance_from_an_owner_that_is_idle_or_stalled() {
        builders!(1);
        let sandbox = builder().build();
        drop(sandbox.session().unwrap());
        let idle = sandbox.session_until(Instant::now() + short()).unwrap();
        assert_eq!(next(&idle).unwrap(), 1);
        assert_eq!(next(&sandbox.session().unwrap()).unwrap(), 1);

        let session = sandbox.session_until(Instant::now() + short()).unwrap();
        thread::scope(|scope| {
            let stalled = Stalled::new(scope, &session);
            assert_eq!(next(&sandbox.session().unwrap()).unwrap(), 1);
            assert_eq!(kind_of(stalled.finish()), FaultKind::Timeout);
        });
        assert_eq!(sandbox.stats().busy, 0);
    }
);
