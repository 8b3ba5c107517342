//! The table of a guest's descriptors.
//!
//! A guest has numbers of its own. Each open one has a real descriptor of its own behind it, as
//! `epoll` needs to tell two numbers for one file apart.

use std::ops::RangeInclusive;
use std::sync::{Arc, Weak};

use sandgate_core::host::host_locks;
use sandgate_core::os::Errno;
use sandgate_core::policy::MAX_DESCRIPTORS;

use super::open_file::OpenFile;
use super::record_locks::RecordLocks;
use crate::x86::sys::descriptor::{facts_of, stop_lingering};

/// What a guest's number stands for.
#[derive(Clone)]
pub enum Target {
    /// `/dev/null`, which is opened at its first use, since few guests read their input.
    EmptyInput,
    /// Whatever the host has at this number, 1 or 2.
    Output(usize),
    /// The calls in progress share it, so its real number cannot go to the host while they use it.
    Own(Arc<OpenFile>),
}

#[derive(Clone)]
pub struct Entry {
    pub target: Target,
    /// A guest cannot execute a program, so it only reads this back.
    pub close_on_exec: bool,
}

/// Closing can block. So what leaves the table is returned, to be dropped once the table is unlocked.
pub struct DescriptorTable {
    pub locks: RecordLocks,
    entries: Vec<Option<Entry>>,
    /// What has been closed, but may still be open for a call that waits.
    in_calls: Vec<Weak<OpenFile>>,
    /// New numbers lie below this.
    pub limit: usize,
    /// Whether it may hold the last descriptor of a network socket.
    pub may_linger: bool,
}

impl DescriptorTable {
    pub fn new(has_network: bool) -> Self {
        let standard = [Target::EmptyInput, Target::Output(1), Target::Output(2)];
        let entries = standard.map(|target| Some(Entry { target, close_on_exec: false })).into();
        let (locks, in_calls) = Default::default();
        Self { locks, entries, in_calls, limit: MAX_DESCRIPTORS, may_linger: has_network }
    }

    /// What the guest has opened, with each one's number.
    pub fn numbered_files(&self) -> impl Iterator<Item = (i32, &Arc<OpenFile>)> {
        (0..).zip(&self.entries).filter_map(|(number, entry)| match &entry.as_ref()?.target {
            Target::Own(file) => Some((number, file)),
            _ => None,
        })
    }

    fn files(&self) -> impl Iterator<Item = &Arc<OpenFile>> {
        self.numbered_files().map(|(_, file)| file)
    }

    /// The files that have a number, and those that only a call in progress keeps open.
    pub fn all_files(&self) -> (Vec<Arc<OpenFile>>, Vec<Arc<OpenFile>>) {
        (self.files().cloned().collect(), self.in_calls.iter().filter_map(Weak::upgrade).collect())
    }

    /// Whether `file` still has a number.
    pub fn holds(&self, file: &Arc<OpenFile>) -> bool {
        self.files().any(|held| Arc::ptr_eq(held, file))
    }

    #[inline]
    pub fn get(&mut self, number: i32) -> Result<&mut Entry, Errno> {
        self.entries.get_mut(number as usize).and_then(Option::as_mut).ok_or(libc::EBADF)
    }

    /// The free numbers, lowest first.
    pub fn free(&self, lowest: usize) -> impl Iterator<Item = usize> {
        (lowest..self.limit).filter(|at| self.entries.get(*at).is_none_or(Option::is_none))
    }

    /// Gives `entry` the first free number from `lowest` on.
    pub fn insert(&mut self, entry: &Entry, lowest: usize) -> Result<usize, Errno> {
        let number = self.free(lowest).next().ok_or(libc::EMFILE)?;
        self.replace(number, entry).map(|_| number)
    }

    /// Returns what was at `number`.
    pub fn replace(&mut self, number: usize, entry: &Entry) -> Result<Option<Entry>, Errno> {
        if number >= self.limit {
            return Err(libc::EBADF);
        }
        self.in_calls.retain(|file| file.strong_count() != 0);
        if self.in_calls.len() >= MAX_DESCRIPTORS {
            return Err(libc::EMFILE);
        }
        if number >= self.entries.len() {
            self.entries.resize(number + 1, None);
        }
        Ok(self.entries[number].replace(entry.clone()))
    }

    pub fn remove(&mut self, number: i32) -> Result<Entry, Errno> {
        self.entries.get_mut(number as usize).and_then(Option::take).ok_or(libc::EBADF)
    }

    /// Counts a file that has left the table for as long as it takes one of the host's descriptors.
    pub fn count_until_closed(&mut self, file: &Arc<OpenFile>) {
        self.in_calls.push(Arc::downgrade(file));
    }

    /// The places of those numbers that have ever been open.
    pub fn places(
        &mut self,
        numbers: RangeInclusive<usize>,
    ) -> impl Iterator<Item = &mut Option<Entry>> {
        self.entries.iter_mut().take(numbers.end() + 1).skip(*numbers.start())
    }
}

impl Clone for DescriptorTable {
    /// As after a fork, the copy has no record locks.
    fn clone(&self) -> Self {
        let (locks, in_calls) = Default::default();
        Self { locks, entries: self.entries.clone(), in_calls, ..*self }
    }
}

impl Drop for DescriptorTable {
    fn drop(&mut self) {
        // Closing a socket that lingers would block the host for as long as the guest has chosen.
        // The host's seccomp filter may forbid socket calls to a program that has no use for them.
        for file in self.files().filter(|_| self.may_linger) {
            if facts_of(file).is_ok_and(|facts| facts.kind == libc::S_IFSOCK) {
                stop_lingering(file);
            }
        }
        // The guest's own locks would look as if they could hide the host's.
        self.locks = RecordLocks::default();
        self.entries.clear();
        host_locks::close_unlocked();
    }
}
