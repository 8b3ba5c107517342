//! Lets any of a guest's threads make upcalls during a call.

use std::mem::ManuallyDrop;

use serde_fast::Error;

use super::Guest;
use super::link::SharedExchange;
use crate::protocol::cursor::{Reader, Writer};
use crate::protocol::{Mailbox, Payload, ToGuest, ToHost};

/// A part of the mailbox that no other payload uses until the call ends, and the means to pass the turn.
///
/// The header is still the only one. So the channel's owner keeps it behind a lock, and takes that
/// for the guest's other upcalls too: see [`Guest::intercept`].
pub struct UpcallChannel {
    mailbox: ManuallyDrop<Mailbox>,
    area: Payload,
    exchange: fn(&Mailbox),
    shared: Option<SharedExchange>,
}

// SAFETY: `mailbox` is an alias with cells of its own, and its mappings belong to no thread. A
// `SharedExchange` may be run by any one thread at a time, and `Self` is not `Sync`.
unsafe impl Send for UpcallChannel {}

impl UpcallChannel {
    /// Sets `room` bytes aside behind the current request.
    ///
    /// # Safety
    /// The result may be dropped after the current call has ended, but not used.
    pub unsafe fn open(guest: &Guest, room: usize) -> Result<Self, Error> {
        let mut writer = guest.mailbox.writer(guest.free_offset.get());
        writer.claim(room)?;
        let area = writer.payload();
        guest.free_offset.set(area.next_offset());
        // SAFETY: the caller uses it only during this call.
        let mailbox = unsafe { guest.mailbox.alias() };
        Ok(Self { mailbox, area, exchange: guest.exchange, shared: None })
    }

    /// Lets other threads than `guest`'s use it.
    pub fn share(&mut self, guest: &Guest) {
        self.shared.get_or_insert_with(guest.share_exchange);
    }

    /// Undoes [`Self::share`]. The thread that serves calls does so before it replies.
    pub fn unshare(&mut self) {
        self.shared = None;
    }

    /// The most bytes that a payload may have.
    #[inline]
    pub fn room(&self) -> usize {
        self.area.len
    }

    /// Starts a payload, in place of the last.
    #[inline]
    pub fn writer(&self) -> Writer<'_> {
        self.mailbox.writer(self.area.offset)
    }

    /// Opens the host's answer.
    #[inline]
    pub fn reader(&self, answer: Payload) -> Result<Reader<'_>, Error> {
        self.mailbox.reader(answer)
    }

    /// Like [`Guest::ask`].
    #[inline]
    pub fn ask(&self, message: ToHost) -> Option<ToGuest> {
        let mailbox = &*self.mailbox;
        mailbox.post(message);
        match &self.shared {
            Some(exchange) => exchange(mailbox),
            None => (self.exchange)(mailbox),
        }
        mailbox.message_from_host()
    }
}
