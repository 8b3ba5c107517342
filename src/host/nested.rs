//! Passes a guest's call on to another sandbox.
//!
//! The host copies the bytes without decoding them; each guest validates what it gets. The
//! capabilities are the host's to check: a guest can pass on only what it holds.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use sandgate_core::fault::{Cause, FaultKind, FunctionName, Outcome};
use sandgate_core::os::{fork, image};
use sandgate_core::protocol::cursor::{Reader, Writer};
use sandgate_core::protocol::mailbox::out_of_turn;
use sandgate_core::protocol::{Mailbox, Payload, ToGuest, ToHost};

use super::call::{acquire, report_fault};
use super::forward::{Forwarder, HeldCapability, RemoteCaller, UnreadReply};
use super::registry::{self, Listing};
use super::upcalls::{ActiveCall, serve_requests};
use super::{Function, Lease, Placement, Runtime, Target};
use crate::pool::Ticket;
use crate::settings::Threat;
use crate::settings::environment::codec_flag;
use crate::values::{Capability, DirLocation, Grant, GrantKind, HandleLocation, OwnedToken};

/// What the host remembers between one guest's nested calls.
#[derive(Default)]
pub struct NestedCalls {
    pub last: UnreadReply,
    /// The function that the guest has asked about since, and where it was told that this runs.
    located: Option<(usize, Callee)>,
}

struct Callee {
    runtime: Arc<Runtime>,
    /// What the guest was allowed, if it named a function by its address.
    target: Option<Target>,
}

impl NestedCalls {
    /// Tells the guest which sandbox a function runs in.
    pub fn locate(
        &mut self,
        lease: &mut Lease,
        function: usize,
        answer_at: usize,
    ) -> Outcome<ToGuest> {
        self.located = None;
        let Some(callee) = find_callee(lease, &registry::find(function)?, answer_at)? else {
            return Ok(ToGuest::Continue);
        };
        let sandbox = Arc::clone(&callee.runtime);
        if Arc::ptr_eq(&lease.owner().source, &sandbox.source) {
            return Ok(ToGuest::RunsHere);
        }
        self.located = Some((function, callee));
        // A sandbox with an invalid codec cannot start, and the call will say so.
        let flags = codec_flag(&sandbox.settings).unwrap_or_default();
        let mut writer = lease.guest().mailbox.writer(answer_at);
        serde_fast::encode(&(&sandbox.settings.name, flags.bits()), &mut writer)?;
        Ok(ToGuest::RunsElsewhere(writer.payload()))
    }

