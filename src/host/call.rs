//! The one place that posts a call, whoever the [`Caller`] is.
//!
//! This is the hot path: keep allocation, locks and system calls off it.

use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::fault::{Cause, Fault, FaultKind, FunctionName, Outcome};
use sandgate_core::protocol::{CallFlags, Mailbox, Payload, Request, ToGuest};
use serde_fast::Sink;

use super::capabilities::{home_elsewhere, wanted_slot, write_grants};
use super::upcalls::{self, ActiveCall};
use super::{Function, Lease, Runtime, files, limits, offset_of};
use crate::backends::RunningGuest;
use crate::guest::entries::function_pointer;
use crate::pool::{Ticket, Watch};
use crate::settings::Threat;
use crate::values::codec::{kept_codec, kept_request};
use crate::values::{Caller, Grant, Receiver, Sender, Visitor};

/// Runs a call on an instance of `named`, or of the session or sandbox that its handles lead to.
#[inline(always)]
pub fn call<K: Caller>(
    named: &Runtime,
    function: &Function,
    caller: &mut K,
) -> Result<K::Output, Fault> {
    let elsewhere = home_elsewhere(named, function, caller);
    let runtime = elsewhere.as_deref().unwrap_or(named);
    let lease = match Ticket::issue(runtime) {
        Ok(ticket) => acquire(runtime, ticket, function, caller, None),
        Err(cause) => Err(cause),
    };
    let outcome = match lease {
        Ok(mut lease) => {
            let outcome = call_on(&mut lease, function, caller, None);
            if !lease.must_discard {
                lease.release();
            }
            outcome
        }
        Err(cause) => Err(cause),
    };
    outcome.map_err(|cause| report_fault(runtime, Some(&function.name), cause))
}

/// Counts and traces the failure of a call, or of the wait for a session.
#[cold]
#[expect(clippy::boxed_local, reason = "unboxing would put the move on the hot path")]
pub fn report_fault(
    runtime: &Runtime,
    function: Option<&FunctionName>,
    cause: Box<Cause>,
) -> Fault {
    runtime.counters.faults[cause.kind as usize].fetch_add(1, Relaxed);
    let sandbox = &*runtime.settings.name;
    let fault = cause.at(sandbox, function.cloned());
    match fault.kind() {
        // These come by the thousand just when the host has least time for them.
        FaultKind::Busy => {
            tracing::debug!(target: "sandgate", sandbox, %fault, "caller turned away")
        }
        kind => tracing::warn!(target: "sandgate", sandbox, ?kind, %fault, "call faulted"),
    }
    fault
}

/// Takes any instance, or the one that the call's handles belong to.
#[inline(always)]
pub fn acquire<'a>(
    runtime: &'a Runtime,
    ticket: Ticket,
    function: &Function,
    caller: &impl Caller,
    outer: Option<&Watch>,
) -> Outcome<Lease<'a>> {
    if !function.validates && runtime.settings.threat == Threat::HostileCode {
        let text = "Threat::HostileCode refuses a codec that validates nothing";
        return Err(Cause::new(FaultKind::Unavailable, text));
    }
    Lease::acquire(runtime, wanted_slot(runtime, function, caller)?, ticket, outer)
}

/// Runs a call on the leased instance. A stop of `outer` also stops it.
#[inline(always)]
pub fn call_on<K: Caller>(
    lease: &mut Lease,
    function: &Function,
    caller: &mut K,
    outer: Option<&Watch>,
) -> Outcome<K::Output> {
    let entry = offset_of(function.entry as usize)?;
    let guest = lease.ready_any_guest(outer)?;
    // Even a request that is never posted leaves its bytes in the mailbox.
    guest.calls += 1;
    let flags = if K::IS_DIRECT { guest.flags } else { guest.flags & CallFlags::CODEC };
    let is_watched = outer.is_some() || guest.has_limits;
    let slot = lease.slot();
    let number = slot.calls.load(Relaxed) + 1;
    let (grants, has_files) = match function.capabilities {
        0 => (0, false),
        _ => write_grants(lease, caller, number, outer)?,
    };
    let request = write_request(&lease.guest().mailbox, flags, grants, caller)?;
    if has_files {
        let passed = files::pass_all(lease, &|visit| caller.capabilities(visit), outer);
        lease.must_discard = true;
        passed.and(caller.close_given())?;
    }
    slot.calls.store(number, Relaxed);

    lease.must_discard = true;
    let reply = run(lease, (entry, request), (number, flags, is_watched), caller, outer)?;
    let may_stay = !has_files || files::take_back(lease, outer)?;
    let output = read_reply(lease.guest(), reply, flags, caller)?;
    lease.must_discard =
        lease.guest().has_served_enough() && lease.is_done_with_guest(outer) || !may_stay;
    Ok(output)
}

/// Runs a call of the host's own, which has no result and is not counted. `request` is in the
/// [`kept_codec`]. If it fails, the guest is discarded.
pub fn maintenance_call(
    lease: &mut Lease,
    outer: Option<&Watch>,
    function: &Function,
    request: &[u8],
) -> Outcome<()> {
    encoded_call(lease, outer, function, request, |_| Ok(())).map_err(|mut cause| {
        cause.text = format!("before the call, in {}: {}", function.name, cause.text).into();
        cause
    })
}

