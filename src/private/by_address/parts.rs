//! The parts of a message, which cross as the arguments of a Rust function do.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::ptr;

use sandgate_core::protocol::cursor::{Reader, Writer};
use serde_fast::Error;

use crate::values::codec::Configured;
use crate::values::{
    Argument, BuiltIn, BuiltInReturn, GrantKind, Lender, Receiver, Ref, Sender, Val,
};

/// A descriptor that a guest has until this is dropped.
pub struct LentFile {
    pub number: RawFd,
    _held: <Val<BorrowedFd<'static>> as Argument<Configured, BuiltIn>>::Held,
}

impl<'a> Sender<'a> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn writer(&mut self) -> &mut Writer<'a> {
        &mut self.writer
    }

    /// Writes a word, and behind it the bytes unless the guest can read them where they are.
    #[doc(hidden)]
    #[inline]
    pub fn lend_bytes(&mut self, bytes: &[u8]) -> Result<(), Error> {
        Argument::<Configured, BuiltIn>::send(&Ref(bytes), self).map(drop)
    }

    /// In a guest: sends a copy of `file` ahead of the reply.
    #[doc(hidden)]
    pub fn return_file(&mut self, file: &OwnedFd) -> Result<(), Error> {
        BuiltInReturn::<Configured, BuiltIn>::send(file, self)
    }
}

impl<'a> Receiver<'a> {
    #[doc(hidden)]
    #[inline(always)]
    pub fn reader(&mut self) -> &mut Reader<'a> {
        &mut self.reader
    }

    /// Checks that nothing of a reply is left.
    #[doc(hidden)]
    #[inline(always)]
    pub fn finish(&self) -> Result<(), Error> {
        self.end()
    }

    /// In a guest: checks that no grant is left, such as a descriptor that nothing would close.
    #[doc(hidden)]
    #[inline(always)]
    pub fn finish_grants(&self) -> Result<(), Error> {
        self.grants.as_ref().map_or(Ok(()), Reader::end)
    }

    /// In a guest: what [`Sender::lend_bytes`] wrote. It stays until the reply is started.
    #[doc(hidden)]
    #[inline]
    pub fn lent_bytes(&mut self) -> Result<*const [u8], Error> {
        let mut held = <Ref<'_, [u8]> as Argument<Configured, BuiltIn>>::receive(self)?;
        // SAFETY: it comes from the current request, and the reference ends in this statement.
        let Ref(bytes) = Argument::<Configured, BuiltIn>::lend(unsafe { Lender::new(&mut held) });
        Ok(ptr::from_ref::<[u8]>(bytes))
    }

    /// In a guest: the buffer of the next grant.
    #[doc(hidden)]
    #[inline]
    pub fn shared_bytes(&mut self, is_written: bool) -> Result<*mut [u8], Error> {
        let grant =
            self.grant(if is_written { GrantKind::WrittenShared } else { GrantKind::Shared })?;
        Ok(ptr::slice_from_raw_parts_mut(grant.id as *mut u8, grant.len))
    }

    /// In a guest: the descriptor that the next grant lends.
    #[doc(hidden)]
    pub fn lent_file(&mut self) -> Result<LentFile, Error> {
        let mut held = <Val<BorrowedFd<'_>> as Argument<Configured, BuiltIn>>::receive(self)?;
        // SAFETY: it comes from the current request, and the borrow is not used after the next line.
        let Val(file): Val<BorrowedFd<'_>> =
            Argument::<Configured, BuiltIn>::lend(unsafe { Lender::new(&mut held) });
        Ok(LentFile { number: file.as_raw_fd(), _held: held })
    }

    /// In a guest: the descriptor that the next grant gives it to keep.
    #[doc(hidden)]
    pub fn given_file(&mut self) -> Result<RawFd, Error> {
        Ok(self.grant(GrantKind::GivenDescriptor)?.id as RawFd)
    }

    /// What [`Sender::return_file`] sent.
    #[doc(hidden)]
    pub fn returned_file(&mut self) -> Result<OwnedFd, Error> {
        <OwnedFd as BuiltInReturn<Configured, BuiltIn>>::receive(self)
    }
}