    /// Runs a call of registered function `number`, and returns the answer for the guest that asked.
    pub fn call(
        &mut self,
        lease: &mut Lease,
        call: &ActiveCall<'_>,
        number: usize,
        request: Payload,
    ) -> Outcome<ToGuest> {
        let listing = registry::find(number)?;
        // The guest has encoded for the sandbox that it was told, and `in` might now give another.
        let told = self.located.take().filter(|(located, _)| *located == number);
        let Callee { runtime: ref callee, target } = match (told, listing.function.placement) {
            (Some((_, callee)), _) => callee,
            (None, Placement::Argument | Placement::Address) => {
                return Err(Cause::bad_reply("a call in no sandbox"));
            }
            (None, _) => Callee { runtime: (listing.sandbox)().runtime().share(), target: None },
        };
        let function = &match target {
            None => listing.function,
            Some(Target { offset, capabilities }) => Function {
                name: FunctionName::Pointer(image::base() + offset),
                capabilities: capabilities.into(),
                ..listing.function
            },
        };
        let generation = fork::generation();
        *self = Self::default();

        let mut outer = OuterGuest {
            lease: RefCell::new(lease),
            call,
            request,
            grants: function.capabilities,
            target,
            moved: Vec::new(),
            failure: Cell::new(None),
        };
        let outcome = outer.forward(callee, function);
        let OuterGuest { moved, failure, .. } = outer;
        if let Some(cause) = failure.take() {
            return Err(cause);
        }
        if generation != fork::generation() {
            let text = "a callback forked, and the guest belongs to the parent";
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        match outcome {
            Ok((reply, unread)) => {
                moved.into_iter().for_each(|(_, handle)| _ = handle.into_token());
                self.last = unread;
                Ok(ToGuest::NestedReturned(reply))
            }
            Err(cause) => {
                lease.guest().imports.extend(moved);
                let mut writer = lease.guest().mailbox.writer(request.offset);
                serde_fast::encode(
                    &report_fault(callee, Some(&function.name), cause),
                    &mut writer,
                )?;
                Ok(ToGuest::NestedFailed(writer.payload()))
            }
        }
    }
}

/// The sandbox of a function that a guest asks about. Where an argument decides that, the guest has
/// put a `u64` at `hint_at`: the sandbox's identity, the number of the handle, or a [`Target`].
fn find_callee(lease: &mut Lease, listing: &Listing, hint_at: usize) -> Outcome<Option<Callee>> {
    let (owner, guest) = (lease.owner(), lease.guest());
    let hint = || {
        let mut reader =
            guest.mailbox.reader(Payload { offset: hint_at, len: size_of::<u64>() })?;
        serde_fast::Source::read_array(&mut reader).map(u64::from_ne_bytes)
    };
    let listed = |identity: u64| owner.source.callees().find(|it| it.identity == identity)?.root();
    let mut target = None;
    let runtime = match listing.function.placement {
        Placement::Named => Some((listing.sandbox)().runtime().share()),
        Placement::Argument => listed(hint()?),
        Placement::Handles => {
            guest.imports.get(&(hint()? as usize)).and_then(|it| Runtime::of(&it.token.home))
        }
        Placement::Address => {
            let Target { offset: wanted, capabilities } =
                *target.insert(Target::from(hint()? as usize));
            if capabilities > Target::MOST_CAPABILITIES {
                return Err(Cause::bad_reply("a nested call passes too many capabilities"));
            }
            let allowed = owner.settings.callable.iter().find(|(offset, _)| *offset == wanted);
            allowed.and_then(|(_, identity)| listed(*identity))
        }
    };
    Ok(runtime.map(|runtime| Callee { runtime, target }))
}

fn check_permission(caller: &Runtime, callee: &Runtime, function: &Function) -> Outcome<()> {
    let (settings, mut callees) = (&caller.settings, caller.source.callees());
    let is_family = settings.family.is_some() && settings.family == callee.settings.family;
    if !is_family && !callees.any(|allowed| Arc::ptr_eq(allowed, &callee.source.roster)) {
        let text =
            format!("sandbox {:?} may not call this one; list it in allow_calls", settings.name);
        return Err(Cause::new(FaultKind::Denied, text));
    }
    // The callee would believe whatever bytes the caller sends.
    if !function.validates && settings.threat == Threat::HostileCode {
        let text = "a guest under Threat::HostileCode may not call a function whose codec validates nothing";
        return Err(Cause::new(FaultKind::Denied, text));
    }
    Ok(())
}

/// The guest that makes a nested call.
struct OuterGuest<'a, 'runtime> {
    lease: RefCell<&'a mut Lease<'runtime>>,
    call: &'a ActiveCall<'a>,
    request: Payload,
    /// How many grants start the request.
    grants: usize,
    /// What the host adds to its end.
    target: Option<Target>,
    /// The handles that it gives away, by the numbers to which they return if the call fails.
    moved: Vec<(usize, OwnedToken)>,
    /// Set when it has ended, or has broken the protocol, in one of its callbacks.
    failure: Cell<Option<Box<Cause>>>,
}

impl OuterGuest<'_, '_> {
    fn forward(
        &mut self,
        callee: &Runtime,
        function: &Function,
    ) -> Outcome<(Payload, UnreadReply)> {
        let lease = self.lease.get_mut();
        check_permission(lease.owner(), callee, function)?;
        let (watch, ticket) = (&lease.slot().watch, Ticket::issue(callee)?);
        let mut capabilities = Vec::new();
        for position in 0..self.grants {
            let mut reader = self.lease.get_mut().guest().mailbox.reader(self.request)?;
            reader.skip(position * Grant::SIZE)?;
            let grant = Grant::read(&mut reader)?;
            capabilities.push(self.find_capability(grant)?);
        }

        if capabilities
            .iter()
            .any(|it| matches!(it, HeldCapability::Descriptor { is_given: true, .. }))
        {
            self.have_given_closed()?;
        }

        let mut forwarder = Forwarder { remote: self, capabilities };
        let acquire = || acquire(callee, ticket, function, &forwarder, Some(watch));
        // Time in the inner sandbox's queue is not the outer guest's either.
        let mut inner = watch.pause(acquire)?;
        ticket.check(callee)?;
        forwarder.call_on(&mut inner, function, Some(watch))
    }

    fn have_given_closed(&mut self) -> Outcome<()> {
        let guest = self.lease.get_mut().guest();
        guest.mailbox.post(ToGuest::CloseGiven);
        let answer = guest.instance.run(&guest.mailbox).and_then(|()| {
            match guest.mailbox.message_from_guest()? {
                ToHost::Descriptor(answer) => Ok(answer),
                other => Err(out_of_turn(other)),
            }
        });
        let answer = answer.map_err(|cause| self.failure.set(Some(cause))).ok().flatten();
        let text = "the calling guest could not close a descriptor that it gives away";
        answer.map(drop).ok_or_else(|| Cause::new(FaultKind::Unavailable, text))
    }

