//! The start of a server that is a fork of the host.

use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use nix::unistd::{Pid, setpgid, setsid};
use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::guest;
use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::maps;
use sandgate_core::os::memfd::FILE_NAME;
use sandgate_core::os::opening::open_name;
use sandgate_core::os::process::{become_guest_image, exit_now};

use super::{handshake, stdio};
use crate::options::Origin;
use crate::sys::{c_library, c_stdio, descriptor};

/// Serves as a fork server in a forked copy of the host.
///
/// # Safety
/// Call it only in the child of a fork, while that has one thread.
pub unsafe fn run_forked(
    socket: UnixStream,
    environment: &[(OsString, OsString)],
    origin: Origin,
    shares_session: bool,
) -> ! {
    skip_inherited_exit_handlers();
    become_guest_image();
    // Output that the host could not flush goes nowhere from here.
    stdio::discard_output();
    let _ = if shares_session { setpgid(Pid::this(), Pid::this()) } else { setsid().map(drop) };
    c_stdio::try_flush_stdout();
    // SAFETY: no other thread can read the environment, and this one never returns to the code that
    // owns the descriptors and mappings that are taken away.
    let withheld = unsafe {
        // Not through std, whose lock another thread may have held at the fork.
        libc::clearenv();
        for (name, value) in environment {
            if let (Ok(name), Ok(value)) =
                (CString::new(name.as_bytes()), CString::new(value.as_bytes()))
            {
                libc::setenv(name.as_ptr(), value.as_ptr(), 1);
            }
        }
        withhold_the_hosts_files(socket.as_raw_fd(), origin)
    };
    handshake::run_server(socket, || withheld)
}

/// `exit` runs the newest handler first, so this one comes after a guest's own and before the
/// host's.
fn skip_inherited_exit_handlers() {
    c_library::at_exit_with_code(|code| {
        c_stdio::flush_all();
        let text = "exited, with a code that musl does not tell in a fork of the host";
        exit_now(code.unwrap_or_else(|| guest::fail(&Cause::new(FaultKind::Exit, text))))
    });
}

/// Shared buffers reach a guest only as arguments, with the access that was granted. Through any
/// other shared mapping, a wild write would change the host or its files.
///
/// # Safety
/// Nothing in this process may use the descriptors and mappings that it inherited, but `socket`.
unsafe fn withhold_the_hosts_files(socket: RawFd, origin: Origin) -> io::Result<()> {
    let ours = [b"/memfd:", FILE_NAME.as_bytes()].concat();
    let is_withheld = |mapping: &&maps::MapsEntry| {
        mapping.path.as_os_str().as_bytes() == ours
            || (origin == Origin::Fork && mapping.is_shared && mapping.is_writable)
    };
    for buffer in maps::mappings()?.iter().filter(is_withheld) {
        // SAFETY: the kernel has just listed the range, and the caller has given it up.
        drop(unsafe { Mapping::own(buffer.range.start, buffer.range.len()) });
    }
    // The numbers stay taken, so that a `File` in the copied memory fails instead of reaching
    // whatever is opened next.
    let useless = open_name("/dev/null", 0)?;
    let is_ours = |number: RawFd| {
        std::fs::read_link(format!("/proc/self/fd/{number}"))
            .is_ok_and(|file| file.as_os_str().as_bytes().starts_with(&ours))
    };
    for number in descriptor::list_open()? {
        if ![1, 2, socket].contains(&number) && (origin == Origin::Fork || is_ours(number)) {
            // SAFETY: the caller has given the descriptor up.
            unsafe { libc::dup2(useless.as_raw_fd(), number) };
        }
    }
    Ok(())
}
