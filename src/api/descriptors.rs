//! Open files, pipes and sockets as arguments and results.
//!
//! An argument's grant holds its number in the guest. A result's descriptors travel ahead of the
//! reply, as handles do.

use std::fs::File;
use std::mem::ManuallyDrop;

use sandgate_core::fault::Outcome;
use sandgate_core::guest::{Guest, in_guest};
use sandgate_core::host::close_without_hanging;
use sandgate_core::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use sandgate_core::os::opening::{FileId, file_at};
use sandgate_core::protocol::cursor::invalid;
use sandgate_core::protocol::{ToGuest, ToHost};
use serde_fast::Error;

use crate::values::{
    Argument, BuiltIn, BuiltInReturn, Capability, GrantKind, Lender, Mut, Receiver, Ref, Sender,
    Val, Visitor, one_way, take_given,
};

/// In a guest: takes over the descriptor that the host has just put at `number`.
fn adopt<T: From<OwnedFd>>(number: usize) -> T {
    // SAFETY: only the host writes grants and answers, also for a nested call. It has made this
    // descriptor for the one value that is read from them here.
    unsafe { OwnedFd::from_raw_fd(number as RawFd) }.into()
}

/// A descriptor that a guest has for one call.
pub struct LentDescriptor<T: AsRawFd> {
    file: ManuallyDrop<T>,
    number: RawFd,
    id: Option<FileId>,
}

impl<T: AsRawFd + From<OwnedFd>> LentDescriptor<T> {
    fn new(number: usize) -> Self {
        let (file, number) = (ManuallyDrop::new(adopt(number)), number as RawFd);
        Self { file, number, id: file_at(number) }
    }
}

impl<T: AsRawFd> Drop for LentDescriptor<T> {
    /// C often closes what it is given, as `fclose` does, and the number may be another file's by now.
    fn drop(&mut self) {
        let is_replaced = self.file.as_raw_fd() != self.number;
        if is_replaced || self.id.is_some() && file_at(self.number) == self.id {
            // SAFETY: nothing uses the field after this.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

/// Implements `Argument` for one way to pass a descriptor.
macro_rules! argument {
    ($form:ty, $kind:ident, $held:ty = $hold:expr, |$lent:ident| $lend:expr $(, $more:item)?) => {
        impl<C> Argument<C, BuiltIn> for $form {
            const CAPABILITIES: usize = 1;
            type Held = $held;
            one_way!();

            #[inline]
            fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
                let is_given = GrantKind::$kind == GrantKind::GivenDescriptor;
                visit(Capability::Descriptor { file: self.0.as_fd(), is_given })
            }

            #[inline]
            fn send(&self, _: &mut Sender<'_>) -> Result<usize, Error> {
                Ok(0)
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<$held, Error> {
                Ok(receiver.grant(GrantKind::$kind)?.id).map($hold)
            }

            #[inline]
            fn lend($lent: Lender<$held>) -> Self {
                $lend
            }

            $($more)?
        }
    };
}

/// Implements all the ways to pass and return a type that owns a descriptor.
macro_rules! owners {
    ($($owner:ty),*) => {$(
        argument!(Ref<'_, $owner>, Descriptor, LentDescriptor<$owner> = LentDescriptor::new, |held| Ref(&*held.lend().file));
        argument!(Val<$owner>, GivenDescriptor, Option<$owner> = |number| Some(adopt(number)), |held| Val(held.lend().take().expect("an argument is lent once")),
            fn close_given(&mut self) -> Outcome<()> {
                take_given(&mut self.0).map(|file| close(file.into()))
            }
        );

        impl<C> BuiltInReturn<C, BuiltIn> for $owner {
            fn send(&self, _: &mut Sender<'_>) -> Result<(), Error> {
                export(self.as_fd())
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
                import(receiver).map(Self::from)
            }
        }
    )*};
}

owners!(File, OwnedFd);
argument!(Mut<'_, File>, Descriptor, LentDescriptor<File> = LentDescriptor::new, |held| Mut(&mut *held.lend().file));
argument!(Val<BorrowedFd<'_>>, Descriptor, LentDescriptor<OwnedFd> = LentDescriptor::new, |held| {
    let held: &LentDescriptor<OwnedFd> = held.lend();
    Val(held.file.as_fd())
});

fn close(given: OwnedFd) {
    if !in_guest() {
        close_without_hanging(given);
    }
}

fn export(file: BorrowedFd<'_>) -> Result<(), Error> {
    let guest = Guest::current().ok_or_else(|| invalid("only a guest returns descriptors"))?;
    guest.ask(ToHost::ExportDescriptor(file.as_raw_fd()));
    Ok(())
}

fn import(receiver: &mut Receiver<'_>) -> Result<OwnedFd, Error> {
    let file = match &mut receiver.descriptors {
        Some(descriptors) => descriptors.pop_front().map(|fetched| fetched.file.into_inner()),
        None => match Guest::current().and_then(|guest| guest.ask(ToHost::ImportDescriptor)) {
            Some(ToGuest::Imported(number)) => number.map(adopt),
            _ => None,
        },
    };
    file.ok_or_else(|| invalid("a descriptor is missing"))
}