    fn find_descriptor(&mut self, number: i32, is_given: bool) -> Outcome<HeldCapability> {
        let (fetched, is_on_loan) =
            self.lease.get_mut().guest().fetch(number).map_err(|cause| {
                self.failure.set(Some(cause));
                Cause::new(FaultKind::Abort, "the calling guest did not hand over a descriptor")
            })?;
        // The callee would still have it when the loan ends.
        if is_given && is_on_loan {
            let text =
                "the calling guest has this file only on loan, so it can lend it but not give it";
            return Err(Cause::new(FaultKind::Denied, text));
        }
        Ok(HeldCapability::Descriptor { file: fetched.file, is_given })
    }

    /// The capability that a grant asks for, if the guest holds it.
    fn find_capability(&mut self, Grant { kind, id, .. }: Grant) -> Outcome<HeldCapability> {
        let sandbox = &*self.lease.get_mut().owner().source.roster;
        let guest = self.lease.get_mut().guest();
        let held = match kind {
            GrantKind::Absent => Some(HeldCapability::Absent),
            GrantKind::Callback => Some(HeldCapability::Callback),
            GrantKind::Descriptor | GrantKind::GivenDescriptor => {
                return self.find_descriptor(id as i32, kind == GrantKind::GivenDescriptor);
            }
            GrantKind::Dir => {
                let dir = guest.loans.dir(id).ok_or_else(DirLocation::not_lent)?;
                Some(HeldCapability::Dir(DirLocation::Opened(dir.clone())))
            }
            GrantKind::Handle | GrantKind::MovedHandle => {
                let location =
                    guest.imports.get(&id).map(|handle| HandleLocation::Host(handle.token.clone()));
                let is_moved = kind == GrantKind::MovedHandle;
                if is_moved {
                    self.moved.extend(guest.imports.remove_entry(&id));
                }
                location.map(|location| HeldCapability::Handle { location, is_moved })
            }
            GrantKind::Shared | GrantKind::WrittenShared => {
                let (wants_to_write, mut found) = (kind == GrantKind::WrittenShared, None);
                (self.call.capabilities)(&mut |capability| {
                    if let Capability::Shared { buffer, is_written } = capability
                        && buffer
                            .access(sandbox)
                            .is_some_and(|(memory, _)| guest.has_mapped(memory, id))
                        && (is_written || !wants_to_write)
                    {
                        found = Some(buffer.alias());
                    }
                    Ok(())
                })?;
                found.map(|buffer| HeldCapability::Shared { buffer, is_written: wants_to_write })
            }
        };
        let text = "the calling guest does not hold this handle or buffer";
        held.ok_or_else(|| Cause::new(FaultKind::StaleHandle, text))
    }
}

impl RemoteCaller for &mut OuterGuest<'_, '_> {
    type Reply = Payload;

    fn copy_request(&mut self, to: &mut Writer<'_>) -> Outcome<()> {
        let mut reader = self.lease.get_mut().guest().mailbox.reader(self.request)?;
        reader.skip(self.grants * Grant::SIZE)?;
        to.relay(&mut reader)?;
        Ok(self.target.map_or(Ok(()), |target| to.word(target.into()))?)
    }

    fn copy_reply(&mut self, from: &mut Reader<'_>) -> Outcome<Payload> {
        let mut writer = self.lease.get_mut().guest().mailbox.writer(self.request.offset);
        writer.relay(from)?;
        Ok(writer.payload())
    }

    fn run_callback(&self, position: usize, inner: &Mailbox, arguments: Payload) -> Outcome<usize> {
        let mut lease = self.lease.borrow_mut();
        let guest = lease.guest();
        let mut writer = guest.mailbox.writer(self.request.offset);
        writer.relay(&mut inner.reader(arguments)?)?;
        guest.mailbox.post(ToGuest::Callback { position, arguments: writer.payload() });
        let answer = guest.instance.run(&guest.mailbox).and_then(|()| {
            match serve_requests(&mut lease, self.call)? {
                ToHost::CallbackReturned(result) => Ok(Some(result)),
                ToHost::CallbackFailed => Ok(None),
                other => Err(out_of_turn(other)),
            }
        });
        let answer = answer.map_err(|cause| {
            self.failure.set(Some(cause));
            Cause::new(FaultKind::Abort, "the calling guest ended in a callback")
        })?;
        let text = "the calling guest could not decode or answer a callback";
        let result = answer.ok_or_else(|| Cause::bad_reply(text))?;
        let mut writer = inner.writer(arguments.offset);
        writer.relay(&mut lease.guest().mailbox.reader(result)?)?;
        Ok(writer.payload().len)
    }
}
