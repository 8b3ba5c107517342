//! Arguments whose `Deserialize` borrows, such as `struct Query<'a> { text: &'a str }`.
//!
//! Every codec decodes owned values, since a message may change or be overwritten. So the guest keeps
//! the strings and bytes that the codec gives it for the length of the call, and lends those.

mod kept;
mod bridge;

use std::io;
use std::marker::PhantomData;

use sandgate_core::fault::Outcome;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_fast::Error;

use self::bridge::Bridge;
use self::kept::Kept;
use super::codec::CodecFor;
use super::{Argument, Lender, Receiver, Sender, Visitor};

/// An argument `A` that may borrow for `'call`, which only `Borrowing::new` sets.
pub struct Borrowing<'call, A>(pub A, pub Span<'call>);

/// Covariant, so it can only get shorter.
pub struct Span<'call>(PhantomData<&'call ()>);

impl<'call, A> Borrowing<'call, A> {
    /// `_route` is the stub's variable that lives for the call.
    #[inline(always)]
    pub(crate) fn new<Route>(argument: A, _route: &'call Route) -> Self {
        Self(argument, Span(PhantomData))
    }
}

/// The codec `C`, for types that borrow for no longer than `'call`.
pub struct Lending<'call, C>(PhantomData<(&'call (), C)>);

impl<'call, C: CodecFor<Lent<'call, T>>, T> CodecFor<T> for Lending<'call, C> {
    #[inline]
    fn write(value: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
        // SAFETY: `Lent` is a transparent wrapper of `T`, with no invariant.
        C::write(unsafe { &*std::ptr::from_ref(value).cast::<Lent<'call, T>>() }, sender)
    }

    #[inline]
    fn read(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        C::read(receiver).map(|lent| lent.0)
    }
}

/// A `T` as a type that seems to borrow nothing.
#[repr(transparent)]
pub struct Lent<'call, T>(T, PhantomData<&'call ()>);

impl<T: Serialize> Serialize for Lent<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, 'call, T: Deserialize<'call>> Deserialize<'de> for Lent<'call, T> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // SAFETY: only `Lending<'call>` decodes this, and only `Borrowing<'call>` has that codec. Its
        // `receive` holds the `Kept` beside the value, until the call has ended.
        let bridge = unsafe { Bridge::<'de, 'call, D>::new(deserializer) };
        T::deserialize(bridge).map(|value| Self(value, PhantomData))
    }
}

#[diagnostic::do_not_recommend]
impl<'call, C, M, A: Argument<Lending<'call, C>, M>> Argument<C, M> for Borrowing<'call, A> {
    const CAPABILITIES: usize = A::CAPABILITIES;
    /// In this order, so that a destructor of the value can still read what it borrows.
    type Held = (A::Held, Kept);
    type Update = A::Update;

    #[inline(always)]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        self.0.capabilities(visit)
    }

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        self.0.send(sender)
    }

    fn close_given(&mut self) -> Outcome<()> {
        self.0.close_given()
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
        let (held, kept) = Kept::during(|| A::receive(receiver));
        Ok((held?, kept))
    }

    #[inline]
    fn lend(held: Lender<Self::Held>) -> Self {
        Self(A::lend(held.split().0), Span(PhantomData))
    }

    #[inline(always)]
    fn close(held: &mut Self::Held, is_result_ok: bool) -> io::Result<()> {
        A::close(&mut held.0, is_result_ok)
    }

    #[inline]
    fn send_back(held: &Self::Held, sender: &mut Sender<'_>) -> Result<(), Error> {
        A::send_back(&held.0, sender)
    }

    #[inline]
    fn receive_back(
        &self,
        position: usize,
        receiver: &mut Receiver<'_>,
    ) -> Result<A::Update, Error> {
        self.0.receive_back(position, receiver)
    }

    #[inline]
    fn commit(self, update: A::Update, reply: &Receiver<'_>) {
        self.0.commit(update, reply);
    }
}
