//! Passes a value through a codec's adapter on one thread, so that benchmarks can time that alone.

use std::io;

use sandgate_core::protocol::{CallFlags, Mailbox};
use serde_fast::Error;

use super::codec::CodecFor;
use super::{Receiver, Sender};
use crate::settings::Format;

/// A mailbox with no guest behind it.
pub struct Loopback {
    mailbox: Mailbox,
    flags: CallFlags,
}

impl Loopback {
    /// For messages of at most `limit` bytes, in a sandbox whose codec is `format`.
    pub fn new(limit: usize, format: Format) -> io::Result<Self> {
        Ok(Self { mailbox: Mailbox::unshared(limit)?, flags: format.flag() })
    }

    /// Writes `value` as a reply, and reads it with all of the host's checks.
    pub fn pass<C: CodecFor<T>, T>(&self, value: &T) -> Result<T, Error> {
        let mut sender = Sender::new(self.mailbox.writer(0), self.flags);
        C::write(value, &mut sender)?;
        let mut receiver = Receiver::new(self.mailbox.reader(sender.writer.payload())?, self.flags);
        let value = C::read(&mut receiver)?;
        receiver.end().map(|()| value)
    }
}
