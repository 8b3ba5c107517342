//! Keeps sandgate's descriptors off the numbers 0 to 2 in a host that has closed those.
//!
//! A guest's output goes to whatever the host has at 1 and 2. Moving a new descriptor away
//! afterwards would leave a moment in which it could land there.

use std::io;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdin, stdout};

use super::fork::PerProcess;
use super::opening::open_name;
use super::{lock, process};

#[derive(Default)]
struct Placeholders {
    reservations: usize,
    /// They refuse reads and writes with `EBADF`, as a closed descriptor does.
    files: Vec<OwnedFd>,
}

/// While this lives, no new descriptor gets a standard number.
#[must_use]
pub struct ReservedStdio(Option<&'static Mutex<Placeholders>>);

impl ReservedStdio {
    /// Fills those that are free, until the last reservation is dropped.
    pub fn reserve() -> io::Result<Self> {
        static PLACEHOLDERS: PerProcess<Mutex<Placeholders>> = PerProcess::new();
        // A guest's numbers are its backend's concern.
        if process::is_guest_image() {
            return Ok(Self(None));
        }
        let placeholders = PLACEHOLDERS.get();
        lock(placeholders).reservations += 1;
        let reservation = Self(Some(placeholders));
        let streams = [stdin(), stdout(), stderr()];
        for _ in streams.into_iter().filter(|stream| fcntl_getfl(stream) == Err(Errno::BADF)) {
            let file = open_name("/", 0)?;
            if file.as_raw_fd() < 3 {
                lock(placeholders).files.push(file);
            }
        }
        Ok(reservation)
    }
}

impl Drop for ReservedStdio {
    fn drop(&mut self) {
        let Some(mut placeholders) = self.0.map(lock) else { return };
        placeholders.reservations -= 1;
        if placeholders.reservations != 0 {
            return;
        }
        for file in placeholders.files.drain(..) {
            // The host may have put a stream of its own there meanwhile.
            if !fcntl_getfl(&file).is_ok_and(|flags| flags.contains(OFlags::PATH)) {
                let _ = file.into_raw_fd();
            }
        }
    }
}
