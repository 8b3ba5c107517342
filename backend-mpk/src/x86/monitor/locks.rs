//! Serves the calls that lock files.

use std::ffi::c_int;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use sandgate_core::os::paths;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use super::numbers::reserve_stdio;
use crate::x86::domain::OpenFile;
use crate::x86::sys::descriptor::{FileFacts, facts_of};
use crate::x86::sys::locks::{FileLock, lock_open_file};

/// Whether a descriptor with these status flags may take a lock of this kind.
fn may_take(flags: c_int, request: &FileLock) -> bool {
    match flags & libc::O_ACCMODE {
        libc::O_RDONLY => !request.is(libc::F_WRLCK),
        libc::O_WRONLY => !request.is(libc::F_RDLCK),
        _ => true,
    }
}

/// Whether the kernel lists exactly this lock for the open file.
fn has_taken(file: &OpenFile, found: &FileLock) -> bool {
    let kind = if found.is(libc::F_RDLCK) { " READ " } else { " WRITE " };
    let range = match found.len {
        0 => format!(" {} EOF", found.start),
        len => format!(" {} {}", found.start, found.start + (len - 1)),
    };
    let listed =
        |line: &str| line.contains("OFDLCK") && line.contains(kind) && line.ends_with(&range);
    let _reserved = reserve_stdio();
    fs::read_to_string(format!("/proc/thread-self/fdinfo/{}", file.number()))
        .is_ok_and(|facts| facts.lines().any(listed))
}

impl Monitor<'_> {
    pub(super) fn flock(&self, call: &Syscall) -> Result<usize, Errno> {
        self.check_host_filter(call.number)?;
        self.held_file(call.args[0])?.note_flock();
        self.forward(call)
    }

    /// Serves `F_GETLK`, `F_SETLK` or `F_SETLKW`. `command` is its `F_OFD_*` counterpart.
    pub(super) fn lock_records(
        &self,
        real: usize,
        command: c_int,
        address: usize,
    ) -> Result<usize, Errno> {
        let (file, flags) = (self.held_file(real)?, self.status_flags(real)? as c_int);
        let asked: FileLock = self.domain.memory.read_value(address)?;
        let is_question = command == libc::F_OFD_GETLK;
        if flags & libc::O_PATH != 0 || !is_question && !may_take(flags, &asked) {
            // A bad range is the first error.
            let mut question = asked;
            question.process = 0;
            lock_open_file(real, libc::F_OFD_GETLK, &mut question)?;
            return Err(libc::EBADF);
        }
        // Newer kernels give this a meaning, but only for an open file's locks.
        if is_question && asked.is(libc::F_UNLCK) {
            return Err(libc::EINVAL);
        }
        let mut request = self.request_for_owner(real, asked)?;
        self.lock_through_owner(&file, flags, command, &mut request)?;
        if is_question {
            let mut unchanged = asked;
            unchanged.kind = request.kind;
            let answer = if request.is(libc::F_UNLCK) { unchanged } else { request };
            self.domain.memory.write_value(address, &answer)?;
        }
        Ok(0)
    }

    /// Serves `F_OFD_GETLK`. The kernel names no process for the locks that stand in for the guest's.
    pub(super) fn ask_for_open_file(&self, real: usize, address: usize) -> Result<usize, Errno> {
        let mut found: FileLock = self.domain.memory.read_value(address)?;
        let is_about_others = !found.is(libc::F_UNLCK);
        lock_open_file(real, libc::F_OFD_GETLK, &mut found)?;
        if is_about_others && !found.is(libc::F_UNLCK) {
            let file = facts_of(&*self.held_file(real)?)?.id;
            let owner = lock(&self.domain.descriptors).locks.owner(file).cloned();
            if owner.is_some_and(|owner| has_taken(&owner.0, &found)) {
                found.process = self.process_id();
            }
        }
        self.domain.memory.write_value(address, &found).map(|()| 0)
    }

    /// The owner of the locks does not share the position of the guest's descriptor.
    fn request_for_owner(&self, real: usize, mut request: FileLock) -> Result<FileLock, Errno> {
        request.process = 0;
        if c_int::from(request.whence) == libc::SEEK_CUR {
            let args = [real, 0, libc::SEEK_CUR as usize, 0, 0, 0];
            let position = match self.forward_once(&Syscall { number: libc::SYS_lseek, args }) {
                Err(libc::ESPIPE) => 0,
                position => position?,
            };
            request.start = request.start.checked_add(position as i64).ok_or(libc::EOVERFLOW)?;
            request.whence = libc::SEEK_SET as i16;
        }
        Ok(request)
    }

    fn lock_through_owner(
        &self,
        file: &Arc<OpenFile>,
        flags: c_int,
        command: c_int,
        request: &mut FileLock,
    ) -> Result<(), Errno> {
        let facts = facts_of(file)?;
        loop {
            let mut table = lock(&self.domain.descriptors);
            // Nothing would release a lock that came after the `close`.
            if !table.holds(file) {
                return Err(libc::EBADF);
            }
            let owner =
                table.locks.owner_or_open(facts.id, || self.open_owner(file, facts, flags))?;
            drop(table);
            match self.uninterrupted(|| lock_open_file(owner.0.number(), command, request)) {
                // The file's mode let the owner be opened only for the other kind of lock.
                Err(libc::EBADF) => {
                    self.refused(RefusedCall::new(libc::SYS_fcntl, libc::ENOLCK, None));
                    return Err(libc::ENOLCK);
                }
                result => result?,
            };
            // If another thread has closed the file meanwhile, this lock goes with its old owner.
            let current = lock(&self.domain.descriptors).locks.owner(facts.id).map(Arc::as_ptr);
            if command == libc::F_OFD_GETLK || current == Some(Arc::as_ptr(&owner)) {
                return Ok(());
            }
        }
    }

    /// Opens `file` anew, for every kind of lock that the guest could come to take on it. Where
    /// that fails, or could disturb a device or a pipe, a copy of the descriptor has to do.
    fn open_owner(
        &self,
        file: &OpenFile,
        facts: FileFacts,
        flags: c_int,
    ) -> Result<OpenFile, Errno> {
        if facts.kind != libc::S_IFREG {
            return file.duplicate().map_err(|_| libc::ENOLCK);
        }
        let may_write = flags & libc::O_ACCMODE != libc::O_RDONLY
            || self.policy().zip(paths::location(file.number()).ok()).is_some_and(
                |(policy, path)| {
                    policy.lets_guests_change(&path)
                        || lock(&self.domain.space).passed.covers(&path)
                },
            );
        let _reserved = reserve_stdio()?;
        let mut options = File::options();
        // It must not wait for a lease to be broken.
        options.read(true).write(may_write).custom_flags(libc::O_NONBLOCK);
        match options.open(format!("/proc/thread-self/fd/{}", file.number())) {
            Ok(reopened) => OpenFile::new(reopened.into()),
            Err(_) => file.duplicate(),
        }
        .map_err(|_| libc::ENOLCK)
    }

    /// Closing any descriptor of a file gives up the record locks on it.
    pub(super) fn release_record_locks(&self, closed: &OpenFile) {
        if lock(&self.domain.descriptors).locks.is_empty()
            || self.status_flags(closed.number()).is_ok_and(|it| it as c_int & libc::O_PATH != 0)
        {
            return;
        }
        if let Ok(facts) = facts_of(closed) {
            let owner = lock(&self.domain.descriptors).locks.release(facts.id);
            drop(owner);
        }
    }
}
