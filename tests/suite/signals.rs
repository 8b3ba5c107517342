//! The host's own signals. Every test has a process to itself.

use std::ffi::c_int;
use std::io::ErrorKind;
use std::net::UdpSocket;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, process, ptr, thread};

use sandgate_fixtures::{bugs, ordinary};

use crate::harness::*;

static HANDLED: AtomicU32 = AtomicU32::new(0);
static MASK_IN_HANDLER: AtomicU64 = AtomicU64::new(0);

/// Uses a static, a thread-local and a system call, as real handlers do.
extern "C" fn count_signal(_: c_int) {
    ordinary::count_on_thread();
    MASK_IN_HANDLER.store(blocked(), SeqCst);
    HANDLED.fetch_add(1, SeqCst);
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> libc::sigset_t {
    // SAFETY: zeros are an empty set, and `sigaddset` checks the number.
    unsafe {
        let mut set = mem::zeroed();
        signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn block(signals: impl IntoIterator<Item = c_int>) {
    // SAFETY: the set is live, and the old one is not asked for.
    let status =
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &set_of(signals), ptr::null_mut()) };
    assert_eq!(status, 0);
}

/// This thread's mask, with bit `n - 1` for signal `n`.
fn blocked() -> u64 {
    let mut mask = 0u64;
    // SAFETY: the kernel writes eight bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, 0, 0usize, &raw mut mask, 8usize) };
    mask
}

/// Installs a handler that blocks every signal, and returns the action that it replaces.
fn handle(signal: c_int, handler: extern "C" fn(c_int), flags: c_int) -> libc::sigaction {
    // SAFETY: zeros are a valid action, and this file's handlers are async-signal-safe.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = mem::zeroed();
        (new.sa_sigaction, new.sa_flags, new.sa_mask) = (handler as usize, flags, set_of(1..=64));
        assert_eq!(libc::sigaction(signal, &new, &mut old), 0);
        old
    }
}

fn raise(signal: c_int) {
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

fn send(thread: ThreadHandle, signal: c_int) {
    // SAFETY: these tests signal only a thread that waits for the sender to end.
    assert_eq!(unsafe { libc::pthread_kill(thread.raw(), signal) }, 0);
}

/// Computes, allocates and sleeps for about 30 ms. Returns whether its state stayed its own.
fn long_call((): ()) -> bool {
    let (start, first) = (Instant::now(), ordinary::count_on_thread());
    let mut rounds = 0;
    while start.elapsed() < Duration::from_millis(25) {
        let squares: Vec<f64> = (0..1000).map(|number| f64::from(number).powi(2)).collect();
        assert_eq!(squares.iter().sum::<f64>(), 332_833_500.0);
        rounds += u32::from(ordinary::count_on_thread() > 0);
    }
    // SAFETY: the call takes no pointer.
    let slept = unsafe { libc::usleep(5000) } == 0;
    slept && ordinary::count_on_thread() == first + rounds + 1
}

/// Runs `work` while another thread does `disturb` over and over.
fn while_repeating(disturb: impl Fn() + Sync, work: impl FnOnce()) {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst) {
                disturb();
                thread::sleep(Duration::from_micros(200));
            }
        });
        let _stop = SetOnDrop(&done);
        work();
    });
}

/// Makes calls of every outcome while this thread is sent `signal`, which must be handled.
fn call_under_fire(sandbox: &'static Sandbox, signal: c_int) {
    let (caller, before) = (ThreadHandle::current(), HANDLED.load(SeqCst));
    let fire = || send(caller, signal);
    while_repeating(fire, || {
        while HANDLED.load(SeqCst) < before + 200 {
            assert!(sandbox.call(long_call, ()).unwrap());
            (0..1000).for_each(|_| assert_works(sandbox));
            crash(sandbox);
        }
    });
}

fn start_profiling_timer() {
    let millisecond = libc::timeval { tv_sec: 0, tv_usec: 1000 };
    let timer = libc::itimerval { it_interval: millisecond, it_value: millisecond };
    // SAFETY: the timer is live, and the old one is not asked for.
    assert_eq!(unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0usize) }, 0);
}

