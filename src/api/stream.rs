//! `&mut dyn Read`, `Write` and `ReadSeek` as arguments.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use sandgate_core::fault::Outcome;
use sandgate_core::guest::Guest;
use serde_fast::Error;

use crate::guest::streams::{Abilities, OpenStream};
use crate::values::stream::{LentStream, MOST_ROOM, ReadSeek};
use crate::values::{
    Argument, BuiltIn, Capability, GrantKind, Lender, Receiver, Sender, Visitor, one_way,
};

/// An argument that is passed by `&mut dyn`. Unlike a `Mut`, it is used while the call runs.
pub struct Dyn<'a, T: ?Sized> {
    /// With the buffer through which its bytes pass.
    lent: RefCell<(&'a mut T, Vec<u8>)>,
}

impl<'a, T: ?Sized> Dyn<'a, T> {
    /// Wraps the caller's argument.
    #[inline]
    pub fn new(stream: &'a mut T) -> Self {
        Self { lent: RefCell::new((stream, Vec::new())) }
    }

    /// The argument as the body takes it.
    #[inline]
    pub fn into_inner(self) -> &'a mut T {
        self.lent.into_inner().0
    }
}

macro_rules! streams {
    ($($trait:ident $(+ $send:ident)?: $has_seek:literal, $is_send:literal;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<C> Argument<C, BuiltIn> for Dyn<'_, dyn $trait $(+ $send)? + '_> {
            const CAPABILITIES: usize = 1;
            type Held = OpenStream;
            one_way!();

            #[inline]
            fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
                visit(Capability::Callback(&|mailbox, request, _| {
                    let (stream, buffer) = &mut *self.lent.borrow_mut();
                    LentStream::$trait(&mut **stream).serve(buffer, mailbox, request)
                }))
            }

            fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
                sender.writer.word(own_room()).map(|()| 0)
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<OpenStream, Error> {
                let (number, room) = (receiver.grant(GrantKind::Callback)?.id, receiver.reader.word()?);
                OpenStream::new(number, room, Abilities { has_seek: $has_seek, is_send: $is_send })
            }

            #[inline]
            fn lend(held: Lender<OpenStream>) -> Self {
                Self::new(held.lend().lend())
            }

            fn close(held: &mut OpenStream, is_result_ok: bool) -> io::Result<()> {
                held.close(is_result_ok)
            }
        }
    )*};
}

streams! {
    Read: false, false;
    Read + Send: false, true;
    Write: false, false;
    Write + Send: false, true;
    ReadSeek: true, false;
    ReadSeek + Send: true, true;
}

/// In a nested call each request also passes through the caller's mailbox, which may be smaller.
fn own_room() -> usize {
    Guest::current().map_or(MOST_ROOM, |guest| guest.mailbox.limit())
}
