//! The calls that a template's filter admits beyond a worker's. A worker that it forks needs them to
//! set itself up, and then gives them up. None allocates or sets `errno`, unless it says so.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::RawFd;

use nix::unistd::ForkResult;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, syscall};
use sandgate_core::policy::supervise::Syscall;

use super::c_library::{FORK_FLAGS, is_fork};
use super::descriptor::marked_number;
use super::socket;

/// Takes the place of the usual mark in these calls.
pub const TEMPLATE_MARK: u32 = 0x7e3a_91c5;

/// The ways in which [`open`] may open a file.
pub const TO_READ: i32 = libc::O_RDONLY | libc::O_CLOEXEC;
pub const TO_NAME: i32 = libc::O_PATH | libc::O_CLOEXEC;

/// # Safety
/// The call must be sound with these arguments.
unsafe fn issue<const N: usize>(number: i64, args: [usize; N]) -> Result<usize, Errno> {
    let mut all = [0, 0, 0, 0, 0, TEMPLATE_MARK as usize];
    all[..N].copy_from_slice(&args);
    // SAFETY: passed on to the caller.
    unsafe { syscall::plain(number, all) }
}

/// libc's `fork`, with its handlers. Its system call is trapped. This may allocate, and set `errno`.
pub fn fork() -> Result<ForkResult, Errno> {
    // SAFETY: a template has been seen to have one thread, so the child finds no lock held.
    unsafe { nix::unistd::fork() }.map_err(|errno| errno as Errno)
}

/// Carries out that call, so that the child is the server's.
pub fn fork_sibling(call: &Syscall) -> Result<usize, Errno> {
    assert!(is_fork(call));
    let [_, _, third, fourth, fifth, _] = call.args;
    let args = [(FORK_FLAGS | libc::CLONE_PARENT) as usize, 0, third, fourth, fifth];
    // SAFETY: it is the guest's own `fork`, but for who hears of the child's end.
    unsafe { issue(libc::SYS_clone, args) }
}

/// Has the kernel kill this process when its parent ends.
pub fn end_with_parent() -> Result<(), Errno> {
    let args = [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize];
    // SAFETY: the call takes only integers.
    unsafe { issue(libc::SYS_prctl, args) }.map(drop)
}

/// Opens a file without the broker. Landlock leaves only `/proc` and `/dev/null` to read.
pub fn open(path: &CStr, flags: i32) -> Result<Descriptor, Errno> {
    let args = [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags as usize];
    // SAFETY: the kernel only reads the path, and the descriptor is new.
    unsafe { Ok(Descriptor::own(issue(libc::SYS_openat, args)?)) }
}

/// Where the file at `number` really is, whatever the guest is shown. This allocates.
pub fn real_path(number: RawFd) -> io::Result<Vec<u8>> {
    let link = CString::new(format!("/proc/self/fd/{number}"))?;
    let mut path = vec![0; libc::PATH_MAX as usize];
    let args =
        [libc::AT_FDCWD as usize, link.as_ptr() as usize, path.as_mut_ptr() as usize, path.len()];
    // SAFETY: the kernel reads the link's name, and writes within `path`.
    let len = unsafe { issue(libc::SYS_readlinkat, args) }.map_err(io::Error::from_raw_os_error)?;
    path.truncate(len);
    Ok(path)
}

/// Makes the hidden `number` refer to what `other` does.
pub fn replace_hidden(number: RawFd, other: Descriptor) -> Result<(), Errno> {
    let args = [marked_number(other.number() as RawFd), number as usize, libc::O_CLOEXEC as usize];
    // SAFETY: the call takes only integers, and no value owns a hidden descriptor.
    unsafe { issue(libc::SYS_dup3, args) }.map(drop)
}

/// Sends a byte with `descriptor`.
pub fn send_descriptor(socket: RawFd, descriptor: &Descriptor) -> Result<(), Errno> {
    socket::send_with_mark(TEMPLATE_MARK, socket, [&[0], &[]], &[descriptor.number() as RawFd])
}

/// Adds the Landlock ruleset at `number`, for good.
pub fn restrict_files(number: RawFd) -> Result<(), Errno> {
    // SAFETY: the call takes only integers.
    unsafe { issue(libc::SYS_landlock_restrict_self, [number as usize]) }.map(drop)
}

/// Adds a seccomp filter, for good.
pub fn add_filter(filter: &[libc::sock_filter]) -> Result<(), Errno> {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let (option, mode) = (libc::PR_SET_SECCOMP as usize, libc::SECCOMP_MODE_FILTER as usize);
    // SAFETY: the kernel only reads the program, which outlives the call.
    unsafe { issue(libc::SYS_prctl, [option, mode, &raw const program as usize]) }.map(drop)
}