both_backends!(
    #[test]
    fn handlers_from_before_the_start_run_during_calls() {
        alone!();
        sandboxes!(SB);
        handle(libc::SIGUSR1, count_signal, 0);
        call_under_fire(&SB, libc::SIGUSR1);
        assert_ne!(MASK_IN_HANDLER.load(SeqCst) & 1 << (libc::SIGTERM - 1), 0);
    }

    #[test]
    fn handlers_from_after_the_start_run_during_calls() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        for (signal, flags) in [
            (libc::SIGUSR1, 0),
            (libc::SIGALRM, libc::SA_RESTART | libc::SA_ONSTACK),
            (libc::SIGRTMIN(), libc::SA_NODEFER | libc::SA_SIGINFO),
        ] {
            handle(signal, count_signal, flags);
            call_under_fire(&SB, signal);
        }
        // SAFETY: the handler is async-signal-safe.
        unsafe { libc::signal(libc::SIGUSR2, count_signal as *const () as usize) };
        call_under_fire(&SB, libc::SIGUSR2);
    }

    #[test]
    fn a_signal_may_arrive_together_with_a_fault() {
        alone!();
        sandboxes!(SB);
        handle(libc::SIGUSR1, count_signal, 0);
        assert_works(&SB);
        let (caller, mask) = (ThreadHandle::current(), blocked());
        let burst = || (0..200).for_each(|_| send(caller, libc::SIGUSR1));
        while_repeating(burst, || (0..500).for_each(|_| crash(&SB)));
        assert_ne!(HANDLED.load(SeqCst), 0);
        assert_eq!(blocked(), mask);
    }

    #[test]
    fn frequent_signals_draw_out_no_wait() {
        alone!("RUST_BACKTRACE" = "1");
        sandboxes!(SB);
        handle(libc::SIGUSR1, count_signal, 0);
        // The kernel adds the slack to what it says is left of an interrupted sleep. With this
        // much, a sleep that goes on from there never ends.
        // SAFETY: the call takes only integers.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 50_000_000) }, 0);
        let caller = ThreadHandle::current();
        let sleep = |length: Duration| {
            let start = Instant::now();
            // SAFETY: the call takes no pointer.
            unsafe { libc::usleep(length.as_micros() as u32) == 0 && start.elapsed() >= length }
        };
        while_repeating(
            || send(caller, libc::SIGUSR1),
            || {
                for _ in 0..5 {
                    assert!(SB.call(sleep, Duration::from_millis(20)).unwrap());
                    crash(&SB);
                    SB.call(|()| drop(thread::spawn(|| bugs::spin())), ()).unwrap();
                    SB.shutdown();
                }
            },
        );
        assert_ne!(HANDLED.load(SeqCst), 0);
    }

    #[test]
    fn frequent_signals_do_not_keep_a_socket_from_timing_out() {
        const TIMEOUT: Duration = Duration::from_millis(200);
        alone!();
        sandboxes!(SB.allow_network().timeout(Duration::from_secs(20)));
        handle(libc::SIGUSR1, count_signal, 0);
        let caller = ThreadHandle::current();
        let times_out = |()| {
            let (socket, start) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Instant::now());
            socket.set_read_timeout(Some(TIMEOUT)).unwrap();
            // The kernel counts in ticks, and the first may be short.
            socket.recv(&mut [0]).unwrap_err().kind() == ErrorKind::WouldBlock
                && start.elapsed() >= TIMEOUT / 2
        };
        while_repeating(
            || send(caller, libc::SIGUSR1),
            || assert!(SB.call(times_out, ()).unwrap()),
        );
    }

    #[test]
    fn handlers_for_fault_signals_get_the_hosts_and_never_a_guests() {
        alone!();
        sandboxes!(SB);
        handle(libc::SIGSEGV, count_signal, 0);
        crash(&SB);
        let signals = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGSYS];
        signals.iter().for_each(|signal| _ = handle(*signal, count_signal, 0));
        crash(&SB);
        assert!(SB.call(long_call, ()).unwrap());
        assert_eq!(HANDLED.load(SeqCst), 0);
        signals.into_iter().for_each(raise);
        assert_eq!(HANDLED.load(SeqCst), 5);
        crash(&SB);
    }

    #[test]
    fn the_host_reads_back_the_actions_that_it_set() {
        alone!();
        sandboxes!(SB);
        handle(libc::SIGUSR1, count_signal, libc::SA_RESTART);
        assert_works(&SB);
        let old = handle(libc::SIGUSR1, count_signal, libc::SA_RESETHAND);
        assert_eq!(old.sa_sigaction, count_signal as *const () as usize);
        let flags = libc::SA_RESTART | libc::SA_ONSTACK | libc::SA_SIGINFO;
        assert_eq!(old.sa_flags & flags, libc::SA_RESTART);
        raise(libc::SIGUSR1);
        assert_eq!(HANDLED.load(SeqCst), 1);
        for signal in [libc::SIGUSR1, libc::SIGFPE] {
            assert_eq!(handle(signal, count_signal, 0).sa_sigaction, libc::SIG_DFL);
        }
    }

    #[test]
    fn a_handler_on_an_unrelated_thread_keeps_its_whole_stack() {
        alone!();
        sandboxes!(SB);
        extern "C" fn use_stack(signal: c_int) {
            // SAFETY: the thread has 2 MiB.
            unsafe { bugs::use_stack(300) };
            count_signal(signal);
        }
        handle(libc::SIGUSR1, use_stack, 0);
        assert_works(&SB);
        thread::spawn(|| raise(libc::SIGUSR1)).join().unwrap();
        raise(libc::SIGUSR1);
        assert_eq!(HANDLED.load(SeqCst), 2);
    }

    #[test]
    fn many_signals_may_be_pending_at_once() {
        alone!();
        sandboxes!(SB);
        assert_works(&SB);
        let signals = || libc::SIGRTMIN()..libc::SIGRTMIN() + 16;
        for signal in signals() {
            // SAFETY: the handler is async-signal-safe. It blocks no other signal.
            unsafe { libc::signal(signal, count_signal as *const () as usize) };
        }
        let release_together = move || {
            block(signals());
            signals().for_each(raise);
            // SAFETY: the set is live, and the old one is not asked for.
            unsafe {
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &set_of(signals()), ptr::null_mut())
            };
        };
        thread::spawn(release_together).join().unwrap();
        release_together();
        assert_eq!(HANDLED.load(SeqCst), 32);
        assert_eq!(MASK_IN_HANDLER.load(SeqCst), 1 << (libc::SIGRTMIN() - 1));
    }

    #[test]
    #[cfg_attr(
        target_env = "musl",
        ignore = "no unwinder gets out of a handler that musl has installed"
    )]
    fn a_profiler_may_walk_the_stack_every_millisecond() {
        alone!();
        sandboxes!(SB);
        static ROOT: AtomicU64 = AtomicU64::new(0);
        static WALKS: AtomicU32 = AtomicU32::new(0);
        extern "C" fn sample(signal: c_int) {
            let root = walk_stack().1 as u64;
            // Only walks that get from the call to the thread's root count.
            if ROOT.compare_exchange(0, root, SeqCst, SeqCst) == Err(root) {
                count_signal(signal);
            }
            WALKS.fetch_add(1, SeqCst);
        }
        // The first walk sets the unwinder up, which a handler must not do.
        sample(0);
        handle(libc::SIGPROF, sample, libc::SA_RESTART);
        start_profiling_timer();
        call_under_fire(&SB, libc::SIGPROF);
        assert!(HANDLED.load(SeqCst) > WALKS.load(SeqCst) / 2, "{HANDLED:?} of {WALKS:?}");
        let system_calls = |()| (0..1000).for_each(|_| _ = std::os::unix::process::parent_id());
        let (caller, enough) = (ThreadHandle::current(), WALKS.load(SeqCst) + 200);
        while_repeating(
            || send(caller, libc::SIGPROF),
            || {
                while WALKS.load(SeqCst) < enough {
                    SB.call(system_calls, ()).unwrap();
                }
            },
        );
        let on_a_thread = |()| thread::spawn(|| long_call(())).join().unwrap();
        (0..5).for_each(|_| assert!(SB.call(on_a_thread, ()).unwrap()));
    }

    #[test]
    fn signals_neither_hide_nor_hasten_a_timeout() {
        alone!();
        const TIMEOUT: Duration = Duration::from_millis(200);
        sandboxes!(SB.timeout(TIMEOUT));
        handle(libc::SIGPROF, count_signal, 0);
        start_profiling_timer();
        // SAFETY: the call takes no pointer, and the signal has a handler.
        let fire = || _ = unsafe { libc::kill(libc::getpid(), libc::SIGPROF) };
        let hangs: [fn(()); 2] = [|()| bugs::spin(), |()| thread::sleep(Duration::MAX)];
        while_repeating(fire, || {
            for hang in hangs {
                let start = Instant::now();
                assert_eq!(kind_of(SB.call(hang, ())), FaultKind::Timeout);
                assert!(start.elapsed() >= TIMEOUT);
            }
        });
    }

    #[test]
    fn a_caller_may_block_all_signals() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(2)));
        // Before this thread's first call, and after it.
        for _ in 0..2 {
            block(1..=64);
            assert!(SB.call(long_call, ()).unwrap());
            crash(&SB);
            assert_ne!(blocked() & 1 << (libc::SIGTERM - 1), 0);
        }
        assert_eq!(kind_of(SB.call(|()| bugs::spin(), ())), FaultKind::Timeout);
    }

    #[test]
    fn sandgates_own_threads_take_none_of_the_hosts_signals() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(60)));
        let tasks =
            || std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let hosts: Vec<_> = tasks().collect();
        SB.call(|()| drop(thread::spawn(|| thread::sleep(Duration::MAX))), ()).unwrap();
        // Otherwise a host that blocks SIGTERM to read it from a signalfd would die of it.
        wait_until("every new thread blocks SIGTERM", || {
            let statuses = tasks().filter(|task| !hosts.contains(task));
            let masks: Vec<u64> = statuses
                .filter_map(|task| {
                    let status = std::fs::read_to_string(task.join("status")).ok()?;
                    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:"))?;
                    u64::from_str_radix(mask.trim(), 16).ok()
                })
                .collect();
            !masks.is_empty() && masks.iter().all(|mask| mask & 1 << (libc::SIGTERM - 1) != 0)
        });
    }

    #[test]
    fn setgid_on_another_thread_reaches_threads_that_are_in_a_guest() {
        alone!();
        sandboxes!(SB);
        SB.call(|()| drop(thread::spawn(|| bugs::spin())), ()).unwrap();
        let set_group = || {
            // SAFETY: neither call takes a pointer.
            assert_eq!(unsafe { libc::setgid(libc::getgid()) }, 0);
            HANDLED.fetch_add(1, SeqCst);
        };
        while_repeating(set_group, || {
            while HANDLED.load(SeqCst) < 50 {
                assert!(SB.call(long_call, ()).unwrap());
            }
        });
    }

    #[test]
    fn ctrl_c_reaches_the_hosts_handler_and_spares_the_guest() {
        alone!();
        sandboxes!(SB);
        handle(libc::SIGINT, count_signal, 0);
        assert_eq!(count(&SB), 1);
        // A terminal signals the whole process group. This child leads one of its own.
        // SAFETY: the call takes no pointer.
        let ctrl_c = || assert_eq!(unsafe { libc::killpg(process::id() as i32, libc::SIGINT) }, 0);
        while_repeating(ctrl_c, || {
            while HANDLED.load(SeqCst) < 20 {
                assert!(SB.call(long_call, ()).unwrap());
            }
        });
        assert_eq!(count(&SB), 2);
    }

    #[test]
    fn the_hosts_own_crash_is_reported_as_without_sandgate() {
        needs_backend!();
        if let Some(case) = child_case() {
            sandboxes!(SB);
            let (bug, place) = case.split_once(' ').unwrap();
            let bug = bug.to_owned();
            // SAFETY: this process exists to crash, and leaves no core file.
            let crash_the_host = move || unsafe {
                libc::prctl(libc::PR_SET_DUMPABLE, 0);
                println!("crashing");
                match &*bug {
                    "write" => bugs::write_wild(),
                    "overflow" => bugs::overflow_stack(),
                    "trap" => bugs::trap(),
                    _ => bugs::abort(),
                }
            };
            #[sandboxed(in = SB)]
            fn call_back(callback: sandgate::Callback<'_, (), ()>) {
                callback.call(());
            }
            if place != "untouched" {
                crash(&SB);
            }
            return match place {
                "other-thread" => _ = thread::spawn(crash_the_host).join(),
                "callback" => call_back(sandgate::Callback::new(&mut |()| crash_the_host())),
                _ => crash_the_host(),
            };
        }
        for bug in ["write", "overflow", "trap", "abort"] {
            let end = |place: &str| {
                let outcome = Child::this_test().case(&format!("{bug} {place}")).run();
                assert_mentions(&outcome.stdout, "crashing");
                (outcome.status.signal(), outcome.stderr.contains("has overflowed its stack"))
            };
            let expected = end("untouched");
            assert!(expected.0.is_some() && expected.1 == (bug == "overflow"), "{expected:?}");
            for place in ["caller", "other-thread", "callback"] {
                assert_eq!(end(place), expected, "{bug} in {place}");
            }
        }
    }
);
