//! A program that has `CAP_NET_BIND_SERVICE`, and is run by an ordinary user.

use std::ffi::{CString, c_int, c_void};
use std::io::ErrorKind;
use std::net::UdpSocket;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{fs, thread};

const NOBODY: u32 = 65534;
const PRIVILEGED_PORT: u16 = 80;

pub fn become_nobody() {
    // SAFETY: an empty list is not read, and the other calls take only integers.
    let results = unsafe {
        [libc::setgroups(0, std::ptr::null()), libc::setgid(NOBODY), libc::setuid(NOBODY)]
    };
    assert_eq!(results, [0; 3]);
}

fn may_bind(port: u16) -> bool {
    let bound = UdpSocket::bind(("127.0.0.1", port));
    bound.inspect_err(|error| assert_eq!(error.kind(), ErrorKind::PermissionDenied)).is_ok()
}

fn has_capabilities(process: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    !status.contains("CapPrm:\t0000000000000000")
}

pub fn guests_have_none(wanted: &str) {
    let sandbox = crate::sandbox(wanted).allow_network().build();
    assert!(may_bind(PRIVILEGED_PORT));
    assert!(sandbox.call(may_bind, 0).unwrap());
    assert!(!sandbox.call(may_bind, PRIVILEGED_PORT).unwrap());
    let on_a_thread = |port| thread::spawn(move || may_bind(port)).join().unwrap();
    assert!(!sandbox.call(on_a_thread, PRIVILEGED_PORT).unwrap());
    assert!(may_bind(PRIVILEGED_PORT), "the host has lost its capability");
    if wanted != "mpk" {
        assert!(!has_capabilities(sandbox.call(|()| std::process::id(), ()).unwrap()));
    }
}

/// glibc has every thread change its ids, and aborts unless all succeed alike.
pub fn change_group_beside_a_guests_thread() {
    let sandbox = crate::sandbox("mpk").build();
    sandbox.call(|()| drop(thread::spawn(thread::park)), ()).unwrap();
    // SAFETY: it takes only an integer.
    assert_eq!(unsafe { libc::setgid(NOBODY - 1) }, 0);
}

/// It runs ahead of sandgate's hook, as a library's constructor does, and once the program has its capabilities.
#[used]
#[unsafe(link_section = ".init_array.00099")]
static FORBID_GAIN_LATE: extern "C" fn(c_int) = {
    extern "C" fn forbid(argc: c_int) {
        if argc as usize == MANY_ARGUMENTS + 1 {
            // SAFETY: it takes only integers.
            unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) };
        }
    }
    forbid
};
const MANY_ARGUMENTS: usize = 99;

/// Root's own start is not a privileged one, but its fork server's is.
pub fn leave_root() {
    become_nobody();
    let sandbox = crate::sandbox("process").allow_network().build();
    assert!(!sandbox.call(may_bind, PRIVILEGED_PORT).unwrap());
}

/// Has `tests/hosts/plugin` start its sandboxes. It aborts, with the reason, if they cannot.
pub fn start_plugin(path: &str) {
    let path = CString::new(path).unwrap();
    // SAFETY: both names are C strings, and the plug-in's `start` has this type.
    unsafe {
        let start = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"start".as_ptr());
        std::mem::transmute::<*mut c_void, Option<extern "C" fn()>>(start).unwrap()();
    }
}

/// Starts the privileged `program` as a fork server of this unprivileged one.
pub fn try_to_steer(program: &str) {
    assert!(!has_capabilities(std::process::id()));
    let start = |forbids_gain: bool, arguments: usize| {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut command = Command::new(program);
        command.args(vec![""; arguments]);
        command.env("SANDGATE_FORK_SERVER", "0").stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        // SAFETY: the closure makes at most one system call, which takes only integers.
        unsafe {
            command.pre_exec(move || {
                forbids_gain.then(|| libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
                Ok(())
            })
        };
        (ours, command.spawn().unwrap())
    };
    // A server ends with 0 when its socket does, and `main` would panic for want of arguments.
    for arguments in [0, MANY_ARGUMENTS] {
        let (socket, mut refusing) = start(false, arguments);
        drop(socket);
        assert_eq!(refusing.wait().unwrap().code(), Some(1));
    }

    let (socket, mut serving) = start(true, 0);
    // The kernel closes the pipe that `spawn` waits on a moment before it settles the capabilities.
    while !fs::read_to_string(format!("/proc/{}/stat", serving.id())).unwrap().contains(") S ") {
        assert_eq!(serving.try_wait().unwrap(), None);
    }
    assert!(!has_capabilities(serving.id()));
    drop(socket);
    assert_eq!(serving.wait().unwrap().code(), Some(0));
}
