//! What the host knows of the descriptors and directories that one guest holds.

use std::collections::VecDeque;
use std::io;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::guest_files::{Fetched, Passed, not_the_guests};
use sandgate_core::os::fd::{AsFd, BorrowedFd};
use sandgate_core::os::opening::{Opening, is_told_by_inode, stop_lingering};
use sandgate_core::policy::files::Leftover;

use super::RunningGuest;
use crate::values::OpenDir;

/// A guest must not use up the host's descriptors.
const MOST_RETURNED: usize = 64;
/// Several times as many as a guest can keep open.
const MOST_REMEMBERED: usize = 1024;

#[derive(Default)]
pub struct Loans {
    /// The files that are lent for the call in progress.
    files: Vec<Opening>,
    /// Its directories, by the numbers that the guest knows.
    dirs: Vec<(usize, OpenDir)>,
    dirs_ever: usize,
    /// The latest files that it was given or has returned, and so may hold by right.
    own: VecDeque<Opening>,
}

impl Loans {
    fn remember(&mut self, opening: Opening) {
        self.own.retain(|known| *known != opening);
        self.own.truncate(MOST_REMEMBERED - 1);
        self.own.push_front(opening);
    }

    /// The directory that is lent under this number.
    pub fn dir(&self, number: usize) -> Option<&OpenDir> {
        self.dirs.iter().find(|(lent, _)| *lent == number).map(|(_, dir)| dir)
    }
}

pub fn examine(file: BorrowedFd<'_>) -> Outcome<Opening> {
    Opening::of(file).map_err(unexaminable)
}

pub fn unexaminable(error: io::Error) -> Box<Cause> {
    Cause::unavailable("examine a descriptor", error)
}

impl RunningGuest {
    /// Notes that the guest must give `file` back. Call it before anything is passed for this call.
    pub fn expect_back(&mut self, file: BorrowedFd<'_>) -> Outcome<()> {
        let lent = examine(file)?;
        let is_covered = |own: &Opening| own.id == lent.id && own.rights.contains(lent.rights);
        // Only a look can tell: it may have closed its own, and the inode may be another file's now.
        let holds_it_anyway = self.loans.own.iter().any(is_covered)
            && is_told_by_inode(file, lent).map_err(unexaminable)?
            && matches!(
                self.instance.files().take_back(&self.mailbox, &[lent])?,
                Some(Leftover::Descriptor | Leftover::Mapping)
            );
        if !holds_it_anyway {
            self.loans.own.retain(|own| !is_covered(own));
            self.loans.files.push(lent);
        }
        Ok(())
    }

    /// Returns the descriptor's number in the guest.
    pub fn pass(&mut self, file: BorrowedFd<'_>, is_given: bool) -> Outcome<usize> {
        let opening = examine(file)?;
        if is_given {
            self.loans.remember(opening);
        }
        let passed = self.instance.files().pass(&self.mailbox, file, Passed { opening, is_given });
        passed.map(|number| number as usize)
    }

    /// Returns the number by which the guest finds it.
    pub fn lend_dir(&mut self, dir: &OpenDir) -> Outcome<usize> {
        self.loans.dirs_ever += 1;
        let (root, number) = (dir.root.as_fd(), self.loans.dirs_ever);
        let number = self.instance.files().lend_dir(root, number, dir.is_writable)?;
        self.loans.dirs.push((number, dir.clone()));
        Ok(number)
    }

    /// Ends the loans of a call. After an error the guest may still hold some, and must be discarded.
    pub fn take_back(&mut self) -> Outcome<()> {
        let (files, dirs) =
            (std::mem::take(&mut self.loans.files), std::mem::take(&mut self.loans.dirs));
        if files.is_empty() && dirs.is_empty() {
            return Ok(());
        }
        let leftover = self.instance.files().take_back(&self.mailbox, &files)?;
        leftover.map_or(Ok(()), |it| Err(Cause::new(FaultKind::Denied, it.to_string())))
    }

    /// A copy of the guest's descriptor, and whether the guest only has that file on loan.
    pub fn fetch(&mut self, number: i32) -> Outcome<(Fetched, bool)> {
        if number < 0 {
            return Err(not_the_guests(number));
        }
        let fetched = self.instance.files().fetch(&self.mailbox, number)?;
        let opening = examine(fetched.file.as_fd())?;
        let is_it = |lent: &Opening| {
            lent.id == opening.id
                && (opening.rights.is_empty() || lent.rights.intersects(opening.rights))
        };
        let is_on_loan = fetched.is_from_lent_dir || self.loans.files.iter().any(is_it);
        if !is_on_loan {
            self.loans.remember(opening);
            // The guest could have chosen how long the host's `close` takes.
            if opening.is_socket() {
                stop_lingering(fetched.file.as_fd()).map_err(unexaminable)?;
            }
        }
        Ok((fetched, is_on_loan))
    }

    /// Takes a descriptor that the guest's reply will hold.
    pub fn export_descriptor(&mut self, number: i32) -> Outcome<()> {
        if self.parts.descriptors.len() >= MOST_RETURNED {
            let text = format!("a reply may hold at most {MOST_RETURNED} descriptors");
            return Err(Cause::new(FaultKind::TooLarge, text));
        }
        let (fetched, _) = self.fetch(number)?;
        self.parts.descriptors.push_back(fetched);
        Ok(())
    }

    /// Gives the guest a descriptor that its nested call has returned.
    pub fn import_descriptor(&mut self, fetched: Fetched) -> Outcome<usize> {
        let (file, opening) = (fetched.file.as_fd(), examine(fetched.file.as_fd())?);
        // The other guest had that directory from this one.
        if fetched.is_from_lent_dir {
            self.loans.files.push(opening);
        }
        let is_on_loan = self.loans.files.iter().any(|lent| lent.id == opening.id)
            || !self.loans.dirs.is_empty();
        self.pass(file, !is_on_loan)
    }
}
