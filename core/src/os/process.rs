//! Facts about this process, and its start and end.

use std::ffi::{c_int, c_ulong};
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::syscall::{self, Errno};

/// A fork or exit handler.
pub type Handler = extern "C" fn();

// None of these has a precondition. A library that holds sandgate stays loaded once it has a guest,
// and glibc drops the handlers of one that is unloaded before.
unsafe extern "C" {
    // Not rustix's, which asks the kernel and so gets the host's vector in an `mpk` guest.
    safe fn getauxval(tag: c_ulong) -> c_ulong;
    safe fn _exit(code: c_int) -> !;
    safe fn atexit(handler: Handler) -> c_int;
    safe fn pthread_atfork(
        before: Option<Handler>,
        in_parent: Option<Handler>,
        in_child: Option<Handler>,
    ) -> c_int;
}

static IS_GUEST_IMAGE: AtomicBool = AtomicBool::new(false);

/// Whether this whole copy of the program is a guest, or a server that forks guests.
#[inline]
pub fn is_guest_image() -> bool {
    IS_GUEST_IMAGE.load(Relaxed)
}

/// Marks this copy of the program as a guest.
pub fn become_guest_image() {
    IS_GUEST_IMAGE.store(true, Relaxed);
}

/// An entry of the auxiliary vector, or 0.
pub fn auxiliary(tag: u64) -> usize {
    getauxval(tag) as usize
}

/// Whether the program runs set-uid or with other rights that its caller lacks.
pub fn is_privileged_start() -> bool {
    auxiliary(libc::AT_SECURE) != 0
}

/// Whether the program was started with another effective user or group than its real one.
pub fn is_set_id_start() -> bool {
    auxiliary(libc::AT_UID) != auxiliary(libc::AT_EUID)
        || auxiliary(libc::AT_GID) != auxiliary(libc::AT_EGID)
}

/// Whether this thread is not root's, and yet may use capabilities. A filter may kill for `capget`,
/// so this asks `/proc`.
pub fn is_user_with_capabilities() -> bool {
    let is_empty = |set: String| set.bytes().all(|digit| digit == b'0');
    !nix::unistd::geteuid().is_root() && !status_field("CapPrm:").is_some_and(is_empty)
}

/// The kernel's id of the calling thread. It cannot fail, so `errno` stays.
pub fn thread_id() -> i32 {
    nix::unistd::gettid().as_raw()
}

/// The kernel's major and minor version.
pub fn kernel_version() -> (u32, u32) {
    let Ok(names) = nix::sys::utsname::uname() else { return (0, 0) };
    let release = names.release().to_string_lossy();
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Ends the process, and runs none of the program's handlers.
pub fn exit_now(code: i32) -> ! {
    _exit(code)
}

/// Has `exit` run `handler`.
pub fn at_exit(handler: Handler) {
    atexit(handler);
}

/// Has `fork` run these. They must not fork, and glibc runs them outside its allocator's locks.
pub fn at_fork(
    before: Option<Handler>,
    in_parent: Option<Handler>,
    in_child: Handler,
) -> io::Result<()> {
    match pthread_atfork(before, in_parent, Some(in_child)) {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// This thread's `status` in `/proc`.
pub(super) fn thread_status() -> io::Result<Vec<u8>> {
    // The file claims to be empty, so `fs::read` would take it in eight small steps.
    let mut status = Vec::with_capacity(4096);
    std::fs::File::open("/proc/thread-self/status")?.take(u64::MAX).read_to_end(&mut status)?;
    Ok(status)
}

fn status_field(name: &str) -> Option<String> {
    let status = thread_status().ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
}

/// How many more bytes of addresses `RLIMIT_AS` lets this process map.
pub fn address_space_left() -> usize {
    let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::As).current else {
        return usize::MAX;
    };
    let used = status_field("VmSize:").and_then(|size| size.strip_suffix(" kB")?.parse().ok());
    (limit as usize).saturating_sub(used.unwrap_or(0usize) << 10)
}

/// This thread's umask, or the strictest that is of any use if `/proc` does not tell. The system
/// call could read it only by changing it for a moment.
pub fn umask() -> u32 {
    status_field("Umask:").and_then(|digits| u32::from_str_radix(&digits, 8).ok()).unwrap_or(0o077)
}

/// In a guest: a `write` whose descriptor has an upper half, for its backend to see.
pub fn write_to_supervisor(descriptor: usize, bytes: &[u8]) -> Result<usize, Errno> {
    // SAFETY: the call only reads the slice.
    unsafe { syscall::plain(libc::SYS_write, [descriptor, bytes.as_ptr() as usize, bytes.len()]) }
}
