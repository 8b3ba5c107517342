//! Installs seccomp filters, and finds the calls for which the host's own would kill it, as
//! systemd's do.
//!
//! A child makes each call behind a second filter that fails them all. Of two verdicts the kernel
//! takes the harsher, so the child dies where the host would, and no call is carried out.

use std::ffi::c_int;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::checkers::is_under_valgrind;
use super::mapping::SharedAtomics;
use super::probe;
use super::process::thread_status;
use super::syscall::{self, Errno};

/// Sets `no_new_privs`, which a filter needs.
pub fn forbid_new_privileges() -> Result<(), Errno> {
    rustix::thread::set_no_new_privs(true).map_err(rustix::io::Errno::raw_os_error)
}

/// Adds a filter to this thread, for good.
pub fn install(filter: &[libc::sock_filter]) -> Result<(), Errno> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let (option, mode) = (libc::PR_SET_SECCOMP as usize, libc::SECCOMP_MODE_FILTER as usize);
    // SAFETY: the kernel only reads the program, which outlives the call.
    unsafe { syscall::plain(libc::SYS_prctl, [option, mode, &raw const program as usize]) }
        .map(drop)
}

/// Those of `calls` for which this thread would be killed, if their arguments were zero.
pub fn fatal_among(calls: impl IntoIterator<Item = i64>) -> io::Result<Vec<i64>> {
    let mut fatal = Vec::new();
    // Valgrind makes calls of its own in the child, and could not go on behind the second filter.
    if !may_be_filtered() || is_under_valgrind() {
        return Ok(fatal);
    }
    // The child needs `exit` to end.
    let mut calls: Vec<i64> = calls.into_iter().filter(|call| *call != libc::SYS_exit).collect();
    calls.sort_unstable();
    calls.dedup();
    let begun = &*SharedAtomics::<AtomicUsize>::new()?;
    let mut rest = &calls[..];
    loop {
        begun.store(0, SeqCst);
        // SAFETY: this is the child, and it makes only raw system calls and atomic stores.
        let status = unsafe { probe::in_child(&|| make_calls(rest, begun)) }?;
        match (status.code(), status.signal(), begun.load(SeqCst)) {
            (Some(0), ..) => return Ok(fatal),
            (Some(errno), ..) => return Err(io::Error::from_raw_os_error(errno)),
            (_, Some(libc::SIGSYS), count @ 1..) => {
                fatal.push(rest[count - 1]);
                rest = &rest[count..];
            }
            _ => return Err(io::Error::other(format!("the probe ended with {status}"))),
        }
    }
}

/// `prctl` could tell too, but the filter may kill for that.
fn may_be_filtered() -> bool {
    let Ok(status) = thread_status() else { return true };
    let mut lines = status.split(|byte| *byte == b'\n');
    lines.any(|line| line.strip_prefix(b"Seccomp:").is_some_and(|mode| mode.trim_ascii() != b"0"))
}

/// Returns 0, or the errno with which the second filter was refused.
///
/// # Safety
/// The thread can do nothing but exit afterwards.
unsafe fn make_calls(calls: &[i64], begun: &AtomicUsize) -> c_int {
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, libc::SYS_exit as u32, 1),
        step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
        step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ];
    if let Err(errno) = forbid_new_privileges().and_then(|()| install(&filter)) {
        return errno;
    }
    for call in calls {
        begun.fetch_add(1, SeqCst);
        // SAFETY: the filter keeps the kernel from carrying it out.
        unsafe { syscall::raw(*call, [0; 6]) };
    }
    0
}
