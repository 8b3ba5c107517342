//! Arguments in an `Option` that no codec carries, such as `Option<&str>` or `Option<&Handle<T>>`.

use std::io;
use std::marker::PhantomData;

use sandgate_core::fault::Outcome;
use serde_fast::{Error, Sink};

use super::{Arguments, Capability, GrantKind, Lender, Receiver, Sender, Visitor};

/// A list of arguments that may be missing, followed by the rest of the list that it is in.
pub struct Optional<Inner, Rest>(pub Option<Inner>, pub Rest);

/// The marker of its impl.
pub struct Branch<M, N>(PhantomData<(M, N)>);

impl<C, Inner: Arguments<C, M>, M, Rest: Arguments<C, N>, N> Arguments<C, Branch<M, N>>
    for Optional<Inner, Rest>
{
    const CAPABILITIES: usize = Inner::CAPABILITIES + Rest::CAPABILITIES;
    type Positions = (Inner::Positions, Rest::Positions);
    type Held = (Option<Inner::Held>, Rest::Held);
    type Update = (Option<Inner::Update>, Rest::Update);

    #[inline(always)]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        match &self.0 {
            Some(inner) => inner.capabilities(visit)?,
            None => (0..Inner::CAPABILITIES).try_for_each(|_| visit(Capability::Absent))?,
        }
        self.1.capabilities(visit)
    }

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<Self::Positions, Error> {
        sender.writer.write(&[self.0.is_some().into()])?;
        let inner = self.0.as_ref().map(|inner| inner.send(sender)).transpose()?;
        Ok((inner.unwrap_or_default(), self.1.send(sender)?))
    }

    fn close_given(&mut self) -> Outcome<()> {
        self.0.as_mut().map_or(Ok(()), Inner::close_given).and(self.1.close_given())
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
        let inner = receiver.flag()?.then(|| Inner::receive(receiver)).transpose()?;
        if inner.is_none() {
            (0..Inner::CAPABILITIES)
                .try_for_each(|_| receiver.grant(GrantKind::Absent).map(drop))?;
        }
        Ok((inner, Rest::receive(receiver)?))
    }

    #[inline]
    fn lend(held: Lender<Self::Held>) -> Self {
        let (inner, rest) = held.split();
        Self(inner.transpose().map(Inner::lend), Rest::lend(rest))
    }

    #[inline(always)]
    fn close(held: &mut Self::Held, is_result_ok: bool) -> io::Result<()> {
        let inner = held.0.as_mut().map_or(Ok(()), |inner| Inner::close(inner, is_result_ok));
        inner.and(Rest::close(&mut held.1, is_result_ok))
    }

    #[inline]
    fn send_back(held: &Self::Held, sender: &mut Sender<'_>) -> Result<(), Error> {
        held.0.as_ref().map_or(Ok(()), |inner| Inner::send_back(inner, sender))?;
        Rest::send_back(&held.1, sender)
    }

    /// The caller knows whether it gave the arguments, so the guest has no say in that.
    #[inline]
    fn receive_back(
        &self,
        positions: &Self::Positions,
        receiver: &mut Receiver<'_>,
    ) -> Result<Self::Update, Error> {
        let inner = self.0.as_ref().map(|inner| inner.receive_back(&positions.0, receiver));
        Ok((inner.transpose()?, self.1.receive_back(&positions.1, receiver)?))
    }

    #[inline]
    fn commit(self, update: Self::Update, reply: &Receiver<'_>) {
        if let Some((inner, update)) = self.0.zip(update.0) {
            inner.commit(update, reply);
        }
        self.1.commit(update.1, reply);
    }
}
