//! Serves what a guest asks of the host in the middle of a call. [`ToHost`] lists it all.

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::protocol::mailbox::out_of_turn;
use sandgate_core::protocol::{CallFlags, Mailbox, Payload, ToGuest, ToHost};

use super::capabilities::callback_position;
use super::nested::NestedCalls;
use super::runs::{copy_run, copy_table};
use super::{Lease, limits};
use crate::backends::RunningGuest;
use crate::pool::Watch;
use crate::values::{Capabilities, Capability, OwnedToken, Token, with_capability};

/// A guest must not fill the host's memory with handles.
const MOST_HANDLES: usize = 1 << 20;

pub struct ActiveCall<'a> {
    /// Its number in its slot.
    pub number: u64,
    pub flags: CallFlags,
    pub capabilities: Capabilities<'a>,
}

/// Posts `message`, runs that call under its limits, and returns the length of its reply.
#[inline(never)]
pub fn run_watched(
    lease: &mut Lease,
    message: ToGuest,
    call: &ActiveCall<'_>,
    outer: Option<&Watch>,
) -> Outcome<usize> {
    limits::watch(lease, call.number, outer, |lease| {
        // Only now, or a worker that spins would take the header's cache line back meanwhile.
        lease.guest().mailbox.post(message);
        lease.guest().resume()?.map_or_else(|| serve_to_reply(lease, call), Ok)
    })
}

/// Goes on with a call that has come back with a request, and returns the length of its reply.
#[inline(never)]
pub fn serve_to_reply(lease: &mut Lease, call: &ActiveCall<'_>) -> Outcome<usize> {
    match serve_requests(lease, call)? {
        ToHost::Reply { len } => Ok(len),
        other => Err(out_of_turn(other)),
    }
}

/// Answers the message in the mailbox and those that follow it. Returns the first that is no request.
#[inline(always)]
pub fn serve_requests(lease: &mut Lease, call: &ActiveCall<'_>) -> Outcome<ToHost> {
    let (watch, mut nested) = (&lease.slot().watch, NestedCalls::default());
    loop {
        let guest = lease.guest();
        if let Some(len) = guest.mailbox.header().reply() {
            return Ok(ToHost::Reply { len });
        }
        let done = |()| ToGuest::Continue;
        let answer = match guest.mailbox.message_from_guest()? {
            ToHost::Callback { number, arguments } => {
                run_callback(watch, &guest.mailbox, call, number, arguments)?
            }
            ToHost::Run { address, len, align } if call.flags.contains(CallFlags::RUNS) => {
                copy_run(guest, address, len, align.into()).map(done)?
            }
            ToHost::RunTable { address, count, align } if call.flags.contains(CallFlags::RUNS) => {
                copy_table(guest, address, count, align.into()).map(done)?
            }
            ToHost::Nested { function, request } => nested.call(lease, call, function, request)?,
            ToHost::Locate { function, answer_at } => nested.locate(lease, function, answer_at)?,
            ToHost::RejectReply => {
                nested.last.reject();
                ToGuest::Continue
            }
            ToHost::ExportObject(id) => {
                let handle = OwnedToken::new(Token { home: lease.home(), id });
                export(lease.guest(), Some(handle)).map(done)?
            }
            ToHost::ExportImported(number) => {
                let handle = guest.imports.remove(&number);
                export(guest, handle).map(done)?
            }
            ToHost::Import => {
                let handle = nested.last.handles.pop_front();
                ToGuest::Imported(handle.map(|handle| import(guest, handle)).transpose()?)
            }
            ToHost::ExportDescriptor(number) => guest.export_descriptor(number).map(done)?,
            ToHost::ImportDescriptor => {
                let fetched = nested.last.descriptors.pop_front();
                ToGuest::Imported(fetched.map(|it| guest.import_descriptor(it)).transpose()?)
            }
            ToHost::Release(number) => {
                guest.imports.remove(&number);
                ToGuest::Continue
            }
            other => return Ok(other),
        };
        let RunningGuest { instance, mailbox, .. } = lease.guest();
        mailbox.post(answer);
        // One callback is mostly followed by more.
        let mut failure = None;
        instance.run_while(mailbox, &mut || {
            let Some((number, arguments)) = mailbox.header().callback() else {
                return false;
            };
            let answer = run_callback(watch, mailbox, call, number, arguments);
            answer.map(|answer| mailbox.post(answer)).map_err(|cause| failure = Some(cause)).is_ok()
        })?;
        failure.map_or(Ok(()), Err)?;
    }
}

#[inline(always)]
fn run_callback(
    watch: &Watch,
    mailbox: &Mailbox,
    call: &ActiveCall<'_>,
    number: usize,
    arguments: Payload,
) -> Outcome<ToGuest> {
    let position = callback_position(number, call.number);
    let len = with_capability(call.capabilities, position, |capability| {
        let Capability::Callback(run) = capability else { return None };
        Some(watch.pause(|| run(mailbox, arguments, call.flags)))
    });
    let len = len.unwrap_or_else(|| {
        Err(Cause::new(FaultKind::StaleHandle, "the guest used a callback that is not this call's"))
    })?;
    Ok(ToGuest::CallbackReturned(Payload { len, ..arguments }))
}

fn export(guest: &mut RunningGuest, handle: Option<OwnedToken>) -> Outcome<()> {
    if guest.parts.handles.len() >= MOST_HANDLES {
        let text = format!("a result may hold at most {MOST_HANDLES} handles");
        return Err(Cause::new(FaultKind::TooLarge, text));
    }
    let handle = handle.ok_or_else(|| Cause::bad_reply("a handle that the guest does not hold"))?;
    guest.parts.handles.push_back(handle);
    Ok(())
}

/// Returns the number by which the guest knows the handle from now on.
fn import(guest: &mut RunningGuest, handle: OwnedToken) -> Outcome<usize> {
    if guest.imports.len() >= MOST_HANDLES {
        let text = format!("the guest holds {MOST_HANDLES} handles of other sandboxes");
        return Err(Cause::new(FaultKind::TooLarge, text));
    }
    guest.next_import += 1;
    guest.imports.insert(guest.next_import, handle);
    Ok(guest.next_import)
}
