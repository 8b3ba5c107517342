//! Descriptors and directories for a guest that shares the host's table. Nothing is taken back.

use sandgate_core::fault::Outcome;
use sandgate_core::host::guest_files::{Fetched, Passed};
use sandgate_core::host::{GuestFiles, HeldFile};
use sandgate_core::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd};
use sandgate_core::os::opening::Opening;
use sandgate_core::policy::files::Leftover;
use sandgate_core::protocol::Mailbox;

/// The directories that are lent.
#[derive(Default)]
pub struct SharedTable(Vec<HeldFile>);

impl GuestFiles for SharedTable {
    fn can_address_datagrams(&self) -> bool {
        false
    }

    fn pass(&mut self, _: &Mailbox, file: BorrowedFd<'_>, _: Passed) -> Outcome<i32> {
        Ok(HeldFile::copy_of(file)?.into_inner().into_raw_fd())
    }

    /// The guest asks the system where the descriptor of that number leads.
    fn lend_dir(&mut self, root: BorrowedFd<'_>, _: usize, _: bool) -> Outcome<usize> {
        let root = HeldFile::copy_of(root)?;
        let number = root.as_fd().as_raw_fd();
        self.0.push(root);
        Ok(number as usize)
    }

    fn fetch(&mut self, _: &Mailbox, number: i32) -> Outcome<Fetched> {
        // SAFETY: this guest is trusted, and waits with a value that owns the descriptor.
        let file = HeldFile::copy_of(unsafe { BorrowedFd::borrow_raw(number) })?;
        Ok(Fetched { file, is_from_lent_dir: false })
    }

    fn take_back(&mut self, _: &Mailbox, _: &[Opening]) -> Outcome<Option<Leftover>> {
        self.0.clear();
        Ok(None)
    }
}
