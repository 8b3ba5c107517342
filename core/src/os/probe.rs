//! Tries in a throw-away child process what might kill this one.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use super::mapping::{Mapping, page_size};
use super::process::kernel_version;
use super::signals::replace_mask;
use super::syscall;

/// Runs `work` in a child that has all signals blocked and leaves no core dump. What it returns is
/// the child's exit code.
///
/// # Safety
/// The child may share this process's memory, or have a copy of it with other threads' locks held.
/// So `work` may only make raw system calls, and must leave memory valid wherever it is killed.
pub unsafe fn in_child(work: &dyn Fn() -> c_int) -> io::Result<ExitStatus> {
    // SAFETY: passed on to the caller.
    unsafe { in_child_sharing(0, work) }
}

/// Whether this thread may make memory executable that has not been so before.
pub fn may_make_code() -> io::Result<bool> {
    let page = Mapping::private(page_size())?;
    let args = [page.start() as usize, page.size(), (libc::PROT_READ | libc::PROT_EXEC) as usize];
    // SAFETY: the child makes one raw system call, on a page that nothing uses.
    let status = unsafe { in_child(&|| syscall::plain(libc::SYS_mprotect, args).is_err().into()) };
    Ok(status?.success())
}

/// [`in_child`], with a child that also shares what these `CLONE_*` flags name.
///
/// # Safety
/// As for [`in_child`], and `work` must leave what is shared as this process expects it.
pub unsafe fn in_child_sharing(shared: c_int, work: &dyn Fn() -> c_int) -> io::Result<ExitStatus> {
    const STACK: usize = 64 << 10;
    extern "C" fn start(work: *mut c_void) -> c_int {
        // A limit of one byte also keeps a core dump from being piped to a program.
        let limit: [u64; 2] = [1, 1];
        let args = [0, libc::RLIMIT_CORE as usize, limit.as_ptr() as usize, 0];
        // SAFETY: the kernel only reads the limit, and the parent keeps `work` alive.
        unsafe {
            let _ = syscall::plain(libc::SYS_prlimit64, args);
            (*work.cast::<&dyn Fn() -> c_int>())()
        }
    }
    let stack = Mapping::private(STACK)?;
    // Sharing memory spares a large host the copy. But before 5.16 a crash ended all who shared it.
    let flags = if kernel_version() >= (5, 16) { libc::CLONE_VM | libc::CLONE_VFORK } else { 0 };
    let mut status = 0;
    // No handler of the host's may run in the child.
    let mask = replace_mask(u64::MAX);
    // SAFETY: the child runs on its own stack, while this thread waits or in its own copy of
    // memory. It sends no signal when it ends, so only this code can reap it.
    let reaped = unsafe {
        let (top, work) = (stack.start().add(STACK), (&raw const work).cast_mut());
        syscall::check(libc::clone(start, top.cast(), flags | shared, work.cast()))
            .and_then(|child| syscall::check(libc::waitpid(child, &mut status, libc::__WALL)))
    };
    replace_mask(mask);
    reaped.map(|_| ExitStatus::from_raw(status))
}
