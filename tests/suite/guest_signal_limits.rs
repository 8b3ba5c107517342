//! The signals that end a guest, its handlers for faults, and what no signal of its own can do.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{process, thread};

use libc::*;
use sandgate_core::os::syscall::MARK;
use sandgate_fixtures::bugs;

use crate::guest_signals::*;
use crate::harness::*;
use crate::probes::*;

const PATIENT: Duration = Duration::from_secs(60);

fn poke(address: usize) {
    // SAFETY: the tests pass pages of their own, and expect the fault.
    unsafe { (address as *mut u8).write_volatile(7) }
}

extern "C" fn unprotect(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel has filled the record in.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    [signal, code, (address % PAGE) as i32].into_iter().for_each(note);
    note(mask(SIG_BLOCK, 0) as i64);
    tally(signal, info, context);
    system_call(SYS_mprotect, &[address & !(PAGE - 1), PAGE, 3]).unwrap();
}

/// As a garbage collector finds the pages that were written.
fn track_writes() {
    let pages = map(3 * PAGE, PROT_READ).unwrap();
    handle(SIGSEGV, unprotect, SA_RESTART);
    poke(pages + 5);
    poke(pages + 6);
    thread::spawn(move || poke(pages + PAGE + 7)).join().unwrap();
    poke(pages + 2 * PAGE + 8);
    note(mask(SIG_BLOCK, 0) as i64);
}

/// Leaves a handler for good, as `siglongjmp` does, also after a stack has run out.
fn jump_out_of_faults() {
    const SIZE: usize = 256 << 10;
    extern "C" fn leave(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
        note(signal);
        // SAFETY: the fault is in one of the bugs below.
        unsafe { jump_back() };
    }
    extern "C" fn write_wild() {
        poke(8);
    }
    extern "C" fn overflow() {
        // SAFETY: the stack has a guard page.
        unsafe { bugs::overflow_stack() }
    }
    let [stack, for_signals] = [(); 2].map(|()| map(SIZE, PROT_READ | PROT_WRITE).unwrap());
    system_call(SYS_mprotect, &[stack, SIZE / 2, 0]).unwrap();
    set_stack(for_signals, SIZE, 0).unwrap();
    handle(SIGSEGV, leave, SA_ONSTACK);
    for bug in [write_wild, write_wild, overflow, overflow] {
        // SAFETY: nothing else uses the stack, and the abandoned frames own nothing.
        unsafe { run_until_jump(stack..stack + SIZE, bug) };
        note(mask(SIG_BLOCK, 0) as i64);
    }
}

fn send_the_signals_for_faults() {
    for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP] {
        handle(signal, describe, 0);
        mask(SIG_BLOCK, bit(signal));
        signal_self(signal);
        note(-1);
        mask(SIG_UNBLOCK, bit(signal));
        signal_self(signal);
    }
}

fn noted(case: fn()) -> Vec<i64> {
    case();
    notes()
}

