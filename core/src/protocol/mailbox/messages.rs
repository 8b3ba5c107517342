//! Posts and receives a mailbox's messages.

use serde_fast::{MIN_ROW, MIN_RUN};

use super::Mailbox;
use crate::fault::{Cause, Outcome};
use crate::protocol::cursor::too_large;
use crate::protocol::frame::Frame;
use crate::protocol::{Payload, ToGuest, ToHost};

impl Mailbox {
    /// Writes the next message, a [`ToGuest`] or a [`ToHost`].
    #[inline(always)]
    pub fn post(&self, message: impl Into<Frame>) {
        self.header().store(message.into());
    }

    /// Copies the header out. Each field is read once.
    #[inline]
    pub fn frame(&self) -> Frame {
        self.header().load()
    }

    /// In a guest: the host's message.
    #[inline(always)]
    pub fn message_from_host(&self) -> Option<ToGuest> {
        self.frame().to_guest()
    }

    /// In the host: the guest's message, with all checked that does not depend on the call, but
    /// for the payloads that [`Self::reader`] checks as it opens them.
    #[inline]
    pub fn message_from_guest(&self) -> Outcome<ToHost> {
        let frame = self.frame();
        let message = frame.to_host().ok_or_else(|| out_of_turn(frame))?;
        match message {
            // The host answers these in place, before it has opened a payload there.
            ToHost::Nested { request, .. } => self.check(request)?,
            ToHost::Locate { answer_at, .. } => {
                self.check(Payload { offset: answer_at, len: 0 })?
            }
            ToHost::Run { len, align, .. }
                if !(MIN_RUN..=self.limit).contains(&len)
                    || !matches!(align, 1 | 2 | 4 | 8 | 16) =>
            {
                return Err(self.bad_run(len));
            }
            ToHost::RunTable { count, align, .. }
                if !(1..=self.limit / MIN_ROW).contains(&count)
                    || !matches!(align, 1 | 2 | 4 | 8 | 16) =>
            {
                return Err(self.bad_run(count.saturating_mul(MIN_ROW)));
            }
            _ => {}
        }
        Ok(message)
    }

    /// The error for a [`ToHost::Run`] that does not fit. An honest guest has checked the limit itself.
    #[cold]
    pub fn bad_run(&self, len: usize) -> Box<Cause> {
        Cause::bad_reply(format_args!("a run of {len} bytes, with {}", too_large(self.limit)))
    }

    /// In the host: whether the posted message begins new work, so that a fault must not quote
    /// what the guest printed before. That may have been another user's.
    #[inline]
    pub fn begins_new_work(&self) -> bool {
        matches!(
            self.message_from_host(),
            Some(
                ToGuest::Call { .. }
                    | ToGuest::Map { .. }
                    | ToGuest::Unmap { .. }
                    | ToGuest::TakeDescriptor
            )
        )
    }
}

/// The error for a message that is not the one that the host waits for.
#[cold]
pub fn out_of_turn(message: impl Into<Frame>) -> Box<Cause> {
    let kind = message.into().kind;
    Cause::bad_reply(format_args!("a message of kind {kind}, which a guest may not send now"))
}
