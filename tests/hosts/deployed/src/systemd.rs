//! Confines a command as systemd does a service's. It takes root.
//!
//! | Setting | Here |
//! |---|---|
//! | `SystemCallFilter` | a filter that kills for any call that a file does not list |
//! | `MemoryDenyWriteExecute` | `filter`, as up to systemd 253; `prctl`, as later; or `allowed` |
//! | `RestrictAddressFamilies` | `AF_INET AF_INET6` |
//! | `ProtectProc`, `ProcSubset` | `invisible`, `pid` |
//! | `User`, `NoNewPrivileges` | `nobody`, `yes` |

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io, ptr};

use libc::*;

use crate::capabilities::become_nobody;

const NUMBER: u32 = 0;
const ALLOW: sock_filter = step(BPF_RET, SECCOMP_RET_ALLOW, 0, 0);

const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

const fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

const fn argument(index: u32) -> u32 {
    16 + 8 * index
}

const fn skip_unless(value: u32, steps: u8) -> sock_filter {
    step(BPF_JMP | BPF_JEQ, value, 0, steps)
}

const fn fail_with(errno: i32) -> sock_filter {
    step(BPF_RET, SECCOMP_RET_ERRNO | errno as u32, 0, 0)
}

pub fn execute(calls: &str, write_execute: &str, command: &[&str]) {
    let calls = fs::read_to_string(calls).unwrap();
    protect_proc();
    become_nobody();
    control(PR_SET_NO_NEW_PRIVS, 1, 0);
    restrict_address_families();
    match write_execute {
        "filter" => deny_write_execute(),
        "prctl" => control(PR_SET_MDWE, PR_MDWE_REFUSE_EXEC_GAIN as usize, 0),
        other => assert_eq!(other, "allowed"),
    }
    allow_only(calls.split_whitespace().map(|number| number.parse().unwrap()));
    panic!("{}", Command::new(command[0]).args(&command[1..]).exec());
}

#[track_caller]
fn check(result: c_int) {
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

#[track_caller]
fn control(option: c_int, first: usize, second: usize) {
    // SAFETY: the only pointer that a caller passes is to a live filter, which the kernel copies.
    check(unsafe { prctl(option, first, second, 0usize, 0usize) });
}

fn install(filter: &[sock_filter]) {
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    control(PR_SET_SECCOMP, SECCOMP_MODE_FILTER as usize, &raw const program as usize);
}

fn protect_proc() {
    let (proc, options) = (c"proc".as_ptr(), c"hidepid=invisible,subset=pid".as_ptr());
    // SAFETY: each pointer is null or a C string.
    unsafe {
        check(unshare(CLONE_NEWNS));
        check(mount(ptr::null(), c"/".as_ptr(), ptr::null(), MS_REC | MS_PRIVATE, ptr::null()));
        check(mount(proc, c"/proc".as_ptr(), proc, 0, options.cast()));
    }
}

fn restrict_address_families() {
    install(&[
        load(NUMBER),
        skip_unless(SYS_socket as u32, 4),
        load(argument(0)),
        step(BPF_JMP | BPF_JEQ, AF_INET as u32, 2, 0),
        step(BPF_JMP | BPF_JEQ, AF_INET6 as u32, 1, 0),
        fail_with(EAFNOSUPPORT),
        ALLOW,
    ]);
}

fn deny_write_execute() {
    let rules = [
        (SYS_mmap, PROT_WRITE | PROT_EXEC),
        (SYS_mprotect, PROT_EXEC),
        (SYS_pkey_mprotect, PROT_EXEC),
        (SYS_shmat, SHM_EXEC),
    ];
    for (call, bits) in rules {
        install(&[
            load(NUMBER),
            skip_unless(call as u32, 4),
            load(argument(2)),
            step(BPF_ALU | BPF_AND, bits as u32, 0, 0),
            skip_unless(bits as u32, 1),
            fail_with(EPERM),
            ALLOW,
        ]);
    }
}

fn allow_only(calls: impl Iterator<Item = u32>) {
    let mut filter = vec![load(NUMBER)];
    filter.extend(calls.flat_map(|call| [skip_unless(call, 1), ALLOW]));
    filter.push(step(BPF_RET, SECCOMP_RET_KILL_PROCESS, 0, 0));
    install(&filter);
}
