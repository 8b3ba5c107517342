//! How descriptors and directories get into a guest and out of it.

use super::HeldFile;
use crate::fault::{Cause, FaultKind, Outcome};
use crate::os::fd::BorrowedFd;
use crate::os::opening::Opening;
use crate::policy::files::Leftover;
use crate::protocol::Mailbox;

/// One guest's descriptors. The guest must be waiting for its turn, and after an error it is
/// discarded. The payloads in the mailbox stay as they are, but its header may not.
pub trait GuestFiles {
    /// Whether the guest's system calls can send a datagram to an address of its choice.
    fn can_address_datagrams(&self) -> bool;

    /// Gives the guest a descriptor for the same open file, and returns its number there.
    fn pass(&mut self, mailbox: &Mailbox, file: BorrowedFd<'_>, what: Passed) -> Outcome<i32>;

    /// Lets the guest use a directory until [`Self::take_back`], or until it is dropped or rewound.
    /// Returns the number by which it finds that, which is `number` in a real sandbox.
    fn lend_dir(&mut self, root: BorrowedFd<'_>, number: usize, writable: bool) -> Outcome<usize>;

    /// A copy of the guest's own descriptor `number`.
    fn fetch(&mut self, mailbox: &Mailbox, number: i32) -> Outcome<Fetched>;

    /// Between calls: ends the loan of all directories, and says if the guest still holds one of
    /// `files` or anything from those. An error means that this cannot be told.
    fn take_back(&mut self, mailbox: &Mailbox, files: &[Opening]) -> Outcome<Option<Leftover>>;
}

/// What [`GuestFiles::pass`] is told about a descriptor.
#[derive(Clone, Copy)]
pub struct Passed {
    /// Its file and rights.
    pub opening: Opening,
    /// Whether the guest may keep it.
    pub is_given: bool,
}

/// A descriptor from a guest.
pub struct Fetched {
    /// It closes on exec.
    pub file: HeldFile,
    /// Whether the guest has opened that file in a directory that it is lent now.
    pub is_from_lent_dir: bool,
}

/// The fault of a guest that has no number left for a descriptor.
pub fn no_free_number() -> Box<Cause> {
    let text = "the guest cannot take another descriptor: it has too many open";
    Cause::new(FaultKind::TooLarge, text)
}

/// The fault of a guest that hands out what is not one of its own descriptors.
pub fn not_the_guests(number: i32) -> Box<Cause> {
    Cause::bad_reply(format_args!("descriptor {number} is not one that the guest may hand out"))
}
