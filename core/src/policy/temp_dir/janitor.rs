//! A process that deletes a directory if this one is killed.
//!
//! It is a shell. A fork would keep a copy of all the host's memory, and a child that shared the
//! memory would keep privileges that the host drops later.

use std::ffi::CString;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::SigSet;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

const SCRIPT: &std::ffi::CStr = cr#"trap '' HUP INT TERM; cd /; read -r line
[ -d "$1" ] && { chmod -R u+rwx "$1"; rm -rf "$1"; }"#;

pub struct Janitor {
    id: Pid,
    /// The shell waits for its end.
    socket: UnixStream,
    parent: u32,
}

impl Janitor {
    pub fn start(directory: &Path) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut actions = PosixSpawnFileActions::init()?;
        for stream in 0..=2 {
            actions.add_dup2(theirs.as_raw_fd(), stream)?;
        }
        // It must keep none of the host's files open.
        for entry in std::fs::read_dir("/proc/thread-self/fd")? {
            if let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() {
                actions.add_close(number)?;
            }
        }
        let mut attributes = PosixSpawnAttr::init()?;
        // In a session of its own, it outlives a signal to the host's group.
        let own_session = PosixSpawnFlags::from_bits_retain(libc::POSIX_SPAWN_SETSID as _);
        attributes.set_flags(own_session | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK)?;
        attributes.set_sigmask(&SigSet::empty())?;
        let directory = CString::new(directory.as_os_str().as_bytes())?;
        let arguments = [c"sh", c"-c", SCRIPT, c"sandgate-janitor", &directory];
        let id =
            posix_spawn(c"/bin/sh", &actions, &attributes, &arguments, &[c"PATH=/usr/bin:/bin"])?;
        Ok(Self { id, socket, parent: std::process::id() })
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if self.parent == std::process::id() {
            let _ = self.socket.shutdown(Shutdown::Both);
            while waitpid(self.id, None) == Err(nix::Error::EINTR) {}
        }
    }
}
