//! Starts, signals, reaps and ends processes.

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::{io, ptr};

use nix::sys::signal::Signal;
use nix::sys::wait::WaitPidFlag;
use nix::unistd::{ForkResult, Gid, Pid, Uid};
use rustix::process::{PidfdFlags, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid};
use sandgate_core::os::process::{exit_now, is_user_with_capabilities};
use sandgate_core::os::{Errno, syscall};

use super::credentials::clear_capabilities;

unsafe extern "C" {
    // It writes only through the reference. nix's drops the status of a death by a real-time
    // signal.
    safe fn waitpid(id: libc::pid_t, status: &mut c_int, flags: c_int) -> libc::pid_t;
}

/// Reaps a child, and returns whether it is gone. `status` gets its wait status, and stays as it is
/// if someone else has reaped it. This may set `errno`.
pub fn reap(child: Pid, status: &mut i32, flags: WaitPidFlag) -> bool {
    waitpid(child.as_raw(), status, flags.bits()) != 0
}

/// Whether `id` is a child of this process that has not been reaped.
pub fn is_child(id: Pid) -> bool {
    let only_ask = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let id = Some(id.as_raw()).filter(|id| *id > 0).and_then(rustix::process::Pid::from_raw);
    id.is_some_and(|id| waitid(WaitId::Pid(id), only_ask).is_ok())
}

/// `PR_SET_DUMPABLE` with the mark.
pub fn set_dumpable(is_dumpable: bool) -> Result<(), Errno> {
    let args = [libc::PR_SET_DUMPABLE as usize, is_dumpable.into()];
    // SAFETY: the call takes only integers, and changes no memory.
    unsafe { syscall::marked(libc::SYS_prctl, args) }.map(drop)
}

/// A fork that runs no handlers. The parent gets `exit_signal` when the child ends.
///
/// # Safety
/// Other threads' locks stay held in the child, the allocator's among them, and libc does not know
/// of it. So it may do only what a signal handler may, and must end without returning.
pub unsafe fn raw_fork(exit_signal: Option<Signal>) -> Result<ForkResult, Errno> {
    let flags = exit_signal.map_or(0, |signal| signal as usize);
    // SAFETY: with no other flag the child has its own copy of memory, and the caller answers for
    // it.
    Ok(match unsafe { syscall::plain(libc::SYS_clone, [flags]) }? {
        0 => ForkResult::Child,
        id => ForkResult::Parent { child: Pid::from_raw(id as i32) },
    })
}

/// Executes `program` in a child with a session of its own, with `no_new_privs`, and with any
/// `identity` as its real, effective and saved ids. Only root's keeps capabilities. It gets each of
/// `passed` at the number beside it. A child that fails exits with the errno.
pub fn spawn_without_gain(
    identity: Option<(Uid, Gid)>,
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    passed: &[(OwnedFd, RawFd)],
) -> io::Result<Pid> {
    let pointers = |strings: &[CString]| -> Vec<*const c_char> {
        strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
    };
    let must_clear = is_user_with_capabilities();
    let (arguments, environment) = (pointers(arguments), pointers(environment));
    // SAFETY: the child makes only raw system calls and never returns, so nothing in it misses the
    // descriptors that it replaces. Both arrays end in null and point to live strings.
    unsafe {
        let execute = || {
            for (descriptor, number) in passed {
                syscall::plain(
                    libc::SYS_dup3,
                    [descriptor.as_raw_fd() as usize, *number as usize],
                )?;
            }
            syscall::plain(libc::SYS_setsid, [])?;
            if let Some((user, group)) = identity {
                syscall::plain(libc::SYS_setresgid, [group.as_raw() as usize; 3])?;
                syscall::plain(libc::SYS_setresuid, [user.as_raw() as usize; 3])?;
            }
            if must_clear {
                clear_capabilities()
                    .map_err(|error| error.raw_os_error().unwrap_or(libc::EPERM))?;
            }
            syscall::plain(libc::SYS_prctl, [libc::PR_SET_NO_NEW_PRIVS as usize, 1])?;
            let lists = [arguments.as_ptr() as usize, environment.as_ptr() as usize];
            syscall::plain(libc::SYS_execve, [program.as_ptr() as usize, lists[0], lists[1]])
        };
        match raw_fork(Some(Signal::SIGCHLD)).map_err(io::Error::from_raw_os_error)? {
            ForkResult::Child => exit_now(execute().err().unwrap_or(1)),
            ForkResult::Parent { child } => Ok(child),
        }
    }
}

/// Kernels before 5.3 have none, and a container may refuse them.
pub fn open_pidfd(id: Pid) -> Result<OwnedFd, Errno> {
    let id = rustix::process::Pid::from_raw(id.as_raw()).ok_or(libc::EINVAL)?;
    pidfd_open(id, PidfdFlags::empty()).map_err(rustix::io::Errno::raw_os_error)
}

pub fn kill_by_pidfd(pidfd: BorrowedFd<'_>) -> Result<(), Errno> {
    pidfd_send_signal(pidfd, rustix::process::Signal::KILL).map_err(rustix::io::Errno::raw_os_error)
}

/// Sleeps until a signal ends this child, or for a while if none comes.
pub fn await_death() -> ! {
    const SECONDS: u32 = 5;
    nix::unistd::sleep(SECONDS);
    exit_now(0)
}

/// Ends a worker, past its filter. None of the program's handlers runs.
pub fn exit_worker(code: i32) -> ! {
    loop {
        // SAFETY: the call takes an integer, and no thread outlives it.
        let _ = unsafe { syscall::marked(libc::SYS_exit_group, [code as usize]) };
    }
}
