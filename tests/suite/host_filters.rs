//! Hosts under a seccomp filter that kills, as systemd's `SystemCallFilter` does.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, thread};

use libc::*;
use sandgate::{Shared, Threat};
use sandgate_core::host::required_calls::Calls;
use sandgate_core::system_calls;
use sandgate_fixtures::bugs;

use crate::harness::*;
use crate::probes::*;

/// What any Rust program needs to start, allocate, read files, run threads and wait for a child.
const ORDINARY: Calls = system_calls!(
    SYS_read SYS_write SYS_close SYS_openat SYS_pread64 SYS_lseek SYS_fstat SYS_newfstatat SYS_statx
    SYS_getdents64 SYS_readlinkat SYS_getcwd SYS_fcntl SYS_brk SYS_mmap SYS_munmap SYS_mprotect
    SYS_mremap SYS_madvise SYS_clone SYS_clone3 SYS_futex SYS_set_robust_list SYS_set_tid_address
    SYS_rseq SYS_exit SYS_exit_group SYS_wait4 SYS_rt_sigaction SYS_rt_sigprocmask SYS_rt_sigreturn
    SYS_sigaltstack SYS_restart_syscall SYS_getpid SYS_gettid SYS_getrandom SYS_clock_gettime
    SYS_clock_nanosleep SYS_sched_yield SYS_sched_getaffinity SYS_prctl SYS_prlimit64 SYS_uname
    SYS_getuid SYS_geteuid SYS_getgid SYS_getegid SYS_faccessat;
    SYS_readlink SYS_access SYS_arch_prctl
);

/// What musl adds to those.
const ORDINARY_FOR_MUSL: Calls =
    if IS_MUSL { system_calls!(SYS_nanosleep; SYS_open SYS_stat SYS_lstat) } else { &[] };

/// What a backend cannot do without.
fn needs(backend: Backend) -> Vec<(c_long, &'static str)> {
    let to_start: Calls = if IS_MUSL { system_calls!(SYS_pipe2; SYS_fork) } else { &[] };
    let own: Calls = match backend {
        Backend::Mpk => system_calls!(
            SYS_pkey_alloc SYS_pkey_mprotect SYS_pkey_free SYS_rt_tgsigqueueinfo SYS_rt_sigtimedwait
            SYS_fstatfs SYS_mkdirat SYS_unlinkat SYS_renameat2 SYS_ppoll SYS_pselect6
            SYS_ioctl SYS_getrusage
        ),
        _ => system_calls!(
            SYS_memfd_create SYS_ftruncate SYS_socketpair SYS_sendmsg SYS_recvmsg SYS_setsockopt
            SYS_shutdown SYS_kill SYS_execve SYS_setsid SYS_signalfd4 SYS_getppid SYS_capget SYS_recvfrom SYS_sendto
            SYS_waitid SYS_tgkill SYS_writev SYS_ioctl SYS_clock_getres SYS_getresuid SYS_getresgid SYS_getgroups;
            SYS_dup2 SYS_poll; SYS_dup3 SYS_ppoll
        ),
    };
    [own, to_start].concat()
}

fn numbers(calls: &[(c_long, &str)]) -> Vec<c_long> {
    calls.iter().map(|(number, _)| *number).collect()
}

/// Takes this thread's capabilities, as a service's `User=` does.
fn drop_capabilities() {
    let (header, none) = ([0x2008_0522u32, 0], [0u32; 6]);
    system_call(SYS_capset, &[header.as_ptr() as usize, none.as_ptr() as usize]).unwrap();
}

/// Uses every part of sandgate that makes system calls of its own.
fn exercise(sandbox: &'static Sandbox) {
    assert_eq!([count(sandbox), count(sandbox)], [1, 2]);
    (0..2000).for_each(|_| assert_works(sandbox));
    thread::spawn(move || assert_works(sandbox)).join().unwrap();
    sandbox.call(|()| thread::spawn(|| ()).join().unwrap(), ()).unwrap();
    sandbox.call(|()| _ = fs::File::open("/dev/null").map(std::mem::forget), ()).unwrap();
    assert!(sandbox.call(|bytes: Vec<u8>| bytes, vec![7; 1 << 20]).unwrap() == vec![7; 1 << 20]);
    crash(sandbox);
    assert_eq!(kind_of(sandbox.call(|()| bugs::spin(), ())), FaultKind::Timeout);
    assert_eq!(count(sandbox), 1);
    sandbox.report();
    sandbox.shutdown();
}

