//! Which file a descriptor leads to. No loan is checked here, and no socket restricted.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::fd::{BorrowedFd, RawFd};
use super::system;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId([u64; 2]);

pub fn file_at(number: RawFd) -> Option<FileId> {
    system::identify(number).map(FileId)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rights(u8);

bitflags::bitflags! {
    impl Rights: u8 {
        const ANY = 1;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    /// Each has its own, so none is taken for a file that is on loan.
    pub id: usize,
    pub rights: Rights,
}

impl Opening {
    pub fn of(_: BorrowedFd<'_>) -> io::Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        Ok(Self { id: COUNT.fetch_add(1, Relaxed), rights: Rights::ANY })
    }

    pub fn is_socket(&self) -> bool {
        false
    }
}

pub fn is_told_by_inode(_: BorrowedFd<'_>, _: Opening) -> io::Result<bool> {
    Ok(false)
}

pub fn is_internet(_: i32) -> bool {
    false
}

pub fn datagram_family(_: BorrowedFd<'_>) -> io::Result<Option<i32>> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn can_connect_by_sending(_: BorrowedFd<'_>) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn stop_lingering(_: BorrowedFd<'_>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
