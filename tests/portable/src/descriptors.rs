//! The forms that are tied to Unix.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};

use sandgate::sandboxed;

#[sandboxed]
pub fn greet(lent: BorrowedFd<'_>, given: OwnedFd) -> io::Result<OwnedFd> {
    File::from(lent.try_clone_to_owned()?).write_all(b"hello")?;
    crate::ran(Ok(given))
}