both_backends!(
    #[test]
    fn a_fatal_signal_is_a_fault_that_names_it() {
        sandboxes!(SB.timeout(PATIENT));
        for signal in [SIGTERM, SIGUSR1, SIGKILL, SIGSEGV, SIGSYS, SIGRTMAX()] {
            assert_eq!(SB.call(signal_self, signal).unwrap_err().signal(), Some(signal));
        }
        let ring = |()| {
            tick(1000);
            bugs::spin()
        };
        let fault = SB.call(ring, ()).unwrap_err();
        assert_eq!((fault.kind(), fault.signal()), (FaultKind::Signal, Some(SIGALRM)));
        assert_mentions(fault, "SIGALRM");

        let block = |()| {
            mask(SIG_BLOCK, bit(SIGTERM));
            signal_self(SIGTERM);
        };
        SB.call(block, ()).unwrap();
        let fault = SB.call(|()| mask(SIG_SETMASK, 0), ()).unwrap_err();
        assert_eq!(fault.signal(), Some(SIGTERM));

        let abort_past_a_handler = |()| -> () {
            handle(SIGABRT, tally, 0);
            process::abort()
        };
        assert_eq!(kind_of(SB.call(abort_past_a_handler, ())), FaultKind::Abort);
    }

    #[test]
    fn a_guest_that_stops_itself_goes_on() {
        sandboxes!(SB.timeout(PATIENT));
        for signal in [SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU] {
            SB.call(signal_self, signal).unwrap();
        }
        let after_one_shot = |signal| {
            handle(signal, tally, SA_RESETHAND);
            (0..2).for_each(|_| signal_self(signal));
            TALLY.load(SeqCst)
        };
        assert_eq!(SB.call(after_one_shot, SIGTSTP).unwrap(), 1);
    }

    #[test]
    fn handlers_and_masks_last_from_call_to_call_and_go_with_the_guest() {
        sandboxes!(SB.timeout(PATIENT));
        let prepare = |()| {
            handle(SIGUSR1, tally, 0);
            mask(SIG_BLOCK, bit(SIGUSR1));
            signal_self(SIGUSR1);
        };
        let finish = |()| (mask(SIG_SETMASK, 0), TALLY.load(SeqCst));
        SB.call(prepare, ()).unwrap();
        assert_eq!(SB.call(finish, ()).unwrap(), (bit(SIGUSR1), 1));
        SB.call(prepare, ()).unwrap();
        crash(&SB);
        assert_eq!(SB.call(finish, ()).unwrap(), (0, 0));
        assert_eq!(SB.call(signal_self, SIGUSR1).unwrap_err().signal(), Some(SIGUSR1));
    }

    #[test]
    fn handlers_for_faults_run_as_on_linux_if_they_are_allowed() {
        alone!();
        let expected =
            [track_writes, jump_out_of_faults, send_the_signals_for_faults].map(natively);
        sandboxes!(SB.allow_fault_handlers().timeout(PATIENT));
        assert_eq!(SB.call(|()| noted(track_writes), ()).unwrap(), expected[0]);
        assert_eq!(SB.call(|()| noted(jump_out_of_faults), ()).unwrap(), expected[1]);
        assert_eq!(SB.call(|()| noted(send_the_signals_for_faults), ()).unwrap(), expected[2]);
        assert!(SB.refusals().iter().all(|refusal| refusal.call() != "rt_sigaction"));
    }

    #[test]
    fn otherwise_the_fault_ends_the_call_and_names_the_setting() {
        sandboxes!(SB.timeout(PATIENT));
        assert_works(&SB);
        assert_eq!(SB.refusals(), []);
        let fault = SB.call(|()| track_writes(), ()).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Memory);
        assert_mentions(fault, "allow_fault_handlers");
    }

    #[test]
    fn a_fault_that_the_guest_does_not_handle_is_reported_as_ever() {
        extern "C" fn fault_again(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
            poke(16);
        }
        const CASES: [(fn(), usize); 5] = [
            (|| (), 8),
            (|| _ = set_action(SIGSEGV, SIG_IGN, 0, 0), 8),
            (|| handle(SIGSEGV, tally, SA_RESETHAND), 8),
            (|| handle(SIGSEGV, fault_again, 0), 16),
            (|| _ = (handle(SIGSEGV, tally, 0), mask(SIG_SETMASK, ALL)), 8),
        ];
        sandboxes!(SB.allow_fault_handlers().timeout(PATIENT));
        for (index, (_, address)) in CASES.iter().enumerate() {
            let fault = SB.call(|index: usize| (CASES[index].0(), poke(8)), index).unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Memory, "{index}: {fault}");
            assert_mentions(fault, &format!("invalid write at {address:#x}"));
        }
        let overflow = |flags| {
            handle(SIGSEGV, tally, flags);
            // SAFETY: it ends only the guest.
            unsafe { bugs::overflow_stack() }
        };
        for flags in [0, SA_ONSTACK] {
            assert_eq!(kind_of(SB.call(overflow, flags)), FaultKind::StackOverflow);
        }
    }

    #[test]
    fn no_handler_or_mask_holds_off_a_timeout() {
        extern "C" fn spin(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
            bugs::spin();
        }
        extern "C" fn nothing(_: c_int, _: *mut siginfo_t, _: *mut c_void) {}
        fn catch_all(handler: Handler) {
            let signals = (1..32).chain(SIGRTMIN()..=64);
            for signal in signals.filter(|signal| ![SIGKILL, SIGSTOP].contains(signal)) {
                set_action(signal, handler as usize, SA_SIGINFO | SA_RESTART, ALL);
            }
        }
        const CASES: [fn(); 6] = [
            || (catch_all(nothing), bugs::spin()).0,
            || (catch_all(spin), signal_self(SIGUSR1)).0,
            || (catch_all(nothing), poke(8)).0,
            || (catch_all(nothing), tick(1), bugs::spin()).0,
            || _ = system_call(SYS_rt_sigsuspend, &[at(&ALL), 8]),
            || loop {
                mask(SIG_SETMASK, ALL);
                _ = system_call(SYS_rt_sigtimedwait, &[at(&ALL), 0, 0, 8]);
            },
        ];
        sandboxes!(SB.allow_fault_handlers().timeout(Duration::from_millis(300)));
        for index in 0..CASES.len() {
            let result = SB.call(|index: usize| CASES[index](), index);
            assert_eq!(kind_of(result), FaultKind::Timeout, "{index}");
        }
    }

    #[test]
    fn no_signal_or_timer_of_a_guests_reaches_the_host() {
        static RECEIVED: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn receive(_: c_int, _: *mut siginfo_t, _: *mut c_void) {
            RECEIVED.fetch_add(1, SeqCst);
        }
        alone!();
        sandboxes!(SB.timeout(PATIENT));
        [SIGUSR1, SIGALRM].into_iter().for_each(|signal| handle(signal, receive, SA_RESTART));
        let (host, thread) = (own_id(), system_call(SYS_gettid, &[]).unwrap());
        // The process is the guest itself if none is given.
        let attempt = |(number, process, thread, mark): (i64, Option<usize>, usize, usize)| {
            let (process, signal) = (process.unwrap_or_else(own_id), SIGUSR1 as usize);
            let mut info = [0i32; 32];
            (info[0], info[2]) = (SIGUSR1, SI_QUEUE);
            let [a, b, c, d] = match number {
                libc::SYS_tkill => [thread, signal, 0, 0],
                libc::SYS_kill | libc::SYS_rt_sigqueueinfo => [process, signal, at(&info), 0],
                _ => [process, thread, signal, at(&info)],
            };
            system_call(number, &[a, b, c, d, 0, mark])
        };
        for mark in [0, MARK as usize] {
            let calls =
                [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
            for number in calls {
                for host in [host, host | (MARK as usize) << 32] {
                    let result = SB.call(attempt, (number, Some(host), thread, mark));
                    assert_eq!(kind_of(result), FaultKind::Denied, "{number}");
                }
            }
            for number in [SYS_tgkill, SYS_rt_tgsigqueueinfo] {
                let result = SB.call(attempt, (number, None, thread, mark));
                assert!(!matches!(result, Ok(Ok(_))), "{number}");
            }
            let make_timer = |(clock, thread, mark): (i32, usize, usize)| {
                let kind = if thread == 0 { SIGEV_NONE } else { SIGEV_THREAD_ID };
                let event = [0, (kind as usize) << 32 | SIGUSR1 as usize, thread, 0, 0, 0, 0, 0];
                system_call(
                    SYS_timer_create,
                    &[clock as usize, at(&event), out(&mut 0), 0, 0, mark],
                )
            };
            let hosts_time = !(host as i32) << 3 | 2;
            for (clock, thread) in [(CLOCK_MONOTONIC, thread), (hosts_time, 0)] {
                assert_eq!(SB.call(make_timer, (clock, thread, mark)).unwrap(), Err(EINVAL));
            }
        }

        let start_ticking = |()| {
            handle(SIGALRM, tally, SA_RESTART);
            mask(SIG_BLOCK, bit(SIGUSR1));
            tick(5000);
        };
        SB.call(start_ticking, ()).unwrap();
        wait_until("the guest's timer fires", || SB.call(|()| TALLY.load(SeqCst), ()).unwrap() > 2);
        let mut timer = [1i64; 4];
        system_call(SYS_getitimer, &[ITIMER_REAL as usize, out(&mut timer)]).unwrap();
        assert_eq!((timer, mask(SIG_BLOCK, 0) & bit(SIGUSR1)), ([0; 4], 0));
        assert_eq!(RECEIVED.load(SeqCst), 0);
    }

    #[test]
    fn a_guest_cannot_use_up_the_hosts_queue_of_signals() {
        alone!();
        // The kernel counts for the whole user. Under a low limit, the flood leaves other tests room.
        let limit = [2048u64; 2];
        system_call(SYS_prlimit64, &[0, RLIMIT_SIGPENDING as usize, at(&limit), 0]).unwrap();
        sandboxes!(SB.timeout(PATIENT));
        let flood = |()| {
            mask(SIG_SETMASK, ALL);
            let thread = system_call(SYS_gettid, &[]).unwrap();
            let args = [own_id(), thread, SIGRTMIN() as usize];
            (0..20_000).find_map(|_| system_call(SYS_tgkill, &args).err())
        };
        assert_eq!(SB.call(flood, ()).unwrap(), Some(EAGAIN));
        handle(SIGRTMIN(), tally, 0);
        signal_self(SIGRTMIN());
        assert_eq!(TALLY.load(SeqCst), 1);
    }
);

