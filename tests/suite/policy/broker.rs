//! A worker's broker, and hijacked code that talks to it or tries to do without it.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;

use libc::{EACCES, O_RDONLY, O_RDWR};
use sandgate::Threat;
use sandgate_core::os::syscall::MARK;

use super::tree::*;
use crate::harness::*;
use crate::probes::*;

const BACKEND: Backend = Backend::Process;

/// Where a worker has its socket to the broker, if it has inherited no descriptor.
const BROKER: usize = 258;

/// Sends `message` past the supervisor, and returns the kind and value of the broker's last word.
fn ask(message: Vec<u8>) -> Option<[i64; 2]> {
    let transfer = |number, bytes: *const u8, len| {
        let vector = [bytes as usize, len];
        let header = [0, 0, vector.as_ptr() as usize, 1, 0, 0, 0];
        let args = [BROKER, header.as_ptr() as usize, libc::MSG_NOSIGNAL as usize];
        system_call(number, &[&args[..], &[0, 0, MARK as usize]].concat())
    };
    transfer(libc::SYS_sendmsg, message.as_ptr(), message.len()).unwrap();
    loop {
        let mut head = [0i64; 3];
        let len = transfer(libc::SYS_recvmsg, head.as_mut_ptr().cast(), size_of_val(&head));
        // The first kind is a refusal, which more follows.
        if len.ok()? == 0 || head[0] != 0 {
            return (len != Ok(0)).then_some([head[0], head[1]]);
        }
    }
}

fn open_request(path: &std::path::Path, flags: i32) -> Vec<u8> {
    let words = [0, 0, libc::SYS_openat as usize, CWD, 1, flags as usize, 0, 0];
    [words.map(usize::to_ne_bytes).as_flattened(), c_path(path).as_bytes_with_nul()].concat()
}

#[test]
fn the_broker_judges_a_request_that_gets_round_the_supervisor() {
    const FILE: i64 = 3;
    const REFUSED: Option<[i64; 2]> = Some([6, EACCES as i64]);
    tree!(tree, sandbox);
    let open = |name, flags| sandbox.call(ask, open_request(&tree.join(name), flags)).unwrap();
    assert_eq!(open("secret/file", O_RDONLY), REFUSED);
    assert_eq!(open("secret/file", libc::O_PATH), REFUSED);
    assert_eq!(open("readable/file", O_RDWR), REFUSED);
    assert_eq!(open("readable/file", O_RDONLY), Some([FILE, 0]));
}

#[test]
fn a_malformed_request_costs_the_worker_its_broker() {
    tree!(tree, sandbox);
    let valid = open_request(&tree.join("readable/file"), O_RDONLY);
    let unended = valid[..valid.len() - 1].to_vec();
    for message in [unended, [&valid[..], b"more"].concat(), vec![0xff; 100], vec![0; 100_000]] {
        assert_eq!(sandbox.call(ask, message).unwrap(), None);
        let fault = sandbox.call(read, tree.join("readable/file")).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Unavailable);
        assert_mentions(fault, "broker");
        assert_eq!(sandbox.call(read, tree.join("readable/file")).unwrap().unwrap(), "readable");
    }
}

/// The filter would let a marked call through to the kernel, which knows of no path rules.
#[test]
fn a_marked_call_on_a_path_is_judged_like_any_other() {
    tree!(tree, sandbox);
    let attempt = |top: PathBuf| {
        let (secret, mut room) = (top.join("secret/file"), [0u8; 256]);
        let (room, mark) = (room.as_mut_ptr() as usize, MARK as usize);
        let readable = File::open(top.join("readable/file")).unwrap();
        [
            at(libc::SYS_openat, &secret, &[libc::O_PATH as usize, 0, 0, mark]),
            at(libc::SYS_newfstatat, &secret, &[room, 0, 0, mark]),
            at(libc::SYS_statx, &secret, &[0, 0, room, mark]),
            at(libc::SYS_faccessat, &secret, &[0, 0, 0, mark]),
            at(libc::SYS_readlinkat, &secret, &[room, 256, 0, mark]),
            at(libc::SYS_fchmodat, &secret, &[0o777, 0, 0, mark]),
            at(libc::SYS_unlinkat, &secret, &[0, 0, 0, mark]),
            system_call(libc::SYS_fchmod, &[readable.as_raw_fd() as usize, 0o777, 0, 0, 0, mark]),
        ]
    };
    assert_eq!(sandbox.call(attempt, tree.to_path_buf()).unwrap(), [Err(EACCES); 8]);
    tree.assert_untouched("secret");
    tree.assert_untouched("readable");
}

#[test]
fn a_broker_starts_at_the_first_path_and_goes_with_its_worker() {
    alone!();
    sandboxes!(SB);
    assert_works(&SB);
    let before = descendants(std::process::id());
    SB.call(read, "/dev/null".into()).unwrap().unwrap();
    let new: Vec<_> =
        descendants(std::process::id()).into_iter().filter(|id| !before.contains(id)).collect();
    let [broker] = new[..] else { panic!("{new:?}") };
    assert_locked_down(broker);
    crash(&SB);
    wait_until("the broker is reaped", || !descendants(std::process::id()).contains(&broker));
}

#[track_caller]
fn assert_locked_down(process: impl std::fmt::Display) -> String {
    let words = |name| {
        let text = fs::read_to_string(format!("/proc/{process}/{name}")).unwrap();
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    for line in ["NoNewPrivs: 1", "CapPrm: 0000000000000000"] {
        assert_mentions(words("status"), line);
    }
    assert_mentions(words("limits"), "Max core file size 0 0");
    // The kernel gives the entries of a process that cannot be dumped to root.
    let memory = fs::metadata(format!("/proc/{process}/mem")).unwrap();
    assert_eq!(std::os::unix::fs::MetadataExt::uid(&memory), 0);
    words("status")
}

#[test]
fn without_landlock_grants_hold_but_hostile_code_gets_no_worker() {
    alone!();
    refuse(&[libc::SYS_landlock_create_ruleset], libc::ENOSYS);
    let tree = Tree::new();
    let plain = leaked(tree.sandbox(BACKEND));
    let hostile = leaked(tree.sandbox(BACKEND).threat(Threat::HostileCode));
    lease!(*plain, *hostile);
    assert_eq!(plain.call(read, tree.join("readable/file")).unwrap().unwrap(), "readable");
    assert_eq!(plain.call(read, tree.join("secret/file")).unwrap(), Err(EACCES));
    let fault = hostile.warm_up().unwrap_err();
    assert_eq!(fault.kind(), FaultKind::Unavailable);
    assert_mentions(fault, "Landlock");
}

#[test]
fn a_worker_that_cannot_take_on_landlock_does_not_run() {
    alone!();
    sandboxes!(SB);
    let has_landlock = system_call(libc::SYS_landlock_create_ruleset, &[0, 0, 1]).is_ok();
    refuse(&[libc::SYS_landlock_restrict_self], libc::EPERM);
    assert_eq!(SB.call(|()| (), ()).is_err(), has_landlock);
}

#[test]
fn hostile_code_gets_the_whole_lockdown_or_nothing() {
    sandboxes!(SB.threat(Threat::HostileCode));
    if system_call(libc::SYS_landlock_create_ruleset, &[0, 0, 1]).is_err() {
        return assert_eq!(kind_of(SB.warm_up()), FaultKind::Unavailable);
    }
    let worker = SB.call(|()| std::process::id(), ()).unwrap();
    assert_mentions(assert_locked_down(worker), "Seccomp: 2");
}
