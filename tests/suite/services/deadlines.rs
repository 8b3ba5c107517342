//! The bound on a whole call.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Instant;

use super::*;

both_backends!(
    #[test]
    fn it_ends_a_body_and_is_never_early() {
        builders!(1);
        let sandbox = builder().deadline(short()).timeout(FOR_EVER).build();
        warm(&sandbox);
        let start = Instant::now();
        let fault = spin(&sandbox).unwrap_err();
        assert!(start.elapsed() >= short());
        assert_eq!(fault.kind(), FaultKind::Timeout);
        assert_mentions(fault, "not done within the deadline");
        warm(&sandbox);
        assert_works(&sandbox);
    }

    #[test]
    fn it_ends_the_wait_for_an_instance() {
        builders!(1);
        let sandbox = builder().deadline(short()).build();
        warm(&sandbox);
        let mut session = None;
        wait_until("a session has begun", || {
            session = sandbox.session().ok();
            session.is_some()
        });
        assert_mentions(next(&sandbox).unwrap_err(), "no instance was free before the deadline");
        assert_eq!(kind_of(sandbox.session()), FaultKind::Timeout);
        assert_eq!(sandbox.stats().queued, 0);
    }

    #[test]
    fn it_counts_the_time_in_many_short_callbacks() {
        builders!(1);
        #[sandboxed(in = sandbox)]
        fn drip(sandbox: &Sandbox, work: Callback<'_, (), ()>) -> Result<(), Fault> {
            loop {
                work.call(());
            }
        }
        let sandbox = builder().deadline(short()).build();
        warm(&sandbox);
        let mut nap = |()| thread::sleep(Duration::from_millis(5));
        assert_eq!(kind_of(drip(&sandbox, Callback::new(&mut nap))), FaultKind::Timeout);
    }

    #[test]
    fn it_frees_the_instance_while_callbacks_are_still_blocked() {
        builders!(1);
        let sandbox = builder().deadline(short()).build();
        for _ in 0..2 {
            warm(&sandbox);
            let old = keep(&sandbox, 1).unwrap();
            thread::scope(|scope| {
                let stalled = [(); 2].map(|()| {
                    let stalled = Stalled::new(scope, &sandbox);
                    wait_until("the instance is free", || sandbox.stats().busy == 0);
                    warm(&sandbox);
                    stalled
                });
                let new = keep(&sandbox, 2).unwrap();
                assert_eq!(kind_of(read(&old)), FaultKind::StaleHandle);
                assert_eq!(stalled.map(Stalled::finish).map(kind_of), [FaultKind::Timeout; 2]);
                // Their return has disturbed nothing, and has added no instance.
                assert_eq!(read(&new).unwrap(), 2);
                let _stalled = Stalled::new(scope, &sandbox);
                assert_eq!((sandbox.stats().busy, sandbox.stats().idle), (1, 0));
            });
            sandbox.reset();
        }
    }

    #[test]
    fn it_frees_the_instance_from_a_stream_or_a_socket_that_has_stalled() {
        builders!(1);
        #[sandboxed(in = sandbox)]
        fn from_stream(sandbox: &Sandbox, input: &mut (dyn Read + Send)) -> Result<bool, Fault> {
            Ok(thread::scope(|scope| scope.spawn(|| input.read(&mut [0]).is_ok()).join().unwrap()))
        }
        #[sandboxed(in = sandbox)]
        fn from_socket(sandbox: &Sandbox, mut input: &File) -> Result<bool, Fault> {
            Ok(input.read(&mut [0]).is_ok())
        }
        let sandbox = builder().deadline(short()).build();
        let (silent_client, server) = UnixStream::pair().unwrap();
        let mut server = File::from(OwnedFd::from(server));
        warm(&sandbox);
        assert_eq!(kind_of(from_socket(&sandbox, &server)), FaultKind::Timeout);
        warm(&sandbox);
        thread::scope(|scope| {
            let stalled = scope.spawn(|| from_stream(&sandbox, &mut server));
            wait_until("the call has begun", || sandbox.stats().calls == 2);
            warm(&sandbox);
            assert_works(&sandbox);
            assert!(!stalled.is_finished());
            drop(silent_client);
            assert_eq!(kind_of(stalled.join().unwrap()), FaultKind::Timeout);
        });
    }

    #[test]
    fn it_frees_the_instances_of_both_sandboxes_of_a_nested_call() {
        builders!(2);
        static INNER: Sandbox = Sandbox::named("inner").backend(BACKEND);
        #[sandboxed(in = sandbox)]
        fn relay(sandbox: &Sandbox, work: Callback<'_, (), ()>) -> Result<(), Fault> {
            call_back(&INNER, work)
        }
        let outer = builder().deadline(short()).allow_calls([&INNER]).build();
        [&*outer, &INNER].into_iter().for_each(warm);
        let mut has_waited = false;
        let mut stall = |()| {
            wait_until("both are free", || outer.stats().busy + INNER.stats().busy == 0);
            has_waited = next(&INNER).is_ok();
        };
        assert_eq!(kind_of(relay(&outer, Callback::new(&mut stall))), FaultKind::Timeout);
        assert!(has_waited);
        assert_eq!(next(&INNER).unwrap(), 2);
        INNER.shutdown();
    }

    #[test]
    fn it_ends_a_setup_and_the_wait_for_a_snapshot_which_then_serves_the_next_caller() {
        builders!(1);
        let scratch = Scratch::new();
        let (gate, wait_at) = (scratch.join("closed"), |gate: std::path::PathBuf| {
            while gate.exists() {
                thread::sleep(Duration::from_millis(2));
            }
        });
        for is_snapshot in [false, true] {
            let sandbox = builder().deadline(short()).allow_read([scratch.join("")]).build();
            match is_snapshot {
                true => sandbox.snapshot(wait_at, gate.clone()).unwrap(),
                false => sandbox.setup(wait_at, gate.clone()).unwrap(),
            }
            sandbox.shutdown();
            std::fs::write(&gate, "").unwrap();
            let fault = next(&sandbox).unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Timeout);
            assert_mentions(fault, "before the call");
            std::fs::remove_file(&gate).unwrap();
            wait_until("a call works", || next(&sandbox).is_ok());
        }
    }
);
