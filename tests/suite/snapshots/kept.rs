//! What a snapshot keeps, and when it is in force.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::{map, system_call};

static VALUE: AtomicU32 = AtomicU32::new(0);

fn add(amount: u32) -> u32 {
    VALUE.fetch_add(amount, SeqCst) + amount
}

both_backends!(
    #[test]
    fn every_later_guest_starts_from_what_the_function_left() {
        sandboxes!(SB);
        assert_eq!(SB.call(add, 5).unwrap(), 5);
        assert_eq!(SB.snapshot(add, 100).unwrap(), 100);
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        assert_eq!(SB.call(add, 1).unwrap(), 102);
        crash(&SB);
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        SB.reset();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        SB.shutdown();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
    }

    #[test]
    fn setups_run_after_it_whichever_came_first() {
        sandboxes!(SB.transient());
        SB.setup(|factor| VALUE.store(VALUE.load(SeqCst) * factor, SeqCst), 3u32).unwrap();
        assert_eq!(SB.snapshot(add, 100).unwrap(), 100);
        SB.setup(|amount| _ = add(amount), 7).unwrap();
        assert_eq!([(); 2].map(|()| SB.call(add, 0).unwrap()), [307; 2]);
    }

    #[test]
    fn a_second_one_starts_from_scratch_and_replaces_the_first() {
        sandboxes!(SB);
        SB.snapshot(add, 100).unwrap();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        assert_eq!(SB.snapshot(add, 20).unwrap(), 20);
        assert_eq!(SB.call(add, 1).unwrap(), 21);
    }

    #[test]
    fn one_that_faults_changes_nothing() {
        sandboxes!(SB);
        SB.snapshot(add, 100).unwrap();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
        let failed = SB.snapshot(|amount| assert_eq!(add(amount), 0), 5);
        assert_eq!(kind_of(failed), FaultKind::Panic);
        assert_eq!(SB.call(add, 1).unwrap(), 102);
        SB.reset();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
    }

    #[test]
    fn the_timeout_covers_calls_and_not_the_function() {
        const TIMEOUT: Duration = Duration::from_millis(500);
        sandboxes!(SB.timeout(TIMEOUT));
        let slowly_add = |amount| {
            thread::sleep(2 * TIMEOUT);
            add(amount)
        };
        assert_eq!(SB.snapshot(slowly_add, 100).unwrap(), 100);
        assert_eq!(kind_of(SB.call(thread::sleep, Duration::MAX)), FaultKind::Timeout);
        SB.shutdown();
        assert_eq!(SB.call(add, 1).unwrap(), 101);
    }

    #[test]
    fn callers_on_many_threads_each_start_from_it() {
        sandboxes!(SB.transient().instances(3));
        SB.snapshot(add, 100).unwrap();
        thread::scope(|scope| {
            for amount in 0..4 {
                scope.spawn(move || {
                    (0..scaled(20))
                        .for_each(|_| assert_eq!(SB.call(add, amount).unwrap(), 100 + amount));
                });
            }
        });
    }

    #[test]
    fn large_messages_cross_before_and_after_it() {
        const LEN: usize = 3 << 20;
        sandboxes!(SB.transient());
        let reverse = |bytes: Vec<u8>| Vec::from_iter(bytes.into_iter().rev());
        let bytes = Vec::from_iter((0..scaled(LEN).max(600_000)).map(|index| (index % 251) as u8));
        let reversed = reverse(bytes.clone());
        assert!(SB.snapshot(reverse, bytes.clone()).unwrap() == reversed);
        (0..2).for_each(|_| assert!(SB.call(reverse, bytes.clone()).unwrap() == reversed));
    }

    #[test]
    fn a_guest_from_it_prints_through_the_copies_that_it_made() {
        needs_backend!();
        if child_case().is_none() {
            let outcome = Child::this_test().run();
            return assert_mentions(&outcome.assert_passed().stdout, "<0><1><1><2><2>");
        }
        fn print(number: i32, text: &str) {
            assert_eq!(
                system_call(libc::SYS_write, &[number as usize, text.as_ptr() as usize, 3]),
                Ok(3)
            );
        }
        sandboxes!(SB.transient());
        let copy_stdout = |()| {
            let copy = system_call(libc::SYS_dup, &[1]).unwrap() as i32;
            print(copy, "<0>");
            copy
        };
        let copy = SB.snapshot(copy_stdout, ()).unwrap();
        for text in ["<1>", "<2>"] {
            let print_twice = |(copy, text): (i32, String)| [copy, 1].map(|it| print(it, &text));
            SB.call(print_twice, (copy, text.into())).unwrap();
        }
    }

    #[test]
    fn memory_that_is_marked_not_for_forks_is_kept() {
        sandboxes!(SB.transient());
        let fill = |value: u8| {
            let page = map(1, libc::PROT_READ | libc::PROT_WRITE).unwrap();
            // SAFETY: the page has just been mapped.
            unsafe { bugs::write_at(page, value) };
            system_call(libc::SYS_madvise, &[page, 1, libc::MADV_DONTFORK as usize]).unwrap();
            page
        };
        // SAFETY: a bad address ends only the guest.
        let peek = |page| unsafe { bugs::read_at(page) };
        assert_eq!(SB.call(peek, SB.snapshot(fill, 7).unwrap()).unwrap(), 7);
    }

    #[test]
    fn a_forked_host_starts_from_it_too() {
        alone!();
        sandboxes!(SB.transient());
        SB.snapshot(add, 100).unwrap();
        // SAFETY: the child makes one call, and ends without returning.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                let answer = SB.call(add, 1).unwrap_or(0);
                SB.shutdown();
                libc::_exit(answer as i32);
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(libc::WEXITSTATUS(status), 101);
        }
        assert_eq!(SB.call(add, 2).unwrap(), 102);
    }
);
