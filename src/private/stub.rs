//! What a sandboxed function's stub calls. It finds out on which side it runs, and goes on there.

use std::marker::PhantomData;

use sandgate_core::fault::{Fault, FunctionName, Outcome};
use sandgate_core::guest::{Guest, in_guest};
use sandgate_core::protocol::{Mailbox, Request};

use super::Place;
use crate::guest::locate::Destination;
use crate::guest::{entries, nested};
use crate::host::registry::{self, Listed, Listing};
use crate::host::{self, Function, Runtime, Sandbox};
#[cfg(feature = "async")]
use crate::values::TypedCaller;
use crate::values::codec::CodecChoice;
use crate::values::{Arguments, CallTypes, CallerOf, ReturnValue, Types};

/// Where a sandboxed function stands in the source. The macros make a type for each.
pub trait Site {
    /// The function's path.
    const NAME: &'static str;
    /// The sandbox that it runs in.
    const PLACE: Place;

    /// The argument that its `in` names, if it names one.
    #[inline(always)]
    fn given(&self) -> Option<&Sandbox> {
        None
    }
}

/// A site with the argument that its `in` names.
pub struct Given<'a, S>(pub S, pub &'a Sandbox);

impl<S: Site> Site for Given<'_, S> {
    const NAME: &'static str = S::NAME;
    const PLACE: Place = S::PLACE;

    #[inline(always)]
    fn given(&self) -> Option<&Sandbox> {
        Some(self.1)
    }
}

#[inline(always)]
fn runtime_at<S: Site>(site: &S) -> &Runtime {
    site.given().unwrap_or_else(|| S::PLACE.sandbox()).runtime()
}

/// All that is known of a sandboxed function as the program is built.
trait SandboxedFn: Sized {
    type Site: Site;
    type Types: CallTypes;
    type Body: FnOnce(Args<Self>) -> Output<Self>;
    const VALIDATES: bool;

    const FUNCTION: Function = Function {
        name: FunctionName::Named(Self::Site::NAME),
        entry: enter::<Self>,
        capabilities: Args::<Self>::CAPABILITIES,
        validates: Self::VALIDATES,
        placement: Self::Site::PLACE.placement,
    };
}

type Args<F> = <<F as SandboxedFn>::Types as CallTypes>::Args;
type Output<F> = <<F as SandboxedFn>::Types as CallTypes>::Output;

struct Stub<S, K, T, F>(PhantomData<(S, K, T, F)>);
type StubOf<S, K, A, M, R, N, F> = Stub<S, K, Types<<K as CodecChoice>::Codec, A, M, R, N>, F>;

impl<S: Site, K: CodecChoice, T: CallTypes, F: FnOnce(T::Args) -> T::Output> SandboxedFn
    for Stub<S, K, T, F>
{
    type Site = S;
    type Types = T;
    type Body = F;
    const VALIDATES: bool = K::VALIDATES;
}

impl<F: SandboxedFn> Listed for F {
    const LISTING: Listing =
        Listing { sandbox: || F::Site::PLACE.sandbox(), function: F::FUNCTION };
}

/// Makes the call. `body` must capture nothing, and must not need what `args` borrow for longer
/// than the call: the stub sees to that with [`IntoSandbox`](super::IntoSandbox).
// The bounds are written out, so that the error about a type that cannot cross names one of them.
#[inline]
pub fn call<S, K, A, M, R, N, F>(site: S, _: K, args: A, body: F) -> Result<R, Fault>
where
    S: Site,
    K: CodecChoice,
    A: Arguments<K::Codec, M>,
    R: ReturnValue<K::Codec, N>,
    F: FnOnce(A) -> R,
{
    call_from_either_side::<StubOf<S, K, A, M, R, N, F>>(&site, args, body)
}

/// Like [`call`], for an `async fn`.
#[cfg(feature = "async")]
pub async fn call_async<S, K, A, M, P, R, N, F>(site: S, _: K, args: A, body: F) -> Result<R, Fault>
where
    S: Site,
    K: CodecChoice,
    A: Arguments<K::Codec, M, Positions = P>,
    P: Default,
    R: ReturnValue<K::Codec, N>,
    F: FnOnce(A) -> R,
{
    if in_guest() {
        return call_from_guest::<StubOf<S, K, A, M, R, N, F>>(&site, args, body);
    }
    let (named, function) = (runtime_at(&site), StubOf::<S, K, A, M, R, N, F>::FUNCTION);
    let mut caller = TypedCaller::<K::Codec, A, M, P, R, N>::new(args);
    let elsewhere = host::home_elsewhere(named, &function, &caller);
    let runtime = elsewhere.as_deref().unwrap_or(named);
    let failed = |cause| host::report_fault(runtime, Some(&function.name), cause);
    let call = host::future::start(runtime, function.clone(), &mut caller).map_err(failed)?;
    // Awaiting a generic future would keep this one from being `Send`: see `TypedCaller`.
    let reply = call.reply().await.map_err(failed)?;
    reply.deliver(runtime, &mut caller).map_err(failed)
}

#[inline(always)]
fn call_from_either_side<F: SandboxedFn>(
    site: &F::Site,
    args: Args<F>,
    body: F::Body,
) -> Result<Output<F>, Fault> {
    if in_guest() {
        return call_from_guest::<F>(site, args, body);
    }
    host::call(runtime_at(site), const { &F::FUNCTION }, &mut CallerOf::<F::Types>::new(args))
}

#[inline(never)]
fn call_from_guest<F: SandboxedFn>(
    site: &F::Site,
    args: Args<F>,
    body: F::Body,
) -> Result<Output<F>, Fault> {
    let number = registry::register::<F>();
    match F::Site::PLACE.destination(number, site.given(), &|visit| args.capabilities(visit)) {
        Destination::Here(_own) => Ok(body(args)),
        Destination::Elsewhere(callee) => {
            nested::call(callee, F::Site::NAME, number, &mut CallerOf::<F::Types>::new(args))
        }
    }
}

/// Where the guest starts on a call of the function.
///
/// # Safety
/// As for any [`Entry`](sandgate_core::guest::Entry).
unsafe fn enter<F: SandboxedFn>(guest: &Guest, mailbox: &Mailbox, request: Request) -> Outcome<()> {
    let _own = F::Site::PLACE.note_as_own();
    // SAFETY: only the stub of `F` names this entry, and it had the body.
    unsafe { entries::closure::<F::Types, F::Body>(guest, mailbox, request) }
}
