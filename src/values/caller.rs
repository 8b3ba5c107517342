//! The types of a call, and the side that makes it.

use std::marker::PhantomData;

use sandgate_core::fault::Outcome;

use super::codec::Configured;
use super::{Arguments, Receiver, ReturnValue, Sender, ViaSerde, Visitor};

/// The types of one function's calls. Each marker picks among its type's impls.
pub trait CallTypes {
    type Codec;
    type Args: Arguments<Self::Codec, Self::ArgsMarker>;
    type ArgsMarker;
    type Output: ReturnValue<Self::Codec, Self::OutputMarker>;
    type OutputMarker;
}

/// Gives its parameters the names of [`CallTypes`].
pub struct Types<C, A, M, R, N>(PhantomData<(C, A, M, R, N)>);

impl<C, A: Arguments<C, M>, M, R: ReturnValue<C, N>, N> CallTypes for Types<C, A, M, R, N> {
    type Codec = C;
    type Args = A;
    type ArgsMarker = M;
    type Output = R;
    type OutputMarker = N;
}

/// A call that has the sandbox's codec and a serde result.
pub type SerdeTypes<A, M, R> = Types<Configured, A, M, R, ViaSerde>;

/// The caller's side of a call: the host's, or that of a guest that calls another sandbox.
pub trait Caller {
    type Output;
    /// Whether the request and reply stay in the caller's hands, so that they may refer to memory
    /// outside the message.
    const IS_DIRECT: bool;

    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()>;
    /// Writes the request behind its grants.
    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()>;
    /// Closes its copies of the descriptors that it gives away, once they have been passed on.
    fn close_given(&mut self) -> Outcome<()> {
        Ok(())
    }
    /// Validates the reply and, if it is sound, takes it.
    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<Self::Output>;
}

/// A caller that has its arguments as values.
///
/// A future holds one, so it must not name its types through [`CallTypes`]. To prove that future
/// `Send`, the compiler would need their bounds to hold for all lifetimes. For that
/// reason too, `P` names the arguments' `Positions`.
pub struct TypedCaller<C, A, M, P, R, N> {
    /// Taken when the reply is.
    args: Option<A>,
    positions: P,
    kept: usize,
    result: PhantomData<fn(C, M, N) -> R>,
}

type PositionsOf<T> = <<T as CallTypes>::Args as Arguments<
    <T as CallTypes>::Codec,
    <T as CallTypes>::ArgsMarker,
>>::Positions;

pub type CallerOf<T> = TypedCaller<
    <T as CallTypes>::Codec,
    <T as CallTypes>::Args,
    <T as CallTypes>::ArgsMarker,
    PositionsOf<T>,
    <T as CallTypes>::Output,
    <T as CallTypes>::OutputMarker,
>;

impl<C, A, M, P: Default, R, N> TypedCaller<C, A, M, P, R, N> {
    #[inline]
    pub fn new(args: A) -> Self {
        Self { args: Some(args), positions: Default::default(), kept: 0, result: PhantomData }
    }

    #[inline]
    fn args(&self) -> &A {
        #[cold]
        fn taken() -> ! {
            unreachable!("a call has one reply")
        }
        self.args.as_ref().unwrap_or_else(|| taken())
    }
}

impl<C, A, M, P: Default, R, N> Caller for TypedCaller<C, A, M, P, R, N>
where
    A: Arguments<C, M, Positions = P>,
    R: ReturnValue<C, N>,
{
    type Output = R;
    const IS_DIRECT: bool = true;

    #[inline(always)]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        self.args().capabilities(visit)
    }

    #[inline(always)]
    fn write(&mut self, sender: &mut Sender<'_>) -> Outcome<()> {
        self.positions = self.args().send(sender)?;
        self.kept = sender.kept;
        Ok(())
    }

    fn close_given(&mut self) -> Outcome<()> {
        self.args.as_mut().map_or(Ok(()), A::close_given)
    }

    #[inline(always)]
    fn read(&mut self, receiver: &mut Receiver<'_>) -> Outcome<R> {
        receiver.reader.skip(self.kept)?;
        let update = self.args().receive_back(&self.positions, receiver)?;
        let result = R::receive(receiver)?;
        receiver.end()?;
        if let Some(args) = self.args.take() {
            args.commit(update, receiver);
        }
        Ok(result)
    }
}
