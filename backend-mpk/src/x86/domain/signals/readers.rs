//! A guest's signalfds. A real one would read the host's signals.
//!
//! The guest gets an epoll descriptor that watches a flag of the host's. That can be polled and
//! copied, and the kernel fails a `read` of it, which the monitor then serves.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use sandgate_core::os::Errno;

use super::state::SignalState;
use crate::x86::sys::flag::Flag;

/// Each takes one of the host's descriptors besides the guest's.
const MOST_READERS: usize = 32;

#[derive(Clone)]
pub struct Reader {
    flag: Arc<Flag>,
    mask: u64,
    is_raised: bool,
}

impl SignalState {
    pub fn has_room_for_reader(&self) -> bool {
        self.readers.len() < MOST_READERS
    }

    /// Forgets the readers that have been closed, which are those that are not among `open`.
    pub fn retain_readers(&mut self, open: &[BorrowedFd<'_>]) {
        self.readers.retain(|reader| open.iter().any(|it| reader.flag.is_watched_by(*it)));
    }

    pub fn add_reader(&mut self, flag: Flag, mask: u64) -> Result<(), Errno> {
        if !self.has_room_for_reader() {
            return Err(libc::EMFILE);
        }
        self.readers.push(Reader { flag: flag.into(), mask, is_raised: false });
        self.announce_to_readers(self.pending_anywhere());
        Ok(())
    }

    fn reader(&mut self, descriptor: BorrowedFd<'_>) -> Result<&mut Reader, Errno> {
        let mut readers = self.readers.iter_mut();
        readers.find(|reader| reader.flag.is_watched_by(descriptor)).ok_or(libc::EINVAL)
    }

    /// The signals that `descriptor` reads, if it is a signalfd.
    pub fn reader_mask(&mut self, descriptor: BorrowedFd<'_>) -> Result<u64, Errno> {
        Ok(self.reader(descriptor)?.mask)
    }

    pub fn set_reader_mask(&mut self, descriptor: BorrowedFd<'_>, mask: u64) -> Result<(), Errno> {
        self.reader(descriptor)?.mask = mask;
        self.quieten_readers();
        self.announce_to_readers(self.pending_anywhere());
        Ok(())
    }

    fn pending_anywhere(&self) -> u64 {
        self.threads.values().fold(self.shared.set(), |set, thread| set | thread.pending.set())
    }

    /// A flag that is up is raised again, for those who wait for an edge.
    pub(super) fn announce_to_readers(&mut self, signals: u64) {
        for reader in self.readers.iter_mut().filter(|reader| reader.mask & signals != 0) {
            reader.flag.raise();
            reader.is_raised = true;
        }
    }

    /// Lowers the flags of the readers for which nothing is pending.
    pub(super) fn quieten_readers(&mut self) {
        if self.readers.iter().any(|reader| reader.is_raised) {
            let pending = self.pending_anywhere();
            for reader in
                self.readers.iter_mut().filter(|it| it.is_raised && it.mask & pending == 0)
            {
                reader.flag.lower();
                reader.is_raised = false;
            }
        }
    }
}
