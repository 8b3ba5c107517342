//! A guest's side of a call to another sandbox.

use std::panic::{AssertUnwindSafe, catch_unwind};

use sandgate_core::fault::{self, Cause, Fault, FaultKind, FunctionName, Outcome};
use sandgate_core::guest::{self, Guest};
use sandgate_core::os::fd::AsRawFd;
use sandgate_core::protocol::{CallFlags, Payload, ToGuest, ToHost};

use super::locate::{Callee, other_thread};
use super::upcalls::{decode_answer, wrong_answer};
use crate::values::{
    Caller, Capabilities, Capability, DirLocation, Grant, HandleLocation, Receiver, Sender,
    with_capability,
};

/// Asks the host to run registered function number `function`.
pub fn call<K: Caller>(
    callee: Callee,
    name: &'static str,
    function: usize,
    caller: &mut K,
) -> Result<K::Output, Fault> {
    let at = |cause: Box<Cause>| cause.at(&callee.name, Some(FunctionName::Named(name)));
    let guest = Guest::current().ok_or_else(|| at(other_thread()))?;
    let flags = callee.codec_flag.map_err(at)?;
    let mut sender = Sender::new(guest.mailbox.writer(guest.free_offset.get()), flags);
    write_grants(&|visit| caller.capabilities(visit), &mut sender)
        .and_then(|()| caller.write(&mut sender))
        .map_err(at)?;
    let request = ToHost::Nested { function, request: sender.writer.payload() };
    let mut message = guest.ask(request);
    if let Some(ToGuest::CloseGiven) = message {
        message = guest.ask(ToHost::Descriptor(caller.close_given().ok().map(|()| 0)));
    }
    let reply = await_reply(guest, message, &|visit| caller.capabilities(visit), flags)?;
    let read = guest
        .mailbox
        .reader(reply)
        .map_err(Into::into)
        .and_then(|reader| caller.read(&mut Receiver::new(reader, flags)));
    read.map_err(|cause| {
        // The host has not seen that the reply is bad, and must discard the guest that sent it.
        guest.ask(ToHost::RejectReply);
        at(cause)
    })
}

fn write_grants(capabilities: Capabilities<'_>, sender: &mut Sender<'_>) -> Outcome<()> {
    capabilities(&mut |capability| {
        let id = match capability {
            Capability::Handle { location: HandleLocation::Imported(number), .. } => *number,
            Capability::Handle { .. } => {
                let text = "the handle is not one of that sandbox's";
                return Err(Cause::new(FaultKind::StaleHandle, text));
            }
            Capability::Shared { buffer, .. } => buffer.address(),
            Capability::Callback(_) | Capability::Absent => 0,
            Capability::Descriptor { file, .. } => file.as_raw_fd() as usize,
            Capability::Dir(DirLocation::Lent(number)) => *number,
            Capability::Dir(DirLocation::Opened(_)) => return Err(DirLocation::not_lent()),
        };
        Ok(Grant { kind: capability.kind(), id, len: 0 }.write(&mut sender.writer)?)
    })
}

/// Runs this guest's callbacks, from the host's first `message` until the reply or a fault comes.
fn await_reply(
    guest: &Guest,
    mut message: Option<ToGuest>,
    capabilities: Capabilities<'_>,
    flags: CallFlags,
) -> Result<Payload, Fault> {
    while let Some(ToGuest::Callback { position, arguments }) = message {
        // The inner guest is waiting, so a panic must not be caught by this one and carry on.
        let result = catch_unwind(AssertUnwindSafe(|| {
            with_capability(capabilities, position, |capability| {
                let Capability::Callback(run) = capability else { return None };
                Some(run(guest.mailbox, arguments, flags))
            })
        }));
        message = guest.ask(match result.unwrap_or_else(|_| guest::quit(FaultKind::Panic)) {
            Some(Ok(len)) => ToHost::CallbackReturned(Payload { len, ..arguments }),
            // The inner guest sent something invalid, and is the one to end.
            _ => ToHost::CallbackFailed,
        });
    }
    match message {
        Some(ToGuest::NestedReturned(reply)) => Ok(reply),
        Some(ToGuest::NestedFailed(fault)) => {
            Err(fault::clear_guest_mark(decode_answer(guest, fault)))
        }
        _ => wrong_answer(),
    }
}
