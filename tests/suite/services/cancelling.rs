//! Ending calls from another thread.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::*;

both_backends!(
    #[test]
    fn running_blocked_and_queued_calls_end_and_an_idle_guest_keeps_its_state() {
        builders!(1);
        for settings in [builder(), builder().timeout(FOR_EVER)] {
            let sandbox = settings.instances(2).build();
            thread::scope(|scope| {
                let sleep = || sandbox.call(|()| thread::sleep(FOR_EVER), ());
                let mut calls = vec![scope.spawn(|| spin(&sandbox)), scope.spawn(sleep)];
                wait_until("both run", || sandbox.stats().calls == 2);
                calls.push(scope.spawn(|| spin(&sandbox)));
                calls.push(scope.spawn(|| sandbox.session().map(drop)));
                wait_until("two wait", || sandbox.stats().queued == 2);
                sandbox.cancel();
                for call in calls {
                    assert_eq!(kind_of(call.join().unwrap()), FaultKind::Cancelled);
                }
            });
            assert_eq!(next(&sandbox).unwrap(), 1);
            sandbox.cancel();
            assert_eq!(next(&sandbox).unwrap(), 2);
            assert_eq!(sandbox.stats().faults_of(FaultKind::Cancelled), 4);
        }
    }

    #[test]
    fn it_frees_an_instance_from_a_blocked_callback_and_works_from_inside_one() {
        builders!(1);
        let sandbox = builder().build();
        thread::scope(|scope| {
            let stalled = Stalled::new(scope, &sandbox);
            sandbox.cancel();
            assert_eq!(next(&sandbox).unwrap(), 1);
            assert_eq!(kind_of(stalled.finish()), FaultKind::Cancelled);
        });
        let cancelled = call_back(&sandbox, Callback::new(&mut |()| sandbox.cancel()));
        assert_eq!(kind_of(cancelled), FaultKind::Cancelled);
        assert_works(&sandbox);
    }

    #[test]
    fn a_session_cancels_only_itself_and_the_sandbox_cancels_all() {
        builders!(1);
        let sandbox = builder().instances(2).build();
        let [a, b] = [(); 2].map(|()| sandbox.session().unwrap());
        thread::scope(|scope| {
            let [in_a, in_b] = [&a, &b].map(|session| scope.spawn(|| spin(session)));
            wait_until("both run", || sandbox.stats().calls == 2);
            a.cancel();
            assert_eq!(kind_of(in_a.join().unwrap()), FaultKind::Cancelled);
            assert_eq!(next(&a).unwrap(), 1);
            assert!(!in_b.is_finished());
            sandbox.cancel();
            assert_eq!(kind_of(in_b.join().unwrap()), FaultKind::Cancelled);
        });
        assert_eq!(next(&a).unwrap(), 2);
    }

    #[test]
    fn it_reaches_into_a_nested_call_and_a_setup() {
        builders!(2);
        static INNER: Sandbox = Sandbox::named("inner").backend(BACKEND);
        let outer = builder().allow_calls([&INNER]).build();
        thread::scope(|scope| {
            let call = scope.spawn(|| outer.call(|()| spin(&INNER).is_ok(), ()));
            wait_until("the inner call runs", || INNER.stats().calls == 1);
            outer.cancel();
            assert_eq!(kind_of(call.join().unwrap()), FaultKind::Cancelled);

            let setup = scope.spawn(|| outer.setup(|()| _ = spin(&INNER), ()));
            wait_until("the setup runs", || INNER.stats().calls == 2);
            outer.cancel();
            assert_eq!(kind_of(setup.join().unwrap()), FaultKind::Cancelled);
        });
        [&*outer, &INNER].into_iter().for_each(assert_works);
        INNER.shutdown();
    }

    #[test]
    fn at_any_moment_it_gives_the_right_value_or_cancelled_and_spares_later_calls() {
        builders!(1);
        let (sandbox, is_over) = (builder().instances(2).build(), AtomicBool::new(false));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..scaled(60) {
            is_over.store(false, SeqCst);
            thread::scope(|scope| {
                let call_on = |is_plain: bool| {
                    while !is_over.load(SeqCst) {
                        let result = match is_plain {
                            true => sandbox.call(|n: u32| assert_eq!(n, 7), 7),
                            false => {
                                call_back(&sandbox, Callback::new(&mut |()| thread::yield_now()))
                            }
                        };
                        assert!(
                            result
                                .as_ref()
                                .err()
                                .is_none_or(|it| it.kind() == FaultKind::Cancelled),
                            "{result:?}"
                        );
                    }
                };
                _ = [true, true, false].map(|is_plain| scope.spawn(move || call_on(is_plain)));
                thread::sleep(Duration::from_micros(random.u64(..3000)));
                is_over.store(true, SeqCst);
                sandbox.cancel();
            });
            assert_works(&sandbox);
        }
        assert_eq!((sandbox.stats().busy, sandbox.stats().queued), (0, 0));
    }
);
