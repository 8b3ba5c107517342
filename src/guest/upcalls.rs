//! What a guest asks of its host for callbacks, handles and long replies.

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::guest::{self, Guest};
use sandgate_core::protocol::cursor::invalid;
use sandgate_core::protocol::{CallFlags, Payload, ToGuest, ToHost};
use serde::de::DeserializeOwned;
use serde_fast::Error;

use crate::values::codec::CodecFor;
use crate::values::{Receiver, Sender};

/// Has the caller run its callback `number`.
pub fn run_callback<C: CodecFor<A> + CodecFor<R>, A, R>(
    guest: &Guest,
    number: usize,
    flags: CallFlags,
    argument: A,
) -> Outcome<R> {
    let mut sender = Sender::new(guest.mailbox.writer(guest.free_offset.get()), flags);
    C::write(&argument, &mut sender)?;
    let request = ToHost::Callback { number, arguments: sender.writer.payload() };
    let Some(ToGuest::CallbackReturned(result)) = guest.ask(request) else { wrong_answer() };
    let mut receiver = Receiver::new(guest.mailbox.reader(result)?, flags);
    let result = C::read(&mut receiver)?;
    receiver.reader.end()?;
    Ok(result)
}

/// Sends a handle ahead of the reply that holds it.
pub fn export_handle(message: ToHost) -> Result<(), Error> {
    Guest::current().ok_or_else(|| invalid("only a guest returns handles"))?.ask(message);
    Ok(())
}

/// The number of the next handle that the last nested call returned.
pub fn import_handle() -> Option<usize> {
    let Some(ToGuest::Imported(number)) = Guest::current()?.ask(ToHost::Import) else {
        wrong_answer()
    };
    number
}

/// Drops an imported handle. On another thread it stays until the guest goes.
pub fn release_handle(number: usize) {
    if let Some(guest) = Guest::current() {
        guest.ask(ToHost::Release(number));
    }
}

pub(super) fn send_run(run: ToHost) {
    Guest::current().expect("only the thread that serves calls writes replies").ask(run);
}

/// Decodes a value that the host itself has written.
pub(super) fn decode_answer<T: DeserializeOwned>(guest: &Guest, answer: Payload) -> T {
    let decoded = guest.mailbox.reader(answer).and_then(|mut reader| {
        let mut budget = reader.budget();
        serde_fast::decode(&mut reader, &mut budget)
    });
    decoded.unwrap_or_else(|error| guest::fail(&Box::<Cause>::from(error)))
}

#[cold]
pub(super) fn wrong_answer() -> ! {
    guest::fail(&Cause::bad_reply("the guest was resumed without the answer to its request"))
}
