//! Measures a worker's memory through its `status` file in `/proc`.
//!
//! The host keeps the file open, so a sample needs no free descriptor. Under `hidepid` only the
//! worker can look the file up, and Landlock does not let it read there. So it sends the host a
//! descriptor that only names the file, before any call has run, and the host opens that.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::sys::socket::MsgFlags;

use crate::sys;

pub struct MemorySampler {
    status: File,
    /// The memory that is not the worker's own doing.
    baseline: usize,
    is_hostile: bool,
    /// What the last sample has shown.
    has_threads: AtomicBool,
}

impl MemorySampler {
    /// Call it once the worker is ready. `baseline` is what does not count, or else all that it has.
    pub fn accept(
        socket: &UnixStream,
        baseline: Option<usize>,
        is_hostile: bool,
    ) -> io::Result<Self> {
        let received = sys::socket::receive(socket.as_raw_fd(), &mut [0], MsgFlags::MSG_DONTWAIT);
        let name = received.ok().and_then(|(_, mut files)| files.pop()).ok_or_else(|| {
            io::Error::other("its /proc/self/status is missing, or no descriptor is free")
        })?;
        let status = File::open(format!("/proc/thread-self/fd/{}", name.as_raw_fd()))?;
        let mut sampler = Self { status, baseline: 0, is_hostile, has_threads: true.into() };
        let first = sampler.sample()?.ok_or_else(|| io::Error::other("it has ended"))?;
        sampler.baseline = baseline.unwrap_or(first);
        Ok(sampler)
    }

    pub fn baseline(&self) -> usize {
        self.baseline
    }

    /// Between calls a worker's main thread only waits, unless hostile code has it.
    pub fn can_work_while_idle(&self) -> bool {
        self.is_hostile || self.has_threads.load(SeqCst)
    }

    /// The bytes in use, or `None` once the worker's main thread has ended.
    pub fn sample(&self) -> io::Result<Option<usize>> {
        // All in one read, since another thread's sample would replace the text between two.
        let mut text = vec![0; 4096];
        loop {
            match self.status.read_at(&mut text, 0) {
                Ok(len) if len < text.len() => {
                    let used = bytes_in(&text[..len])?;
                    let is_alone =
                        text[..len].split(|byte| *byte == b'\n').any(|it| it == b"Threads:\t1");
                    self.has_threads.store(!is_alone, SeqCst);
                    return Ok(used.map(|used| used.saturating_sub(self.baseline)));
                }
                Ok(len) => text.resize(2 * len, 0),
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

/// Private pages and page tables.
fn bytes_in(status: &[u8]) -> io::Result<Option<usize>> {
    let field = |name: &str| {
        status.split(|byte| *byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))
    };
    let bytes = |name: &str| {
        let kib = field(name).and_then(|value| {
            std::str::from_utf8(value).ok()?.strip_suffix("kB")?.trim().parse::<usize>().ok()
        });
        kib.map(|kib| kib << 10).ok_or_else(|| io::Error::other(format!("/proc shows no {name}")))
    };
    match field("VmSize:") {
        Some(_) => Ok(Some(bytes("RssAnon:")? + bytes("VmPTE:")?)),
        None => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_figure_is_an_error_and_not_zero() {
        let whole = b"Name:\t\xff\nVmSize:\t 90 kB\nRssAnon:\t  8 kB\nVmPTE:\t  4 kB\n";
        assert_eq!(bytes_in(whole).unwrap(), Some(12 << 10));
        assert!(bytes_in(b"VmSize:\t 90 kB\nRssAnon:\t  8 kB\n").is_err());
        assert_eq!(bytes_in(b"State:\tZ (zombie)\n").unwrap(), None);
    }
}
