//! The code that a call can name. Each is an [`Entry`](sandgate_core::guest::Entry), or its core.

use std::io;
use std::mem::needs_drop;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::Guest;
use sandgate_core::os::image;
use sandgate_core::protocol::{CallFlags, Mailbox, Request};
use sandgate_core::text::printable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::objects;
use super::upcalls::send_run;
use crate::values::{
    Arguments, CallTypes, Grant, Lender, Receiver, ReturnValue, Sender, SerdeTypes, Val, ViaSerde,
};

/// A call of a function pointer: its offset in the program, and its argument.
pub type PointerTypes<A, R> = SerdeTypes<(Val<usize>, (Val<A>, ())), (ViaSerde, (ViaSerde, ())), R>;
/// A call in a one-call fork: the closure's address.
pub type ForkedTypes<R> = SerdeTypes<(Val<usize>, ()), (ViaSerde, ()), R>;

/// Runs the body of a sandboxed function, which is the one value of type `F`.
///
/// # Safety
/// A stub must have had a value of that type, and the request must be for that stub's function.
#[inline]
pub unsafe fn closure<T: CallTypes, F: FnOnce(T::Args) -> T::Output>(
    guest: &Guest,
    mailbox: &Mailbox,
    request: Request,
) -> Outcome<()> {
    const { assert!(size_of::<F>() == 0, "a sandboxed function cannot capture anything") };
    // SAFETY: the closure has no size, so its type is all there is to it, and the stub that named
    // this entry had a value of that type.
    let body: F = unsafe { std::mem::zeroed() };
    run_body::<T>(guest, mailbox, request, body)
}

/// No nested call can reach this entry, so the offset is always the host's.
///
/// # Safety
/// The request must start with the offset of a `fn(A) -> R`.
pub unsafe fn function_pointer<A, R>(
    guest: &Guest,
    mailbox: &Mailbox,
    request: Request,
) -> Outcome<()>
where
    A: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    run_body::<PointerTypes<A, R>>(guest, mailbox, request, |(Val(offset), (Val(args), ()))| {
        // SAFETY: the host made the offset from a function of this type in its copy of the image.
        let function = unsafe { std::mem::transmute::<usize, fn(A) -> R>(image::base() + offset) };
        function(args)
    })
}

/// Runs a closure of the host that this guest is a fork of.
///
/// # Safety
/// The request must be the address that an `F` had at the fork.
pub unsafe fn forked_closure<R: Serialize + DeserializeOwned, F: FnOnce() -> R>(
    guest: &Guest,
    mailbox: &Mailbox,
    request: Request,
) -> Outcome<()> {
    run_body::<ForkedTypes<R>>(guest, mailbox, request, |(Val(address), ())| {
        // SAFETY: this process is a fork of one that had the closure there. The frame that owns it
        // never runs again here.
        let body = unsafe { (address as *const F).read() };
        body()
    })
}

/// Drops the object whose id is the request.
pub fn drop_object(guest: &Guest, mailbox: &Mailbox, request: Request) -> Outcome<()> {
    objects::drop_object(mailbox.reader(request.payload())?.word()?);
    guest.reply(0);
    Ok(())
}

type Held<T> = <<T as CallTypes>::Args as Arguments<
    <T as CallTypes>::Codec,
    <T as CallTypes>::ArgsMarker,
>>::Held;

/// Decodes the request, runs `body` and encodes the reply.
#[inline]
fn run_body<T: CallTypes>(
    guest: &Guest,
    mailbox: &Mailbox,
    request: Request,
    body: impl FnOnce(T::Args) -> T::Output,
) -> Outcome<()> {
    let mut receiver = Receiver::new(mailbox.reader(request.payload())?, request.flags);
    if T::Args::CAPABILITIES != 0 {
        receiver.grants = Some(mailbox.reader(request.payload())?);
        receiver.reader.skip(T::Args::CAPABILITIES * Grant::SIZE)?;
    }
    let mut held = <T::Args as Arguments<_, _>>::receive(&mut receiver)?;
    receiver.reader.end()?;
    // SAFETY: a body that takes references comes from a stub, which has had it checked against
    // borrows that end with the call (`IntoSandbox`). So nothing that outlives the body refers to them:
    // no static, no other argument and no result. The request stays until the reply is written.
    let mut result = body(T::Args::lend(unsafe { Lender::new(&mut held) }));
    if let Err(error) = T::Args::close(&mut held, T::Output::is_known_ok(&result)) {
        result = T::Output::from_io_error(error).map_err(stream_failed)?;
    }

    let mut sender = Sender::new(mailbox.writer(0), request.flags);
    if request.flags.contains(CallFlags::RUNS) {
        sender.writer.send_runs_with(send_run);
    }
    sender.writer.claim(receiver.kept)?;
    T::Args::send_back(&held, &mut sender)?;
    result.send(&mut sender)?;
    let reply = sender.writer.payload();
    if const { needs_drop::<(T::Output, Held<T>)>() } {
        // A destructor may send messages of its own, which must spare the reply and its header.
        guest.free_offset.set(guest.free_offset.get().max(reply.next_offset()));
        drop((result, held));
    }
    guest.reply(reply.len);
    Ok(())
}

#[cold]
fn stream_failed(error: io::Error) -> Box<Cause> {
    let error = printable(error.to_string().as_bytes(), 1024);
    Cause::new(FaultKind::Stream, format!("a stream failed after the body had returned: {error}"))
}
