//! What a snapshot's function has left open or mapped, which a fork alone would have workers share.
//!
//! This runs between calls as the guest's own code would, so its calls on paths go to the broker.

use std::ffi::CString;
use std::fs;
use std::io::{self, Read};
use std::os::fd::{AsFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::SeqCst;

use rustix::fs::{Mode, OFlags, SeekFrom, fcntl_getfl, fcntl_setfl, fstat, seek, tell};
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::snapshot::{self, THREAD_GRACE};
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::maps::{self, MapsEntry};

use super::files::HAS_CHANGED_BROKER;
use super::state::WorkerConfig;
use super::streams;
use crate::sys::descriptor::{self, FileId};
use crate::sys::template::{self, TO_READ};
use crate::wait;

/// What a worker has before any function has run. That is the server's doing, and is left alone.
pub struct Inherited {
    descriptors: Vec<(RawFd, FileId)>,
    /// The inodes behind its shared mappings, the mailbox among them.
    shared_memory: Vec<u64>,
}

impl Inherited {
    /// Call it before the filter is in place.
    pub fn note(config: &WorkerConfig) -> io::Result<Self> {
        let numbers = (0..config.descriptors.limit).filter(|number| !matches!(number, 1 | 2));
        let descriptors = numbers.filter_map(|it| Some((it, descriptor::file_id(it).ok()?)));
        let shared = maps::mappings()?.into_iter().filter(|mapping| mapping.is_shared);
        Ok(Self {
            descriptors: descriptors.collect(),
            shared_memory: shared.map(|mapping| mapping.inode).collect(),
        })
    }
}

/// An open file, and all the numbers that share its offset.
struct OpenFile {
    numbers: Vec<RawFd>,
    id: FileId,
    flags: OFlags,
    /// Not every device has one.
    offset: Option<u64>,
}

#[derive(Default)]
pub struct Leftovers {
    files: Vec<OpenFile>,
    has_mapped_file: bool,
    /// Whether 0 is still `/dev/null`, which a worker opens more quickly by itself.
    pub has_first_stdin: bool,
    /// The numbers that are copies of stdout or stderr, each with its stream.
    pub copies: Vec<(RawFd, usize)>,
    /// The working directory and the umask, if they may have been changed.
    pub broker_state: Option<(CString, Mode)>,
}

pub fn failed(error: impl Into<io::Error>) -> Box<Cause> {
    Cause::unavailable("keep what the snapshot's function has left", error.into())
}

impl Leftovers {
    /// Refuses what cannot be carried over.
    pub fn find(config: &WorkerConfig, inherited: &Inherited) -> Outcome<Self> {
        wait::with_backoff(THREAD_GRACE, |_| !matches!(other_threads(), Ok(1..)));
        if let count @ 1.. = other_threads().map_err(failed)? {
            return Err(snapshot::threads_left(count));
        }
        let mut found = Self::default();
        let numbers = (0..config.descriptors.limit).filter(|number| descriptor::is_open(*number));
        for number in Vec::from_iter(numbers) {
            found.add_descriptor(number, inherited)?;
        }
        let mappings = maps::parse_mappings(&read_own(c"/proc/self/maps").map_err(failed)?);
        let is_new = |it: &&MapsEntry| it.is_shared && !inherited.shared_memory.contains(&it.inode);
        if let Some(mapping) = mappings.iter().filter(is_new).find(|it| !is_of_named_file(it)) {
            return Err(snapshot::shared_memory_left(mapping.range.start));
        }
        found.has_mapped_file = mappings.iter().any(|mapping| is_new(&mapping));
        if HAS_CHANGED_BROKER.load(SeqCst) {
            found.broker_state = Some(broker_state()?);
        }
        Ok(found)
    }

    /// Whether a worker starts with a file through which it could write or lock.
    pub fn has_files(&self) -> bool {
        self.has_mapped_file || !self.files.is_empty()
    }

    fn add_descriptor(&mut self, number: RawFd, inherited: &Inherited) -> Outcome<()> {
        if let Some(stream) = streams::behind(number) {
            self.copies.extend((!streams::is_placeholder(number)).then_some((number, stream)));
            return Ok(());
        }
        let (file, id) = (copy_of(number)?, descriptor::file_id(number).map_err(from_errno)?);
        let (status, flags) = (fstat(&file).map_err(failed)?, fcntl_getfl(&file).map_err(failed)?);
        if inherited.descriptors.contains(&(number, id)) {
            let is_stdin = number == 0 && !flags.intersects(OFlags::ACCMODE | OFlags::NONBLOCK);
            self.has_first_stdin |= is_stdin;
            if number != 0 || is_stdin {
                return Ok(());
            }
        }
        let kind =
            |is_temp| snapshot::unshareable_kind(status.st_mode, status.st_nlink as _, is_temp);
        if let Some(kind) = kind(false).or(kind(kind(false).is_none() && is_in_temp_dir(number)?)) {
            return Err(snapshot::descriptor_left(number, kind));
        }
        // It has no offset, and can hold no lock.
        if flags.contains(OFlags::PATH) {
            return Ok(());
        }
        for other in self.files.iter_mut().filter(|other| other.id == id) {
            if is_same_opening(&file, &copy_of(other.numbers[0])?, flags).map_err(failed)? {
                other.numbers.push(number);
                return Ok(());
            }
        }
        // A mapping of the file would keep its locks in force.
        descriptor::unlock(&file);
        self.files.push(OpenFile { numbers: vec![number], id, flags, offset: tell(&file).ok() });
        Ok(())
    }

    /// Opens each file afresh at its numbers, so that the next worker has an offset of its own.
    pub fn reopen_files(&self) -> Outcome<()> {
        for OpenFile { numbers, flags, offset, .. } in &self.files {
            let reopen = || -> io::Result<()> {
                let (link, flags) = (link_to(numbers[0]), *flags - OFlags::NOFOLLOW);
                let file = fs::File::from(rustix::fs::open(link, flags, Mode::empty())?);
                offset.map_or(Ok(0), |offset| seek(&file, SeekFrom::Start(offset)))?;
                let file = Descriptor::from(file);
                let replaced = numbers.iter().try_for_each(|it| descriptor::replace(*it, &file));
                replaced.map_err(io::Error::from_raw_os_error)
            };
            reopen().map_err(|error| {
                failed(io::Error::other(format!(
                    "descriptor {} cannot be opened again: {error}",
                    numbers[0]
                )))
            })?;
        }
        Ok(())
    }
}

fn from_errno(errno: i32) -> Box<Cause> {
    failed(io::Error::from_raw_os_error(errno))
}

fn copy_of(number: RawFd) -> Outcome<Descriptor> {
    descriptor::duplicate(number).map_err(from_errno)
}

fn link_to(number: RawFd) -> String {
    format!("/proc/self/fd/{number}")
}

fn read_own(path: &std::ffi::CStr) -> io::Result<Vec<u8>> {
    let file = template::open(path, TO_READ).map_err(io::Error::from_raw_os_error)?;
    let mut text = Vec::new();
    fs::File::from(file.as_fd().try_clone_to_owned()?).read_to_end(&mut text).map(|_| text)
}

fn other_threads() -> io::Result<usize> {
    let status = read_own(c"/proc/self/status")?;
    let status = String::from_utf8_lossy(&status);
    let field = status.lines().find_map(|line| line.strip_prefix("Threads:"));
    let count = field.and_then(|digits| digits.trim().parse::<usize>().ok()?.checked_sub(1));
    count.ok_or_else(|| io::Error::other("/proc shows no count of threads"))
}

/// Only a guest's own `/tmp` is shown to it at another path than its real one.
fn is_in_temp_dir(number: RawFd) -> Outcome<bool> {
    let shown = fs::read_link(link_to(number)).map_err(failed)?;
    Ok(shown.as_os_str().as_bytes() != template::real_path(number).map_err(failed)?)
}

/// A file in the guest's own `/tmp` is listed by its real path, which the guest cannot reach.
fn is_of_named_file(mapping: &MapsEntry) -> bool {
    !mapping.is_deleted && fs::metadata(&mapping.path).is_ok_and(|it| it.ino() == mapping.inode)
}

/// Copies of one descriptor share its status flags.
fn is_same_opening(one: &Descriptor, other: &Descriptor, flags: OFlags) -> io::Result<bool> {
    let before = fcntl_getfl(other)?;
    fcntl_setfl(one, flags ^ OFlags::NONBLOCK)?;
    let after = fcntl_getfl(other)?;
    fcntl_setfl(one, flags)?;
    Ok(before != after)
}

fn broker_state() -> Outcome<(CString, Mode)> {
    let directory = rustix::fs::open(".", OFlags::PATH, Mode::empty()).map_err(failed)?;
    if is_in_temp_dir(std::os::fd::AsRawFd::as_raw_fd(&directory))? {
        return Err(snapshot::working_directory_in_temp_dir());
    }
    let path = std::env::current_dir().map_err(failed)?.into_os_string().into_vec();
    let umask = rustix::process::umask(Mode::empty());
    rustix::process::umask(umask);
    Ok((CString::new(path).map_err(failed)?, umask))
}
