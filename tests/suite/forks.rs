//! Hosts that fork, run programs, exit and get killed.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, io, panic, thread};

use sandgate_fixtures::bugs;

use crate::harness::*;

/// Runs `work` in a forked copy of this process, and returns its id.
pub fn fork(work: impl FnOnce()) -> i32 {
    // SAFETY: the child never returns from here, and glibc leaves its allocator usable.
    unsafe {
        let id = libc::fork();
        assert!(id >= 0);
        if id == 0 {
            libc::_exit(panic::catch_unwind(panic::AssertUnwindSafe(work)).is_err().into());
        }
        id
    }
}

#[track_caller]
pub fn assert_succeeds(child: i32) {
    let mut status = 0;
    // SAFETY: `status` is a live integer.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the forked child failed");
}

/// Registers an `atexit` handler that prints a line.
fn announce_exit() {
    extern "C" fn announce() {
        _ = writeln!(io::stderr(), "atexit ran");
    }
    // SAFETY: the handler is an ordinary function.
    assert_eq!(unsafe { libc::atexit(announce) }, 0);
}

both_backends!(
    #[test]
    fn both_sides_of_a_fork_go_on_calling() {
        alone!();
        sandboxes!(SB.timeout(Duration::from_secs(2)));
        assert_eq!(count(&SB), 1);
        let child = fork(|| {
            assert_eq!([count(&SB), count(&SB)], [1, 2]);
            assert_eq!(SB.active_backend().unwrap(), BACKEND);
            assert_succeeds(fork(|| assert_eq!(count(&SB), 1)));
            crash(&SB);
            assert_eq!(kind_of(SB.call(|()| bugs::spin(), ())), FaultKind::Timeout);
            SB.shutdown();
        });
        (2..100).for_each(|expected| assert_eq!(count(&SB), expected));
        assert_succeeds(child);
        assert_eq!(count(&SB), 100);
    }

    #[test]
    fn a_forked_childs_guests_run_the_parents_setup() {
        alone!();
        sandboxes!(SB);
        SB.setup(|()| _ = sandgate_fixtures::ordinary::count(), ()).unwrap();
        assert_succeeds(fork(|| assert_eq!(count(&SB), 2)));
    }

    #[test]
    fn a_forked_childs_guest_is_still_confined() {
        alone!();
        sandboxes!(SB);
        let scratch = Scratch::new();
        let private = scratch.join("private");
        fs::write(&private, "text").unwrap();
        let confined = || {
            let can_read = |path: std::path::PathBuf| fs::read(path).is_ok();
            assert!(!SB.call(can_read, private.clone()).unwrap());
        };
        confined();
        assert_succeeds(fork(confined));
    }

    #[test]
    fn a_fork_may_come_at_any_moment_of_other_threads_calls() {
        alone!();
        sandboxes!(SB.instances(2));
        let forker = thread::spawn(|| {
            for _ in 0..scaled(25) {
                assert_succeeds(fork(|| {
                    assert_eq!(count(&SB), 1);
                    crash(&SB);
                    SB.shutdown();
                }));
            }
        });
        thread::scope(|scope| {
            let chores: [fn(); 3] = [|| assert_works(&SB), || crash(&SB), || SB.shutdown()];
            for chore in chores {
                let forker = &forker;
                scope.spawn(move || {
                    while !forker.is_finished() {
                        chore();
                        thread::sleep(Duration::from_micros(200));
                    }
                });
            }
        });
        forker.join().unwrap();
    }

    #[test]
    fn commands_run_and_inherit_nothing_of_the_sandbox() {
        alone!();
        sandboxes!(SB);
        let inherited = |forks: bool| {
            let mut command = Command::new("sh");
            command.args(["-c", "ls /proc/self/fd; grep -E '^(Sig(Blk|Ign)|Seccomp|NoNewPrivs):' /proc/self/status; env"]);
            if forks {
                // SAFETY: the closure does nothing. Having one makes std fork instead of spawn.
                unsafe { command.pre_exec(|| Ok(())) };
            }
            let output = command.output().unwrap();
            assert!(output.status.success());
            String::from_utf8(output.stdout).unwrap()
        };
        let before = [false, true].map(inherited);
        assert_eq!(count(&SB), 1);
        let _shared = sandgate::Shared::new(&SB, 4096).unwrap();
        SB.call(|()| std::mem::forget((fs::File::open("/dev/zero"), io::pipe())), ()).unwrap();
        assert_eq!([false, true].map(inherited), before);
        assert_eq!(count(&SB), 2);
    }

    #[test]
    fn a_host_that_ignores_sigchld_still_gets_faults() {
        alone!();
        sandboxes!(SB);
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        for _ in 0..2 {
            crash(&SB);
            assert_works(&SB);
            SB.shutdown();
        }
    }

    #[test]
    fn main_and_the_hosts_atexit_handlers_run_once() {
        needs_backend!();
        if child_case().is_some() {
            sandboxes!(SB);
            announce_exit();
            // SAFETY: it ends only the guest.
            assert_eq!(kind_of(SB.call(|()| unsafe { bugs::exit(0) }, ())), FaultKind::Exit);
            assert_works(&SB);
            SB.shutdown();
            return assert_works(&SB);
        }
        let outcome = Child::this_test().run();
        outcome.assert_passed();
        assert_eq!(outcome.stdout.matches("running 1 test").count(), 1, "{outcome}");
        assert_eq!(outcome.stderr.matches("atexit ran").count(), 1, "{outcome}");
    }

    #[test]
    fn a_host_killed_at_any_moment_leaves_no_process() {
        alone!();
        sandboxes!(SB.instances(2));
        // Orphans come here, so they can be counted whatever session they are in.
        // SAFETY: the call takes only integers.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) }, 0);
        let busy_host = || {
            loop {
                SB.warm_up().unwrap();
                crash(&SB);
                SB.call(|()| drop(thread::spawn(|| bugs::spin())), ()).unwrap();
                SB.shutdown();
            }
        };
        for round in 0..scaled(100) as u64 {
            let host = fork(busy_host);
            // The squares put half of the moments in the first 10 ms, during start-up.
            thread::sleep(Duration::from_micros(4 * (round * 37 % 100).pow(2)));
            let mut status = 0;
            // SAFETY: the host is an unreaped child, and `status` is a live integer.
            unsafe {
                libc::kill(host, libc::SIGKILL);
                libc::waitpid(host, &mut status, 0);
            }
            assert_eq!(libc::WTERMSIG(status), libc::SIGKILL, "the host ended by itself");
            wait_until("no process is left", || {
                // SAFETY: the status is not asked for.
                unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) < 0 }
            });
        }
        assert_eq!(descendants(process::id()), [0; 0]);
    }
);

#[test]
fn a_forked_guest_never_runs_the_hosts_atexit_handlers() {
    static SB: Sandbox = Sandbox::named("forked").start(sandgate::Start::Fork);
    if child_case().is_some() {
        announce_exit();
        // SAFETY: it ends only the guest.
        let fault = SB.call(|()| unsafe { bugs::exit(7) }, ()).unwrap_err();
        // musl tells no handler the code.
        return assert_eq!(
            (fault.kind(), fault.exit_code()),
            (FaultKind::Exit, (!IS_MUSL).then_some(7))
        );
    }
    let outcome = Child::this_test().run();
    assert_eq!(outcome.assert_passed().stderr.matches("atexit ran").count(), 1, "{outcome}");
}
