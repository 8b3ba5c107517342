//! Threads that a guest starts.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{process, thread};

use rayon::prelude::*;
use sandgate::Shared;
use sandgate_core::policy::process::MOST_THREADS;
use sandgate_fixtures::{bugs, ordinary};

use crate::harness::*;

/// Starts one thread for each way of being busy or blocked for ever.
fn start_stuck_threads((): ()) {
    let ways: [fn(); 5] = [
        || bugs::spin(),
        || thread::sleep(Duration::MAX),
        || loop {
            thread::park();
        },
        || loop {
            thread::yield_now();
        },
        || loop {
            thread::spawn(|| ()).join().unwrap();
        },
    ];
    for way in ways {
        thread::spawn(way);
    }
}

both_backends!(
    #[test]
    fn threads_share_statics_and_have_their_own_thread_locals() {
        sandboxes!(SB);
        let work = |rounds: u32| {
            static TOTAL: Mutex<u32> = Mutex::new(0);
            let add = move || {
                (0..rounds).for_each(|_| *TOTAL.lock().unwrap() += 1);
                (sandgate::in_guest(), ordinary::count_on_thread())
            };
            let seen = [(); 8].map(|()| thread::spawn(add)).map(|thread| thread.join().unwrap());
            (seen, *TOTAL.lock().unwrap())
        };
        assert_eq!(SB.call(work, 1000).unwrap(), ([(true, 1); 8], 8000));
        assert_eq!(SB.call(work, 1000).unwrap(), ([(true, 1); 8], 16000));
    }

    #[test]
    fn rayon_works_after_the_host_has_used_it_and_after_a_fault() {
        sandboxes!(SB);
        let sum = |end: u64| {
            let sum = (0..end).into_par_iter().map(|number| number * 2).sum::<u64>();
            (sum, rayon::current_num_threads())
        };
        let (on_host, _) = sum(100_000);
        for _ in 0..3 {
            let (in_guest, threads) = SB.call(sum, 100_000).unwrap();
            assert_eq!(in_guest, on_host);
            assert!(threads >= rayon::current_num_threads());
            crash(&SB);
        }
    }

    #[test]
    fn a_thread_lives_on_between_calls() {
        sandboxes!(SB);
        let ticks = |()| {
            static TICKS: AtomicU64 = AtomicU64::new(0);
            if ordinary::count() == 1 {
                thread::spawn(|| {
                    loop {
                        TICKS.fetch_add(1, SeqCst);
                        thread::sleep(Duration::from_millis(1));
                    }
                });
            }
            TICKS.load(SeqCst)
        };
        wait_until("the thread has ticked", || SB.call(ticks, ()).unwrap() > 20);
    }

    #[test]
    fn a_fault_on_any_thread_ends_the_call() {
        sandboxes!(SB);
        // SAFETY: each ends only the guest.
        const BUGS: [(fn(), FaultKind); 6] = unsafe {
            [
                (|| bugs::write_wild(), FaultKind::Memory),
                (|| bugs::overflow_stack(), FaultKind::StackOverflow),
                (|| bugs::abort(), FaultKind::Abort),
                (|| bugs::double_free(), CORRUPTION),
                (|| bugs::exit(3), FaultKind::Exit),
                (|| panic!("on a thread"), FaultKind::Panic),
            ]
        };
        let run = |(bug, main_spins): (usize, bool)| {
            let thread = thread::spawn(BUGS[bug].0);
            if main_spins { bugs::spin() } else { _ = thread.join() }
        };
        for (bug, (_, kind)) in BUGS.iter().enumerate() {
            for main_spins in [false, true] {
                let fault = SB.call(run, (bug, main_spins)).unwrap_err();
                assert_eq!(fault.kind(), *kind, "bug {bug}: {fault}");
                assert_eq!(count(&SB), 1);
            }
        }
    }

    #[test]
    fn threads_that_fault_together_give_one_fault() {
        sandboxes!(SB);
        let all_crash = |()| {
            static GO: AtomicBool = AtomicBool::new(false);
            let crash_on_cue = || {
                while !GO.load(SeqCst) {
                    thread::yield_now();
                }
                // SAFETY: it ends only the guest.
                unsafe { bugs::write_wild() }
            };
            (0..4).for_each(|_| drop(thread::spawn(crash_on_cue)));
            GO.store(true, SeqCst);
            crash_on_cue();
        };
        for _ in 0..scaled(50) {
            assert_eq!(kind_of(SB.call(all_crash, ())), FaultKind::Memory);
            assert_works(&SB);
        }
    }

    #[test]
    fn a_thread_cannot_write_the_hosts_memory() {
        sandboxes!(SB);
        let secret = Box::new(AtomicBool::new(false));
        let write = |address| {
            // SAFETY: the address is not the guest's, so the write faults.
            _ = thread::spawn(move || unsafe { bugs::write_at(address, 1) }).join();
        };
        assert_eq!(kind_of(SB.call(write, secret.as_ptr() as usize)), FaultKind::Memory);
        assert!(!secret.load(SeqCst));
    }

    #[test]
    fn a_fault_between_calls_is_reported_by_the_next_call() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn crash_on_cue(cue: &mut Shared) {
            let cue = cue.as_mut_ptr() as usize;
            // SAFETY: the buffer stays mapped while the host keeps it, and the crash ends only the guest.
            thread::spawn(move || unsafe {
                while bugs::read_at(cue) == 0 {
                    thread::yield_now();
                }
                bugs::write_wild();
            });
        }
        let mut cue = Shared::new(&SB, 1).unwrap();
        crash_on_cue(&mut cue);
        cue.write_at(0, &[1]);
        thread::sleep(Duration::from_millis(100));
        let mut fault = None;
        wait_until("a call reports the fault", || {
            fault = SB.call(|()| (), ()).err();
            fault.is_some()
        });
        assert_eq!(fault.unwrap().address(), Some(bugs::WILD_ADDRESS));
        assert_eq!((count(&SB), SB.stats().faults), (1, 1));
    }

    #[test]
    fn discarding_stops_every_thread() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(2)));
        let discards: [fn(); 4] = [
            || SB.reset(),
            || SB.shutdown(),
            || crash(&SB),
            || assert_eq!(kind_of(SB.call(|()| bugs::spin(), ())), FaultKind::Timeout),
        ];
        let threads = || {
            assert_works(&SB);
            let family = descendants(process::id()).into_iter().chain([process::id()]);
            let tasks = family.flat_map(|id| std::fs::read_dir(format!("/proc/{id}/task")));
            tasks.flatten().count()
        };
        let at_rest = threads();
        for discard in discards {
            SB.call(start_stuck_threads, ()).unwrap();
            assert!(threads() >= at_rest + 5);
            discard();
            wait_until("the guest's threads have ended", || threads() == at_rest);
        }
    }

    /// Under musl they unmap their own stacks, and then exit unseen.
    #[test]
    fn detached_threads_end_and_leave_room_for_the_names_of_others() {
        sandboxes!(SB.timeout(Duration::from_secs(200)));
        let count_named = |count: usize| {
            let is_named = |_: &usize| {
                let ((go, detached), (answer, named)) = (mpsc::channel(), mpsc::channel());
                drop(thread::spawn(move || {
                    detached.recv().unwrap();
                    // SAFETY: the kernel only reads the name.
                    answer.send(unsafe { libc::prctl(libc::PR_SET_NAME, c"detached".as_ptr()) })
                }));
                go.send(()).unwrap();
                named.recv() == Ok(0)
            };
            (0..count).filter(is_named).count()
        };
        let count = scaled(MOST_THREADS + 50);
        assert_eq!(SB.call(count_named, count).unwrap(), count);
    }

    #[test]
    fn threads_come_and_go_without_a_leak() {
        // What glibc keeps for later threads must not count as growth.
        alone!("GLIBC_TUNABLES" = "glibc.malloc.arena_max=1:glibc.pthread.stack_cache_size=0");
        sandboxes!(SB);
        let churn = |threads: usize| {
            let (sender, numbers) = mpsc::channel();
            for number in 0..threads {
                let sender = sender.clone();
                thread::spawn(move || sender.send(number).unwrap()).join().unwrap();
            }
            numbers.try_iter().count()
        };
        SB.call(churn, 50).unwrap();
        let before = Usage::now();
        assert_eq!(SB.call(churn, scaled(3000)).unwrap(), scaled(3000));
        // The host frees a thread that has ended when it starts the next.
        wait_until("the threads have ended", || Usage::now().threads <= before.threads);
        SB.call(churn, 1).unwrap();
        before.assert_no_growth();
    }
);
