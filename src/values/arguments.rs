//! The steps that take an argument to the guest, and a `&mut` one back.

use std::io;

use sandgate_core::fault::Outcome;
use serde_fast::Error;

use super::codec::CodecFor;
use super::losses::{self, Visibility};
use super::{Lender, Mut, Receiver, Ref, Sender, Val, ViaSerde, Visitor, capacity};

/// One argument, with codec `C`.
#[diagnostic::on_unimplemented(
    message = "this argument cannot cross a sandbox's boundary",
    label = "not a serde type, a reference to one, a slice, `&str`, `&CStr`, `&Path`, a `File`, `&Dir`, a `Handle`, a `Callback` or `&Shared`",
    note = "derive `Serialize` and `Deserialize` for it, or keep it in the guest behind a `Handle`",
    note = "it may be in an `Option` or a tuple; a generic one needs those two traits, or else to be a parameter of the function with only `AsRef`, `Into`, `Read` or `Write`",
    note = "a stream is `&mut dyn Read`, `Write` or `ReadSeek`, written out and with no bound but `Send`"
)]
pub trait Argument<C, M>: Sized {
    /// How many capabilities it has.
    const CAPABILITIES: usize = 0;
    /// What the guest keeps while the body borrows from it.
    type Held;
    /// What the caller keeps of the reply until all of that has been validated.
    type Update;

    #[inline(always)]
    fn capabilities(&self, _: Visitor<'_>) -> Outcome<()> {
        Ok(())
    }

    /// Returns where the guest will change it in place, if it will.
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error>;

    /// In the caller: closes a descriptor that is given away, once that has been passed on.
    fn close_given(&mut self) -> Outcome<()> {
        Ok(())
    }

    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error>;

    /// In the guest: the argument as the body takes it.
    fn lend(held: Lender<Self::Held>) -> Self;

    /// In the guest, after the body: delivers what a stream has buffered.
    #[inline(always)]
    fn close(_: &mut Self::Held, _is_result_ok: bool) -> io::Result<()> {
        Ok(())
    }

    #[inline]
    fn send_back(_: &Self::Held, _: &mut Sender<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn receive_back(
        &self,
        position: usize,
        receiver: &mut Receiver<'_>,
    ) -> Result<Self::Update, Error>;

    /// In the caller, once all of the reply has passed: applies what has come back.
    #[inline]
    fn commit(self, _: Self::Update, _: &Receiver<'_>) {}
}

/// The part of an impl that says that nothing comes back.
macro_rules! one_way {
    () => {
        type Update = ();

        #[inline]
        fn receive_back(
            &self,
            _: usize,
            _: &mut $crate::values::Receiver<'_>,
        ) -> Result<(), serde_fast::Error> {
            Ok(())
        }
    };
}
pub(crate) use one_way;

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> Argument<C, ViaSerde> for Val<T> {
    type Held = Option<T>;
    one_way!();

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        losses::put::<C, T>(&self.0, Visibility::Exclusive, sender).map(|()| 0)
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Option<T>, Error> {
        C::read(receiver).map(Some)
    }

    #[inline]
    fn lend(held: Lender<Option<T>>) -> Self {
        Val(held.lend().take().expect("an argument is lent once"))
    }
}

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> Argument<C, ViaSerde> for Ref<'_, T> {
    type Held = T;
    one_way!();

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        losses::put::<C, T>(self.0, Visibility::Shared, sender).map(|()| 0)
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        C::read(receiver)
    }

    #[inline]
    fn lend(held: Lender<T>) -> Self {
        Ref(held.lend())
    }
}

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> Argument<C, ViaSerde> for Mut<'_, T> {
    type Held = T;
    type Update = T;

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
        losses::put::<C, T>(self.0, Visibility::Exclusive, sender)?;
        capacity::of(self.0).map_or(Ok(()), |room| sender.writer.word(room)).map(|()| 0)
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        let mut value = C::read(receiver)?;
        capacity::restore(&mut value, || receiver.reader.word())?;
        Ok(value)
    }

    #[inline]
    fn lend(held: Lender<T>) -> Self {
        Mut(held.lend())
    }

    #[inline]
    fn send_back(held: &T, sender: &mut Sender<'_>) -> Result<(), Error> {
        C::write(held, sender)
    }

    #[inline]
    fn receive_back(&self, _: usize, receiver: &mut Receiver<'_>) -> Result<T, Error> {
        losses::take_update::<C, T>(receiver)
    }

    #[inline]
    fn commit(self, update: T, _: &Receiver<'_>) {
        capacity::assign(self.0, update);
    }
}