#[test]
fn a_worker_gets_half_of_the_hosts_queue_of_signals_and_at_most_4096() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.timeout(PATIENT));
    let most_queued = |()| {
        let mut limits = [0u64; 2];
        system_call(SYS_prlimit64, &[0, RLIMIT_SIGPENDING as usize, 0, out(&mut limits)]).unwrap();
        limits
    };
    let [in_host, _] = most_queued(());
    assert_eq!(SB.call(most_queued, ()).unwrap(), [(in_host / 2).min(4096); 2]);
}

/// The marked calls let hijacked code have any mask and any handler, and stop itself.
#[test]
fn a_worker_that_gets_round_its_supervisor_still_times_out() {
    const BACKEND: Backend = Backend::Process;
    sandboxes!(SB.timeout(Duration::from_millis(300)));
    let hide = |stops: bool| {
        let marked = |number, [a, b, c, d]: [usize; 4]| {
            system_call(number, &[a, b, c, d, 0, MARK as usize]).unwrap()
        };
        marked(SYS_rt_sigprocmask, [SIG_SETMASK as usize, at(&ALL), 0, 8]);
        if stops {
            let (event, mut timer) = ([0, SIGSTOP as usize, 0, 0, 0, 0, 0, 0], 0u32);
            marked(SYS_timer_create, [CLOCK_MONOTONIC as usize, at(&event), out(&mut timer), 0]);
            marked(SYS_timer_settime, [timer as usize, 0, at(&[0i64, 0, 0, 1]), 0]);
        }
        bugs::spin();
    };
    for stops in [false, true] {
        assert_eq!(kind_of(SB.call(hide, stops)), FaultKind::Timeout);
    }
}
