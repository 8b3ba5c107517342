//! Machines that refuse what sandgate would like to use.

use std::{fs, mem};

use sandgate::Threat;

use crate::harness::*;

static AUTO: Sandbox = Sandbox::named("auto");

fn assert_contains_faults(sandbox: &'static Sandbox) {
    assert_eq!([count(sandbox), count(sandbox)], [1, 2]);
    crash(sandbox);
    assert_eq!(count(sandbox), 1);
}

#[track_caller]
fn assert_unavailable(sandbox: &'static Sandbox, advice: &str) {
    let fault = sandbox.call(|()| (), ()).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
    assert_mentions(fault, advice);
}

#[track_caller]
fn assert_falls_back(reason: &str) {
    assert_contains_faults(&AUTO);
    assert_eq!(AUTO.active_backend().unwrap(), Backend::Process);
    assert_mentions(AUTO.report(), reason);
}

fn limit(resource: impl Into<i64>, value: u64) {
    let limit = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: the limit is live.
    assert_eq!(unsafe { libc::setrlimit(resource.into() as _, &limit) }, 0);
}

/// What makes `auto` leave `mpk`.
mod without_mpk {
    use super::*;

    const BACKEND: Backend = Backend::Mpk;
    static PINNED: Sandbox = Sandbox::named("pinned").backend(BACKEND);

    #[test]
    fn pkey_alloc_is_refused() {
        alone!();
        refuse(&[libc::SYS_pkey_alloc], libc::EPERM);
        assert_falls_back("pkey_alloc");
        assert_unavailable(&PINNED, "choose auto or the process backend");
    }

    #[test]
    fn pkey_alloc_would_kill_the_host() {
        alone!();
        punish(&[libc::SYS_pkey_alloc]);
        assert_falls_back("seccomp filter kills");
    }

    #[test]
    fn pkey_mprotect_is_refused() {
        alone!();
        refuse(&[libc::SYS_pkey_mprotect], libc::EPERM);
        assert_falls_back("mpk cannot run");
    }

    #[test]
    fn the_address_space_is_small() {
        alone!();
        limit(libc::RLIMIT_AS, 1 << 30);
        assert_falls_back("address space");
        assert_unavailable(&PINNED, "address space");
        let echoed = AUTO.call(|bytes: Vec<u8>| bytes, vec![7; 8 << 20]).unwrap();
        assert!(echoed == vec![7; 8 << 20]);
    }

    #[test]
    fn nothing_can_run_and_both_reasons_are_given() {
        alone!();
        refuse(&[libc::SYS_pkey_alloc, libc::SYS_execve], libc::EPERM);
        assert_unavailable(&AUTO, "pkey_alloc");
        assert_unavailable(&AUTO, "Start::Fork");
    }
}

both_backends!(
    #[test]
    fn namespaces_are_not_needed() {
        alone!();
        sandboxes!(SB);
        refuse(
            &[libc::SYS_unshare, libc::SYS_setns, libc::SYS_mount, libc::SYS_chroot],
            libc::EPERM,
        );
        // Docker answers so, to make glibc use `clone`, whose flags it can check.
        refuse(&[libc::SYS_clone3], libc::ENOSYS);
        assert_contains_faults(&SB);
    }

    #[test]
    fn without_landlock_files_stay_out_of_reach() {
        alone!();
        sandboxes!(SB);
        refuse(&[libc::SYS_landlock_create_ruleset], libc::EPERM);
        assert_contains_faults(&SB);
        let scratch = Scratch::new();
        fs::write(scratch.join("private"), "text").unwrap();
        let can_read = |path: std::path::PathBuf| fs::read(path).is_ok();
        assert!(!SB.call(can_read, scratch.join("private")).unwrap());
        if BACKEND == Backend::Process {
            static HOSTILE: Sandbox = Sandbox::named("hostile").threat(Threat::HostileCode);
            assert_mentions(SB.report(), "no Landlock");
            assert_unavailable(&HOSTILE, "needs Landlock");
        }
    }

    #[test]
    fn without_memfd_only_mpk_runs() {
        alone!();
        sandboxes!(SB);
        refuse(&[libc::SYS_memfd_create], libc::EPERM);
        match BACKEND {
            Backend::Mpk => assert_contains_faults(&SB),
            _ => assert_unavailable(&SB, "must allow memfd_create"),
        }
    }

    #[test]
    fn one_cpu_is_enough() {
        alone!();
        sandboxes!(SB.instances(2).timeout(std::time::Duration::from_secs(2)));
        // SAFETY: zeros are an empty set, and the size is the set's.
        unsafe {
            let mut only = mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut only);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&only), &only), 0);
        }
        assert_contains_faults(&SB);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..scaled(2000)).for_each(|_| assert_works(&SB)));
            }
        });
        assert_eq!(kind_of(SB.call(|()| sandgate_fixtures::bugs::spin(), ())), FaultKind::Timeout);
    }

    #[test]
    fn running_out_of_descriptors_is_not_for_good() {
        alone!();
        sandboxes!(SB);
        limit(libc::RLIMIT_NOFILE, 64);
        let mut hoard: Vec<_> = std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect();
        assert!(SB.warm_up().is_err());
        while let Err(fault) = SB.warm_up() {
            assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
            assert!(hoard.pop().is_some(), "{fault}");
        }
        drop(hoard);
        assert_contains_faults(&SB);
    }

    #[test]
    fn a_daemon_without_standard_streams_may_call() {
        alone!();
        sandboxes!(SB);
        // SAFETY: std copes with closed standard streams, and two of them come back below.
        let saved = unsafe {
            let saved = [1, 2].map(|stream| libc::fcntl(stream, libc::F_DUPFD_CLOEXEC, 100));
            (0..3).for_each(|stream| _ = libc::close(stream));
            saved
        };
        let print = |()| {
            sandgate_fixtures::ordinary::print("to nowhere\n");
            sandgate_fixtures::ordinary::count()
        };
        let counts = [(); 2].map(|()| SB.call(print, ()).map_err(|fault| fault.to_string()));
        SB.shutdown();
        // SAFETY: the sandbox has closed whatever it had at these numbers.
        unsafe { [libc::dup2(saved[0], 1), libc::dup2(saved[1], 2)] };
        assert_eq!(counts, [Ok(1), Ok(2)]);
    }
);