/// A list of arguments, as nested pairs that end in `()`. Its items are those of [`Argument`].
pub trait Arguments<C, M>: Sized {
    const CAPABILITIES: usize;
    type Positions: Default;
    type Held;
    type Update;

    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()>;
    fn send(&self, sender: &mut Sender<'_>) -> Result<Self::Positions, Error>;
    fn close_given(&mut self) -> Outcome<()>;
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error>;
    fn lend(held: Lender<Self::Held>) -> Self;
    fn close(held: &mut Self::Held, is_result_ok: bool) -> io::Result<()>;
    fn send_back(held: &Self::Held, sender: &mut Sender<'_>) -> Result<(), Error>;
    fn receive_back(
        &self,
        positions: &Self::Positions,
        receiver: &mut Receiver<'_>,
    ) -> Result<Self::Update, Error>;
    fn commit(self, update: Self::Update, reply: &Receiver<'_>);
}

impl<C> Arguments<C, ()> for () {
    const CAPABILITIES: usize = 0;
    type Positions = ();
    type Held = ();
    type Update = ();

    #[inline(always)]
    fn capabilities(&self, _: Visitor<'_>) -> Outcome<()> {
        Ok(())
    }

    #[inline]
    fn send(&self, _: &mut Sender<'_>) -> Result<(), Error> {
        Ok(())
    }

    fn close_given(&mut self) -> Outcome<()> {
        Ok(())
    }

    #[inline]
    fn receive(_: &mut Receiver<'_>) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn lend(_: Lender<()>) {}

    #[inline(always)]
    fn close((): &mut (), _: bool) -> io::Result<()> {
        Ok(())
    }

    #[inline]
    fn send_back((): &(), _: &mut Sender<'_>) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn receive_back(&self, (): &(), _: &mut Receiver<'_>) -> Result<(), Error> {
        Ok(())
    }

    #[inline]
    fn commit(self, (): (), _: &Receiver<'_>) {}
}

impl<C, First: Argument<C, M>, M, Rest: Arguments<C, N>, N> Arguments<C, (M, N)> for (First, Rest) {
    const CAPABILITIES: usize = First::CAPABILITIES + Rest::CAPABILITIES;
    type Positions = (usize, Rest::Positions);
    type Held = (First::Held, Rest::Held);
    type Update = (First::Update, Rest::Update);

    #[inline(always)]
    fn capabilities(&self, visit: Visitor<'_>) -> Outcome<()> {
        self.0.capabilities(visit)?;
        self.1.capabilities(visit)
    }

    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<Self::Positions, Error> {
        Ok((self.0.send(sender)?, self.1.send(sender)?))
    }

    fn close_given(&mut self) -> Outcome<()> {
        self.0.close_given().and(self.1.close_given())
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
        Ok((First::receive(receiver)?, Rest::receive(receiver)?))
    }

    #[inline]
    fn lend(held: Lender<Self::Held>) -> Self {
        let (first, rest) = held.split();
        (First::lend(first), Rest::lend(rest))
    }

    #[inline(always)]
    fn close(held: &mut Self::Held, is_result_ok: bool) -> io::Result<()> {
        First::close(&mut held.0, is_result_ok).and(Rest::close(&mut held.1, is_result_ok))
    }

    #[inline]
    fn send_back(held: &Self::Held, sender: &mut Sender<'_>) -> Result<(), Error> {
        First::send_back(&held.0, sender)?;
        Rest::send_back(&held.1, sender)
    }

    #[inline]
    fn receive_back(
        &self,
        positions: &Self::Positions,
        receiver: &mut Receiver<'_>,
    ) -> Result<Self::Update, Error> {
        Ok((
            self.0.receive_back(positions.0, receiver)?,
            self.1.receive_back(&positions.1, receiver)?,
        ))
    }

    #[inline]
    fn commit(self, update: Self::Update, reply: &Receiver<'_>) {
        self.0.commit(update.0, reply);
        self.1.commit(update.1, reply);
    }
}
