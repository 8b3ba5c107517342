//! Looks for what a worker has kept of a loan, without taking its word for anything.
//!
//! The worker is stopped meanwhile, so it cannot move a descriptor out of sight. Stopping also takes
//! its threads out of the calls that they wait in, which then start again with what is open now.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sandgate_core::os::maps::parse_mappings;
use sandgate_core::policy::files::{Leftover, Recall, number_after};

use crate::wait::{self, RESPONSE_TIMEOUT};

/// About as long as it takes to stop a thread that sleeps on another processor.
const PATIENCE: Duration = Duration::from_micros(200);

/// Lets the worker go on when it is dropped.
struct Stopped(Pid);

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill(self.0, Signal::SIGCONT);
    }
}

/// `requests` is the broker's end of their socket.
pub fn inspect(
    worker_id: i32,
    requests: BorrowedFd<'_>,
    recall: &Recall<'_>,
) -> io::Result<Option<Leftover>> {
    if fs::read_link("/proc/self")?.as_os_str() != &*std::process::id().to_string() {
        return Err(io::Error::other("/proc belongs to another pid namespace"));
    }
    let (process, worker) = (format!("/proc/{worker_id}"), Stopped(Pid::from_raw(worker_id)));
    kill(worker.0, Signal::SIGSTOP)?;
    let before = await_stop(&process)?;
    // The answer to such a request could be a new descriptor for the same file.
    let own = read(&format!("/proc/self/fdinfo/{}", requests.as_raw_fd()))?;
    let found = match number_after("scm_fds:", &String::from_utf8_lossy(&own), 10)? {
        0 => look(&process, recall),
        _ => Ok(Some(Leftover::InUse)),
    };
    // A timer of its own can let it go on, and stop it again.
    if stopped_threads(&process)? == Some(before) { found } else { Ok(Some(Leftover::InUse)) }
}

fn look(process: &str, recall: &Recall<'_>) -> io::Result<Option<Leftover>> {
    let mut has_queued = false;
    for number in numbers_in(&format!("{process}/fd"))? {
        if fs::metadata(format!("{process}/fd/{number}"))?.file_type().is_socket() {
            // Only local sockets have this line. The caller has seen that this kernel prints it.
            let facts = read(&format!("{process}/fdinfo/{number}"))?;
            let queued = number_after("scm_fds:", &String::from_utf8_lossy(&facts), 10);
            has_queued |= queued.is_ok_and(|count| count != 0);
        }
        if let found @ Some(_) = recall.check_descriptor(process, number)? {
            return Ok(found);
        }
    }
    let mapped = recall.check_mappings(&parse_mappings(&read(&format!("{process}/maps"))?));
    Ok(mapped.or(has_queued.then_some(Leftover::InUse)))
}

/// Each thread's id, and how often it has left a processor.
type Threads = Vec<(usize, u64)>;

fn await_stop(process: &str) -> io::Result<Threads> {
    let look = || stopped_threads(process).transpose();
    let stopped = wait::eagerly(PATIENCE, (), |may_sleep| {
        let mut found = look();
        if may_sleep && found.is_none() {
            wait::with_backoff(RESPONSE_TIMEOUT, |_| {
                found = look();
                found.is_some()
            });
        }
        found.ok_or(())
    });
    stopped.unwrap_or_else(|()| Err(io::Error::other("it does not stop")))
}

/// `None` unless all are stopped.
fn stopped_threads(process: &str) -> io::Result<Option<Threads>> {
    let mut threads = Vec::new();
    for id in numbers_in(&format!("{process}/task"))? {
        let status = match read(&format!("{process}/task/{id}/status")) {
            Err(error) if has_ended(&error) => return Ok(None),
            status => String::from_utf8_lossy(&status?).into_owned(),
        };
        // The kernel escapes a line break in the thread's name. A tracer makes the letter a small one.
        if !status.contains("\nState:\tT") && !status.contains("\nState:\tt") {
            return Ok(None);
        }
        let count = |name| number_after(name, &status, 10);
        let switches =
            count("\nvoluntary_ctxt_switches:")? + count("\nnonvoluntary_ctxt_switches:")?;
        threads.push((id, switches));
    }
    if threads.is_empty() { Err(ErrorKind::NotFound.into()) } else { Ok(Some(threads)) }
}

fn has_ended(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

fn numbers_in(directory: &str) -> io::Result<Vec<usize>> {
    let number = |entry: fs::DirEntry| entry.file_name().to_str()?.parse().ok();
    fs::read_dir(directory)?
        .map(|entry| number(entry?).ok_or(ErrorKind::InvalidData.into()))
        .collect()
}

/// `fs::read` would ask for a size that `/proc` does not give, and then start with small steps.
fn read(path: &str) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(8 << 10);
    File::open(path)?.take(u64::MAX).read_to_end(&mut text).map(|_| text)
}
