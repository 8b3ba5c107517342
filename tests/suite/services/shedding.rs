//! The bound on the queue, and what an operator sees of it.

use std::thread;

use super::*;

both_backends!(
    #[test]
    fn the_caller_after_a_full_queue_is_turned_away_and_the_others_are_served() {
        builders!(1);
        for limit in [0, 3] {
            let sandbox = builder().max_queue(limit).build();
            thread::scope(|scope| {
                let stalled = Stalled::new(scope, &sandbox);
                let waiting = Vec::from_iter((0..limit).map(|_| scope.spawn(|| next(&sandbox))));
                wait_until("the queue is full", || sandbox.stats().queued == limit);
                assert_eq!(kind_of(next(&sandbox)), FaultKind::Busy);
                assert_mentions(
                    sandbox.session().unwrap_err(),
                    &format!("queue of {limit} is full"),
                );
                let stats = sandbox.stats();
                assert_eq!((stats.busy, stats.idle, stats.queued), (1, 0, limit));
                stalled.finish().unwrap();
                waiting.into_iter().for_each(|call| _ = call.join().unwrap().unwrap());
            });
            // No refusal has cost the guest its state.
            assert_eq!(next(&sandbox).unwrap() as usize, limit + 1);
            let stats = sandbox.stats();
            assert_eq!((stats.busy, stats.idle, stats.queued, stats.faults), (0, 1, 0, 2));
            let counted = Vec::from_iter(stats.faults_by_kind().filter(|(_, count)| *count != 0));
            assert_eq!(counted, [(FaultKind::Busy, 2)]);
        }
    }

    #[test]
    fn the_hosts_own_work_neither_is_turned_away_nor_turns_callers_away() {
        builders!(1);
        struct Slow;
        impl Drop for Slow {
            fn drop(&mut self) {
                thread::sleep(Duration::from_millis(200));
            }
        }
        #[sandboxed(in = sandbox)]
        fn slow(sandbox: &Sandbox) -> Handle<Slow> {
            Handle::new(Slow)
        }
        let sandbox = builder().max_queue(0).build();
        drop(slow(&sandbox));
        thread::sleep(Duration::from_millis(60));
        assert_works(&sandbox);
        thread::scope(|scope| {
            let stalled = Stalled::new(scope, &sandbox);
            let setup = scope.spawn(|| sandbox.setup(|()| (), ()));
            wait_until("the setup waits", || sandbox.stats().queued == 1);
            stalled.finish().unwrap();
            setup.join().unwrap().unwrap();
        });
    }

    #[test]
    fn the_peak_is_the_most_that_one_guest_has_used() {
        builders!(1);
        assert_eq!(builder().build().stats().peak_memory, None);
        let sandbox = builder().memory_limit(1 << 30).build();
        let hoard = |bytes: usize| std::mem::forget(std::hint::black_box(vec![1u8; bytes]));
        for bytes in [32 << 20, 16 << 20] {
            sandbox.session().unwrap().call(hoard, bytes).unwrap();
        }
        let peak = sandbox.stats().peak_memory.unwrap();
        assert!((26 << 20..44 << 20).contains(&peak), "{peak}");
    }
);