/// A [`maintenance_call`] that does nothing, but gets a new guest past its fork handlers and its first
/// page faults.
pub fn empty_call(lease: &mut Lease) -> Outcome<()> {
    fn nothing((): ()) {}
    let address = nothing as fn(()) as usize;
    let function = Function::new(FunctionName::Pointer(address), function_pointer::<(), ()>);
    let request = kept_request(offset_of(address)?, &(), lease.guest().flags, 0)?;
    encoded_call(lease, None, &function, &request, |_| Ok(()))
}

/// Like [`maintenance_call`], with a reply for `read` to take.
pub fn encoded_call<R>(
    lease: &mut Lease,
    outer: Option<&Watch>,
    function: &Function,
    request: &[u8],
    read: fn(&mut Receiver<'_>) -> Outcome<R>,
) -> Outcome<R> {
    let flags = kept_codec(lease.guest().flags);
    let is_watched = outer.is_some() || lease.guest().has_limits;
    let caller = &mut Encoded { request, read };
    lease.must_discard = true;
    let done = offset_of(function.entry as usize).and_then(|entry| {
        let request = write_request(&lease.guest().mailbox, flags, 0, caller)?;
        let number = limits::maintenance_number();
        let reply = run(lease, (entry, request), (number, flags, is_watched), caller, outer)?;
        read_reply(lease.guest(), reply, flags, caller)
    });
    lease.must_discard = done.is_err();
    done
}

/// Posts a call of the code at offset `entry`, behind the `grants` that are in place.
#[inline(always)]
pub fn post(
    mailbox: &Mailbox,
    entry: usize,
    flags: CallFlags,
    grants: usize,
    caller: &mut impl Caller,
) -> Outcome<()> {
    let request = write_request(mailbox, flags, grants, caller)?;
    mailbox.post(ToGuest::Call { entry, request });
    Ok(())
}

/// Has the caller write its arguments, behind room for its `grants`.
#[inline(always)]
pub fn write_request(
    mailbox: &Mailbox,
    flags: CallFlags,
    grants: usize,
    caller: &mut impl Caller,
) -> Outcome<Request> {
    let mut sender = Sender::new(mailbox.writer(0), flags);
    sender.writer.claim(grants * Grant::SIZE)?;
    if let Err(cause) = caller.write(&mut sender) {
        mailbox.trim();
        return Err(cause);
    }
    Ok(Request { flags, len: sender.writer.payload().len })
}

/// Opens a reply of `len` bytes.
#[inline(always)]
pub fn open_reply(mailbox: &Mailbox, len: usize, flags: CallFlags) -> Outcome<Receiver<'_>> {
    Ok(Receiver::new(mailbox.reader(Payload { offset: 0, len })?, flags))
}

/// A reply that lies in the mailbox.
#[derive(Clone, Copy)]
struct Reply {
    len: usize,
    /// Whether it was the guest's first message, so that no part has come ahead of it.
    is_at_once: bool,
}

/// Posts and runs a call whose request is written.
#[inline(always)]
fn run(
    lease: &mut Lease,
    (entry, request): (usize, Request),
    (number, flags, is_watched): (u64, CallFlags, bool),
    caller: &impl Caller,
    outer: Option<&Watch>,
) -> Outcome<Reply> {
    // Most calls need no watch and come straight back, and so never leave this frame.
    let at_once = if is_watched {
        None
    } else {
        lease.guest().mailbox.post(ToGuest::Call { entry, request });
        lease
            .guest()
            .resume()
            .map_err(|cause| limits::explain_unwatched(&lease.slot().watch, cause))?
    };
    let len = match at_once {
        Some(len) => len,
        None => {
            let capabilities = &|visit: Visitor<'_>| caller.capabilities(visit);
            let call = &ActiveCall { number, flags, capabilities };
            match is_watched {
                true => upcalls::run_watched(lease, ToGuest::Call { entry, request }, call, outer)?,
                // Announced from here on, so that a stop reaches into what it waits for.
                false => {
                    limits::watch(lease, number, None, |it| upcalls::serve_to_reply(it, call))?
                }
            }
        }
    };
    Ok(Reply { len, is_at_once: at_once.is_some() })
}

#[inline(always)]
fn read_reply<K: Caller>(
    guest: &mut RunningGuest,
    Reply { len, is_at_once }: Reply,
    flags: CallFlags,
    caller: &mut K,
) -> Outcome<K::Output> {
    let mut receiver = open_reply(&guest.mailbox, len, flags)?;
    if !is_at_once {
        receiver.reader = receiver.reader.with_runs(&mut guest.parts.runs);
        receiver.handles = Some(&mut guest.parts.handles);
        receiver.descriptors = Some(&mut guest.parts.descriptors);
    }
    let output = caller.read(&mut receiver)?;
    if !is_at_once {
        guest.parts.finish()?;
    }
    guest.mailbox.trim();
    Ok(output)
}

struct Encoded<'a, R> {
    request: &'a [u8],
    read: fn(&mut Receiver<'_>) -> Outcome<R>,
}

impl<R> Caller for Encoded<'_, R> {
    type Output = R;
    const IS_DIRECT: bool = false;

    fn capabilities(&self, _: Visitor<'_>) -> Outcome<()> {
        Ok(())
    }

    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()> {
        Ok(sender.writer.write(self.request)?)
    }

    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<R> {
        (self.read)(receiver)
    }
}