const fn limited(name: &'static str) -> Sandbox {
    Sandbox::named(name).timeout(Duration::from_secs(2)).memory_limit(1 << 30)
}

both_backends!(
    #[test]
    fn a_backend_makes_no_call_that_it_has_not_tried_first() {
        static SB: Sandbox = limited("SB").backend(BACKEND);
        alone!();
        lease!(SB);
        drop_capabilities();
        punish_all_but(&numbers(&[ORDINARY, ORDINARY_FOR_MUSL, &needs(BACKEND)].concat()));
        exercise(&SB);
    }

    #[test]
    fn a_backend_names_the_calls_that_would_kill_it() {
        alone!();
        sandboxes!(SB);
        // A filter that comes after one start must still be found by the next.
        assert_works(&SB);
        SB.shutdown();
        thread::spawn(|| {
            punish(&numbers(&needs(BACKEND)));
            let fault = SB.warm_up().unwrap_err();
            assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
            assert_mentions(&fault, "seccomp filter kills");
            for (_, name) in needs(BACKEND) {
                assert_mentions(&fault, name.trim_start_matches("SYS_"));
            }
        })
        .join()
        .unwrap();
    }

    #[test]
    fn a_shared_buffer_does_without_a_file_that_would_kill_the_host() {
        alone!();
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn first(buffer: &Shared) -> Result<u8, Fault> {
            Ok(buffer[0])
        }
        punish(&[SYS_memfd_create]);
        let mut buffer = Shared::read_only(&SB, 1).unwrap();
        buffer[0] = 7;
        match BACKEND {
            Backend::Mpk => assert_eq!(first(&buffer).unwrap(), 7),
            _ => assert_mentions(first(&buffer).unwrap_err(), "kills callers of memfd_create"),
        }
    }

    #[test]
    fn a_guests_call_that_the_filter_punishes_spares_the_host() {
        alone!();
        sandboxes!(SB.allow_network());
        // musl needs a pipe to start the fork server.
        const OPENING: c_long = if IS_MUSL { SYS_eventfd2 } else { SYS_pipe2 };
        punish(&[SYS_sysinfo, SYS_socket, OPENING]);
        let attempts: [fn(()) -> Answer; 3] = [
            |()| system_call(SYS_sysinfo, &[0]),
            |()| system_call(SYS_socket, &[AF_INET as usize, SOCK_DGRAM as usize]),
            |()| system_call(OPENING, &[[0i32; 2].as_mut_ptr() as usize, 0]),
        ];
        for attempt in attempts {
            match SB.call(attempt, ()) {
                Ok(answer) => assert_eq!((BACKEND, answer), (Backend::Mpk, Err(EPERM))),
                Err(fault) => assert_eq!(fault.signal(), Some(SIGSYS), "{fault}"),
            }
        }
        assert_works(&SB);
    }
);

/// Of the calls that sandgate makes, `@system-service` in systemd 252 lacks all but the last, and
/// `~@privileged` takes that away.
#[test]
fn a_systemd_service_gets_the_process_backend() {
    const BACKEND: Backend = Backend::Process;
    static AUTO: Sandbox = limited("auto");
    static HOSTILE: Sandbox = Sandbox::named("hostile").threat(Threat::HostileCode);
    alone!();
    drop_capabilities();
    punish(&numbers(system_calls!(
        SYS_pkey_alloc SYS_pkey_mprotect SYS_pkey_free SYS_mincore SYS_seccomp
        SYS_landlock_create_ruleset SYS_landlock_add_rule SYS_landlock_restrict_self SYS_capset
    )));
    assert_eq!(AUTO.active_backend().unwrap(), Backend::Process);
    assert_mentions(AUTO.report(), "no Landlock");
    assert!(AUTO.call(|path: PathBuf| fs::read(path).is_ok(), "/dev/null".into()).unwrap());
    exercise(&AUTO);
    assert_mentions(HOSTILE.warm_up().unwrap_err(), "needs Landlock");
}
