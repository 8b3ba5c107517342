//! Readies a mailbox for another guest.

use std::io;
use std::os::fd::BorrowedFd;

use super::{FIRST_VIEW, Mailbox, PAYLOADS_AT, hot_size};
use crate::os::mapping::Mapping;

impl Mailbox {
    /// Has a [narrow](Self::narrow) mailbox show another of the same size, at the same address. It
    /// does not allocate.
    pub fn move_to(&self, file: BorrowedFd<'_>) -> io::Result<()> {
        assert!(self.wider.borrow().is_empty());
        let other = Mapping::shared(file, self.first.size(), true)?;
        // SAFETY: all references into a mailbox are to atomics, which the other side may change too.
        unsafe { self.first.replace_with(other) }
    }

    /// Zeroes the mailbox for the next guest. The last had access to its first `opened` bytes.
    pub fn scrub(&self, opened: usize) -> io::Result<()> {
        let hot = hot_size();
        // SAFETY: `hot` lies in the first view, and every field there is valid when zero.
        unsafe { self.first.start().write_bytes(0, hot) };
        self.reached.set(FIRST_VIEW - PAYLOADS_AT);
        self.widen(opened)?;
        self.with_widest(|view| view.free_shared_from(hot))
    }
}
