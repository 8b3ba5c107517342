//! Calls from a guest back to its caller.

use std::cell::RefCell;
use std::fmt;

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::{self, Guest};
use sandgate_core::os::fork;
use sandgate_core::protocol::{CallFlags, Mailbox, Payload};
use serde_fast::Error;

use crate::guest::run_callback;
use crate::values::codec::CodecFor;
use crate::values::{
    Argument, BuiltIn, Capability, GrantKind, Lender, Receiver, Sender, Val, Visitor, one_way,
};

/// A closure of the caller's that a sandboxed function may run, during that call.
///
/// Its argument is validated like any reply. If the closure panics, the instance is discarded and
/// the panic goes on in the caller. Time spent in it does not count towards the timeout.
/// It works only on the guest's thread that runs the function's body. An `async fn` cannot run one:
/// that gives a warning when it is compiled, and a fault of kind `Encode` when it is called.
///
/// ```
/// use sandgate::{Callback, sandboxed};
///
/// #[sandboxed]
/// fn count_to(limit: u32, on_number: Callback<'_, u32, bool>) {
///     let _ = (1..=limit).all(|number| on_number.call(number));
/// }
///
/// let mut seen = Vec::new();
/// count_to(10, Callback::new(&mut |number| {
///     seen.push(number);
///     number < 3
/// }));
/// assert_eq!(seen, [1, 2, 3]);
/// ```
pub struct Callback<'a, A, R>(Target<'a, A, R>);

enum Target<'a, A, R> {
    Closure(RefCell<&'a mut dyn FnMut(A) -> R>),
    Caller { number: usize, flags: CallFlags, ask: fn(&Guest, usize, CallFlags, A) -> Outcome<R> },
}

impl<'a, A, R> Callback<'a, A, R> {
    /// Wraps a closure, to pass to a sandboxed function.
    pub fn new(closure: &'a mut dyn FnMut(A) -> R) -> Self {
        Self(Target::Closure(RefCell::new(closure)))
    }

    /// Runs the closure. If that cannot be done, the whole sandboxed call ends with a fault.
    #[inline]
    pub fn call(&self, argument: A) -> R {
        match &self.0 {
            Target::Closure(closure) => closure.borrow_mut()(argument),
            Target::Caller { number, flags, ask } => {
                let guest = Guest::current().ok_or_else(|| {
                    Cause::new(FaultKind::StaleHandle, "a callback was used on another thread")
                });
                guest
                    .and_then(|guest| ask(guest, *number, *flags, argument))
                    .unwrap_or_else(|cause| guest::fail(&cause))
            }
        }
    }

    /// Runs this callback on a guest's arguments, and writes the result in their place.
    #[inline]
    fn run_for_guest<C: CodecFor<A> + CodecFor<R>>(
        &self,
        mailbox: &Mailbox,
        arguments: Payload,
        flags: CallFlags,
    ) -> Outcome<usize> {
        let mut receiver = Receiver::new(mailbox.reader(arguments)?, flags);
        let argument = C::read(&mut receiver)?;
        receiver.reader.end()?;
        let generation = fork::generation();
        let result = self.call(argument);
        if generation != fork::generation() {
            return Err(Cause::new(
                FaultKind::Unavailable,
                "a callback forked, and the guest belongs to the parent",
            ));
        }
        let mut sender = Sender::new(mailbox.writer(arguments.offset), flags);
        C::write(&result, &mut sender)?;
        Ok(sender.writer.payload().len)
    }
}

impl<A, R> fmt::Debug for Callback<'_, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}

impl<C: CodecFor<A> + CodecFor<R>, A, R> Argument<C, BuiltIn> for Val<Callback<'_, A, R>> {
    const CAPABILITIES: usize = 1;
    type Held = (usize, CallFlags);
    one_way!();

    #[inline]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        visit(Capability::Callback(&|mailbox, arguments, flags| {
            self.0.run_for_guest::<C>(mailbox, arguments, flags)
        }))
    }

    #[inline]
    fn send(&self, _: &mut Sender<'_>) -> Result<usize, Error> {
        Ok(0)
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
        Ok((receiver.grant(GrantKind::Callback)?.id, receiver.flags & CallFlags::CODEC))
    }

    #[inline]
    fn lend(held: Lender<Self::Held>) -> Self {
        let (number, flags) = *held.lend();
        Val(Callback(Target::Caller { number, flags, ask: run_callback::<C, A, R> }))
    }
}
