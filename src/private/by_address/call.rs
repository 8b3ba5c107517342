//! Makes such a call from the host or from a guest, and enters it.

use std::marker::PhantomData;

use sandgate_core::fault::{Cause, Fault, FaultKind, FunctionName, Outcome};
use sandgate_core::guest::Guest;
use sandgate_core::os::image;
use sandgate_core::protocol::{CallFlags, Mailbox, Payload, Request};

use super::name_at;
use crate::guest::locate::{self, Destination};
use crate::guest::nested;
use crate::host::registry::{self, Listed, Listing};
use crate::host::{self, Function, OWN_SANDBOX, Placement, Sandbox, Target};
use crate::values::{Caller, Grant, Receiver, Sender, Visitor};

/// How a guest passes a request to the code at an address.
pub trait Convention: 'static {
    /// Reads the arguments, which another guest may have written, runs the function and replies.
    ///
    /// # Safety
    /// `address` must be that of a function that follows this convention.
    unsafe fn serve(address: usize, request: &mut Receiver<'_>, reply: Reply<'_>) -> Outcome<()>;

    /// The same for a request that has neither arguments nor grants.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn serve_without_arguments(address: usize, reply: Reply<'_>) -> Outcome<()>;
}

/// The way to answer a call.
pub struct Reply<'a> {
    guest: &'a Guest,
    mailbox: &'a Mailbox,
    flags: CallFlags,
}

impl<'a> Reply<'a> {
    /// Starts the reply behind the first `kept` bytes of the request, and overwrites the others.
    #[inline(always)]
    pub fn start(&self, kept: usize) -> Outcome<Sender<'a>> {
        let mut sender = Sender::new(self.mailbox.writer(0), self.flags);
        sender.writer.claim(kept)?;
        Ok(sender)
    }

    /// Posts it.
    #[inline(always)]
    pub fn finish(self, sender: &Sender<'a>) {
        self.guest.reply(sender.writer.payload().len);
    }
}

struct Entry<C>(PhantomData<C>);

impl<C: Convention> Listed for Entry<C> {
    const LISTING: Listing = Listing {
        sandbox: || &OWN_SANDBOX,
        function: Function {
            placement: Placement::Address,
            ..Function::new(FunctionName::Named(NESTED), enter::<C>)
        },
    };
}

/// A guest cannot look up a function's symbol.
const NESTED: &str = "of a nested call";

/// In the host: runs the function at `offset`. The caller has `capabilities` of those.
///
/// # Safety
/// The function must follow `C`.
#[inline(always)]
pub unsafe fn call<C: Convention, K: Caller>(
    sandbox: &Sandbox,
    offset: usize,
    capabilities: u8,
    caller: &mut K,
) -> Result<K::Output, Fault> {
    let function = Function {
        capabilities: capabilities.into(),
        ..Function::new(name_at(offset), enter::<C>)
    };
    let target = Some(Target { offset, capabilities });
    host::call(sandbox.runtime(), &function, &mut Whole { caller, target })
}

/// In a guest: runs the function at `offset` in the sandbox that [`super::allow_calls`] gave for it.
///
/// # Safety
/// Each function that the guest is allowed must follow `C`.
pub unsafe fn call_nested<C: Convention, K: Caller>(
    offset: usize,
    capabilities: u8,
    caller: &mut K,
) -> Result<K::Output, Fault> {
    let number = registry::register::<Entry<C>>();
    let hint = usize::from(Target { offset, capabilities }) as u64;
    let callee = match locate::by_hint(number, hint, &OWN_SANDBOX.settings.name) {
        Destination::Elsewhere(callee) if callee.codec_flag.is_ok() => Ok(callee),
        _ if Guest::current().is_none() => Err(locate::other_thread()),
        _ => Err(Cause::new(
            FaultKind::Denied,
            "this guest may not call that function, or its sandbox is gone; see allow_call",
        )),
    };
    let callee = callee.map_err(|cause| cause.at(&OWN_SANDBOX.settings.name, None))?;
    nested::call(callee, NESTED, number, &mut Whole { caller, target: None })
}

/// A caller, with what ends its request and its reply.
struct Whole<'a, K> {
    caller: &'a mut K,
    /// The host adds that of a nested call.
    target: Option<Target>,
}

impl<K: Caller> Caller for Whole<'_, K> {
    type Output = K::Output;
    const IS_DIRECT: bool = K::IS_DIRECT;

    #[inline(always)]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        self.caller.capabilities(visit)
    }

    #[inline(always)]
    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()> {
        self.caller.write(sender)?;
        Ok(self.target.map_or(Ok(()), |target| sender.writer.word(target.into()))?)
    }

    #[inline(always)]
    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<K::Output> {
        self.caller.read(receiver)
    }
}

/// # Safety
/// As for any [`Entry`](sandgate_core::guest::Entry).
unsafe fn enter<C: Convention>(guest: &Guest, mailbox: &Mailbox, request: Request) -> Outcome<()> {
    let payload =
        Payload { len: request.len.wrapping_sub(size_of::<usize>()), ..request.payload() };
    let mut end = mailbox.reader(request.payload())?;
    end.skip(payload.len)?;
    let Target { offset, capabilities } = end.word()?.into();
    let (address, reply) = (image::base() + offset, Reply { guest, mailbox, flags: request.flags });
    // SAFETY: the host wrote the offset, and those who gave it to `call` or allowed it for
    // `call_nested` vouch for the function.
    unsafe {
        match payload.len {
            0 => C::serve_without_arguments(address, reply),
            _ => enter_with_arguments::<C>(address, capabilities, payload, reply),
        }
    }
}

/// # Safety
/// As for [`Convention::serve`].
#[inline(never)]
unsafe fn enter_with_arguments<C: Convention>(
    address: usize,
    capabilities: u8,
    payload: Payload,
    reply: Reply<'_>,
) -> Outcome<()> {
    let mailbox = reply.mailbox;
    let mut receiver = Receiver::new(mailbox.reader(payload)?, reply.flags);
    if capabilities != 0 {
        let grants = Payload { len: usize::from(capabilities) * Grant::SIZE, ..payload };
        receiver.grants = Some(mailbox.reader(grants)?);
        receiver.reader.skip(grants.len)?;
    }
    // SAFETY: the caller vouches for the function.
    unsafe { C::serve(address, &mut receiver, reply) }
}
