//! What a guest may ask of the kernel: the defaults, the grants, and the state that is the host's.

#[macro_use]
mod tree;
mod broker;
mod escapes;
mod files;
mod grants;
mod links;
mod modes;
mod views;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::{env, fmt, thread};

use libc::{EACCES, EBADF, EFAULT, EINVAL, EMFILE, ENOSYS, EPERM};
use tracing::span::{Attributes, Id, Record};

use crate::harness::*;
use crate::probes::*;

fn errno<T>(result: io::Result<T>) -> Result<T, i32> {
    result.map_err(|error| error.raw_os_error().unwrap())
}

fn greet(address: SocketAddr) -> Result<(), i32> {
    errno(TcpStream::connect(address).and_then(|mut stream| stream.write_all(b"hello")))
}

/// Keeps each event as a line of `name=value` pairs.
struct Log(&'static Mutex<String>);

impl tracing::Subscriber for Log {
    fn event(&self, event: &tracing::Event<'_>) {
        let mut log = self.0.lock().unwrap();
        event.record(&mut |field: &tracing::field::Field, value: &dyn fmt::Debug| {
            *log += &format!("{field}={value:?} ");
        });
        log.push('\n');
    }

    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

both_backends!(
    #[test]
    fn threads_and_randomness_need_no_grant() {
        sandboxes!(SB);
        let random = |()| {
            let mut bytes = [0u8; 16];
            system_call(libc::SYS_getrandom, &[bytes.as_mut_ptr() as usize, bytes.len()]).unwrap();
            bytes
        };
        assert_ne!(SB.call(random, ()).unwrap(), SB.call(random, ()).unwrap());
        let on_a_thread = |number: u32| thread::spawn(move || number + 1).join().unwrap();
        assert_eq!(SB.call(on_a_thread, 41).unwrap(), 42);
    }

    #[test]
    fn the_network_needs_a_grant() {
        sandboxes!(CLOSED, OPEN.allow_network());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(CLOSED.call(greet, address).unwrap(), Err(EACCES));
        assert_eq!(OPEN.call(greet, address).unwrap(), Ok(()));
        assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "hello");
    }

    #[test]
    fn the_network_grant_covers_only_tcp_and_udp() {
        sandboxes!(SB.allow_network());
        let socket = |args: [i32; 3]| {
            call_in(&SB, libc::SYS_socket, &args.map(|number| number as usize)).unwrap().map(drop)
        };
        assert_eq!(socket([libc::AF_INET, libc::SOCK_DGRAM, libc::IPPROTO_UDP]), Ok(()));
        for other in [
            [libc::AF_UNIX, libc::SOCK_STREAM, 0],
            [libc::AF_NETLINK, libc::SOCK_DGRAM, 0],
            [libc::AF_INET, libc::SOCK_RAW, libc::IPPROTO_UDP],
            [libc::AF_INET, libc::SOCK_STREAM, libc::IPPROTO_SCTP],
        ] {
            assert_eq!(socket(other), Err(EACCES), "{other:?}");
        }
    }

    #[test]
    fn no_process_can_be_started() {
        sandboxes!(SB);
        let run = |program: PathBuf| errno(Command::new(program).status()).map(drop);
        let refused = SB.call(run, Scratch::new().join("no such program")).unwrap();
        assert!(matches!(refused, Err(EPERM | EACCES)), "{refused:?}");
        // SAFETY: a child, should there be one, only exits.
        let fork = |()| match unsafe { libc::fork() } {
            // SAFETY: `_exit` is safe in any child.
            0 => unsafe { libc::_exit(0) },
            id => (id, io::Error::last_os_error().raw_os_error()),
        };
        assert_eq!(SB.call(fork, ()).unwrap(), (-1, Some(EPERM)));
    }

    #[test]
    fn the_hosts_descriptors_are_out_of_reach() {
        alone!();
        sandboxes!(SB);
        let scratch = Scratch::new();
        let file = File::create_new(scratch.join("file")).unwrap();
        // A copy that a new process would inherit, with a number that the guest's own will not have.
        let args = [file.as_raw_fd() as usize, libc::F_DUPFD as usize, 100];
        let number = system_call(libc::SYS_fcntl, &args).unwrap();
        let attempts = |number: usize| {
            let mut buffer = [0usize; 32];
            let buffer = buffer.as_mut_ptr() as usize;
            let epoll = system_call(libc::SYS_epoll_create1, &[]).unwrap();
            let (rights, flags) = (libc::PROT_READ as usize, libc::MAP_SHARED as usize);
            [
                system_call(libc::SYS_write, &[number, buffer, 1]),
                system_call(libc::SYS_write, &[number | 1 << 32, buffer, 1]),
                system_call(libc::SYS_read, &[number, buffer, 1]),
                system_call(libc::SYS_fstat, &[number, buffer]),
                system_call(libc::SYS_dup, &[number]),
                system_call(libc::SYS_fcntl, &[number, libc::F_DUPFD as usize]),
                system_call(libc::SYS_mmap, &[0, PAGE, rights, flags, number]),
                system_call(libc::SYS_epoll_ctl, &[epoll, 1, number, buffer]),
                system_call(libc::SYS_close, &[number]),
            ]
        };
        for (index, answer) in SB.call(attempts, number).unwrap().into_iter().enumerate() {
            assert!(matches!(answer, Err(EBADF | EINVAL | EACCES)), "{index}: {answer:?}");
        }
        // A guest has numbers of its own.
        let replace =
            |number| system_call(libc::SYS_dup3, &[system_call(libc::SYS_eventfd2, &[])?, number]);
        assert_eq!(SB.call(replace, number).unwrap(), Ok(number));
        assert_eq!(system_call(libc::SYS_write, &[number, c"kept".as_ptr() as usize, 4]), Ok(4));
        assert_eq!(fs::read(scratch.join("file")).unwrap(), b"kept");
    }

    #[test]
    fn a_guests_descriptors_are_bounded_and_closed_with_it() {
        alone!();
        sandboxes!(SB);
        let hoard = |()| {
            let opened = (0..900).map(|_| system_call(libc::SYS_eventfd2, &[]));
            opened.enumerate().find_map(|(count, answer)| Some((count, answer.err()?)))
        };
        assert_works(&SB);
        let before = Usage::now().descriptors;
        let (count, errno) = SB.call(hoard, ()).unwrap().expect("there is no limit");
        assert!((253..280).contains(&count) && errno == EMFILE, "{count}, {errno}");
        SB.call(|()| -> () { std::process::abort() }, ()).unwrap_err();
        assert_works(&SB);
        assert_eq!(Usage::now().descriptors, before);
    }

    #[test]
    fn a_guest_can_wait_on_its_own_descriptors() {
        sandboxes!(SB);
        let echo = |()| {
            let (mut reader, mut writer) = io::pipe().unwrap();
            let mut entry =
                libc::pollfd { fd: reader.as_raw_fd(), events: libc::POLLIN, revents: 0 };
            // SAFETY: there is one entry.
            let mut poll = |timeout| unsafe { libc::poll(&mut entry, 1, timeout) };
            let (before, mut byte) = (poll(1), [0]);
            writer.write_all(&[7]).unwrap();
            let after = poll(-1);
            reader.read_exact(&mut byte).unwrap();
            (before, after, byte)
        };
        assert_eq!(SB.call(echo, ()).unwrap(), (0, 1, [7]));
    }

    #[test]
    fn the_environment_is_filtered() {
        alone!("SECRET" = "1", "APP_MODE" = "2", "APPLE" = "3", "LC_TIME" = "C");
        sandboxes!(STRICT, WIDER.allow_env(&["APP_*"]));
        let seen =
            |()| ["SECRET", "APP_MODE", "APPLE", "LC_TIME"].map(|name| env::var(name).is_ok());
        assert_eq!(STRICT.call(seen, ()).unwrap(), [false, false, false, true]);
        assert_eq!(WIDER.call(seen, ()).unwrap(), [false, true, false, true]);
    }

    #[test]
    fn limits_and_credentials_cannot_be_changed() {
        alone!();
        sandboxes!(SB);
        let change = |()| {
            let core_files = [1usize; 2];
            let limit = [0, libc::RLIMIT_CORE as usize, core_files.as_ptr() as usize];
            [
                system_call(libc::SYS_prlimit64, &limit),
                system_call(libc::SYS_setuid, &[system_call(libc::SYS_getuid, &[]).unwrap() + 1]),
                system_call(libc::SYS_setgid, &[system_call(libc::SYS_getgid, &[]).unwrap() + 1]),
            ]
        };
        assert_eq!(SB.call(change, ()).unwrap(), [Err(EPERM); 3]);
    }

    #[test]
    fn probing_calls_get_an_errno_and_the_guest_lives_on() {
        sandboxes!(SB);
        for number in [libc::SYS_pkey_alloc, libc::SYS_io_uring_setup, libc::SYS_clone3, 499, -1] {
            assert_eq!(call_in(&SB, number, &[usize::MAX]).unwrap(), Err(ENOSYS), "{number}");
        }
        assert_eq!(SB.stats().restarts, 0);
    }

    #[test]
    fn a_bad_pointer_gets_efault() {
        sandboxes!(SB);
        let attempts = |()| {
            let (hole, constant) = (map(PAGE, 0).unwrap(), c"constant".as_ptr() as usize);
            [
                system_call(libc::SYS_openat, &[libc::AT_FDCWD as usize, hole]),
                system_call(libc::SYS_rt_sigprocmask, &[0, 0, hole, 8]),
                system_call(libc::SYS_rt_sigprocmask, &[0, 0, constant, 8]),
                system_call(libc::SYS_writev, &[2, hole, 1]),
                system_call(libc::SYS_nanosleep, &[hole]),
            ]
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), [Err(EFAULT); 5]);
    }

    #[test]
    fn a_length_of_time_is_checked_as_outside() {
        sandboxes!(SB);
        let attempts = |()| {
            [[0, 1000], [0, 1_000_000_000], [0, -1], [-1, 0_i64]].map(|length| {
                let sleep = |clock: i32| {
                    let args = [clock as usize, 0, length.as_ptr() as usize, 0];
                    system_call(libc::SYS_clock_nanosleep, &args)
                };
                let mut timeout = length;
                let poll = system_call(libc::SYS_ppoll, &[0, 0, timeout.as_mut_ptr() as usize]);
                (poll, [libc::CLOCK_REALTIME, libc::CLOCK_BOOTTIME, 100].map(sleep))
            })
        };
        assert_eq!(SB.call(attempts, ()).unwrap(), attempts(()));
    }

    #[test]
    fn refusals_are_traced() {
        static LOG: Mutex<String> = Mutex::new(String::new());
        alone!();
        tracing::subscriber::set_global_default(Log(&LOG)).unwrap();
        sandboxes!(SB);
        assert_eq!(SB.call(|len| vec![1u8; len], 1 << 20).unwrap().len(), 1 << 20);
        assert!(!LOG.lock().unwrap().contains("refused"), "sandgate's own call was refused");
        assert_eq!(call_in(&SB, libc::SYS_socket, &[2, 1]).unwrap(), Err(EACCES));
        assert_mentions(LOG.lock().unwrap(), "sandbox=\"SB\" call=socket errno=13");
        let scratch = Scratch::new();
        assert_eq!(SB.call(tree::read, scratch.to_owned()).unwrap(), Err(EACCES));
        let path = scratch.canonicalize().unwrap();
        assert_mentions(LOG.lock().unwrap(), &format!("errno=13 path={}", path.display()));
    }
);
