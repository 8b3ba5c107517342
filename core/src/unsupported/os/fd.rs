//! The part of `std::os::fd` that sandgate uses, where std has none.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;

use super::system;

pub type RawFd = i32;

#[derive(Debug)]
pub struct OwnedFd(File);

#[derive(Clone, Copy, Debug)]
pub struct BorrowedFd<'a>(RawFd, PhantomData<&'a File>);

impl BorrowedFd<'_> {
    /// # Safety
    /// The file must stay open for as long as the result lives.
    pub unsafe fn borrow_raw(number: RawFd) -> Self {
        Self(number, PhantomData)
    }

    pub fn try_clone_to_owned(&self) -> io::Result<OwnedFd> {
        // SAFETY: the file is open while it is borrowed, and this does not close it.
        ManuallyDrop::new(unsafe { system::file_with(self.0) }?).try_clone().map(OwnedFd)
    }
}

pub trait AsFd {
    fn as_fd(&self) -> BorrowedFd<'_>;
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        BorrowedFd(system::number_of(self), PhantomData)
    }
}

impl AsFd for OwnedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for BorrowedFd<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        *self
    }
}

pub trait AsRawFd {
    fn as_raw_fd(&self) -> RawFd;
}

impl<T: AsFd> AsRawFd for T {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().0
    }
}

pub trait IntoRawFd {
    fn into_raw_fd(self) -> RawFd;
}

impl IntoRawFd for OwnedFd {
    fn into_raw_fd(self) -> RawFd {
        ManuallyDrop::new(self).as_raw_fd()
    }
}

pub trait FromRawFd {
    /// # Safety
    /// `number` must come from [`IntoRawFd::into_raw_fd`], and have no other owner.
    unsafe fn from_raw_fd(number: RawFd) -> Self;
}

impl FromRawFd for OwnedFd {
    unsafe fn from_raw_fd(number: RawFd) -> Self {
        // SAFETY: the caller has given up an open file.
        Self(unsafe { system::file_with(number) }.expect("a system that passes files numbers them"))
    }
}

impl From<File> for OwnedFd {
    fn from(file: File) -> Self {
        Self(file)
    }
}

impl From<OwnedFd> for File {
    fn from(file: OwnedFd) -> Self {
        file.0
    }
}
