//! What a function may return: a codec's types, and the few that need more.

use std::io;
use std::marker::PhantomData;

use serde_fast::{Error, Sink};

use super::codec::CodecFor;
use super::{BuiltIn, Receiver, Sender, ViaSerde};

/// A result, with codec `C`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be returned from a sandbox",
    label = "not a serde type, a `Handle`, a `File`, or an `Option`, `Result`, `Vec` or tuple of those",
    note = "derive `Serialize` and `Deserialize` for it, or keep it in the guest behind a `Handle`",
    note = "an error may also be `io::Error`, `Box<dyn Error + Send + Sync>` or, with the feature `anyhow`, `anyhow::Error`"
)]
pub trait ReturnValue<C, M>: Sized {
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error>;
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error>;

    /// Whether it is an `Ok`. Nothing is known of a serde type.
    #[inline(always)]
    fn is_known_ok(&self) -> bool {
        false
    }

    /// What a body would have returned for `error` with `?`. Gives that back if it is not known.
    fn from_io_error(error: io::Error) -> io::Result<Self> {
        Err(error)
    }
}

/// A result that is, or holds, something that no codec carries.
pub trait BuiltInReturn<C, M>: Sized {
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error>;
    fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error>;

    #[inline(always)]
    fn is_known_ok(&self) -> bool {
        false
    }

    fn from_io_error(error: io::Error) -> io::Result<Self> {
        Err(error)
    }
}

/// The marker of a type whose first built-in part is number `AT`.
pub struct Holds<const AT: usize, M>(PhantomData<M>);

#[diagnostic::do_not_recommend]
impl<C: CodecFor<T>, T> ReturnValue<C, ViaSerde> for T {
    #[inline(always)]
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
        C::write(self, sender)
    }

    #[inline(always)]
    fn receive(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        C::read(receiver)
    }
}

#[diagnostic::do_not_recommend]
impl<C, T: BuiltInReturn<C, M>, M> ReturnValue<C, (BuiltIn, M)> for T {
    #[inline]
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
        BuiltInReturn::send(self, sender)
    }

    #[inline]
    fn receive(receiver: &mut Receiver<'_>) -> Result<T, Error> {
        BuiltInReturn::receive(receiver)
    }

    #[inline(always)]
    fn is_known_ok(&self) -> bool {
        BuiltInReturn::is_known_ok(self)
    }

    fn from_io_error(error: io::Error) -> io::Result<T> {
        BuiltInReturn::from_io_error(error)
    }
}

impl<C, T: BuiltInReturn<C, M>, M> BuiltInReturn<C, Holds<0, M>> for Option<T> {
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
        sender.writer.write(&[self.is_some().into()])?;
        self.as_ref().map_or(Ok(()), |value| BuiltInReturn::send(value, sender))
    }

    fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
        receiver.flag()?.then(|| BuiltInReturn::receive(receiver)).transpose()
    }
}

impl<C, T: BuiltInReturn<C, M>, M> BuiltInReturn<C, Holds<0, M>> for Vec<T> {
    fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
        sender.writer.word(self.len())?;
        self.iter().try_for_each(|item| BuiltInReturn::send(item, sender))
    }

    fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
        let len = receiver.reader.word()?;
        receiver.budget.charge(len.saturating_mul(size_of::<T>().max(1)))?;
        (0..len).map(|_| BuiltInReturn::receive(receiver)).collect()
    }
}

macro_rules! results {
    ($($at:literal: <$($marker:ident),*> $ok:ident<$ok_marker:ty>, $err:ident<$err_marker:ty>;)*) => {$(
        impl<C, T: $ok<C, $ok_marker>, E: $err<C, $err_marker>, $($marker),*> BuiltInReturn<C, Holds<$at, ($($marker,)*)>> for Result<T, E> {
            #[inline]
            fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
                sender.writer.write(&[self.is_ok().into()])?;
                match self {
                    Ok(value) => <T as $ok<C, _>>::send(value, sender),
                    Err(error) => <E as $err<C, _>>::send(error, sender),
                }
            }

            #[inline]
            fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
                if receiver.flag()? { <T as $ok<C, _>>::receive(receiver).map(Ok) } else { <E as $err<C, _>>::receive(receiver).map(Err) }
            }

            #[inline(always)]
            fn is_known_ok(&self) -> bool {
                self.is_ok()
            }

            fn from_io_error(error: io::Error) -> io::Result<Self> {
                <E as $err<C, _>>::from_io_error(error).map(Err)
            }
        }
    )*};
}

results! {
    0: <M, N> BuiltInReturn<M>, ReturnValue<N>;
    1: <N> ReturnValue<ViaSerde>, BuiltInReturn<N>;
}

/// One impl for each place of the first built-in part: serde ones, that one, then any.
macro_rules! tuples {
    ($($at:literal: [$($serde:ident)*] [$($any:ident $marker:ident)*];)*) => {$(
        #[allow(non_snake_case)]
        impl<C, $($serde: ReturnValue<C, ViaSerde>,)* S: BuiltInReturn<C, M>, M, $($any: ReturnValue<C, $marker>, $marker,)*>
            BuiltInReturn<C, Holds<$at, (M, $($marker,)*)>> for ($($serde,)* S, $($any,)*)
        {
            fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
                let ($($serde,)* built_in, $($any,)*) = self;
                $(ReturnValue::<C, ViaSerde>::send($serde, sender)?;)*
                BuiltInReturn::send(built_in, sender)?;
                $(ReturnValue::<C, $marker>::send($any, sender)?;)*
                Ok(())
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
                Ok((
                    $(<$serde as ReturnValue<C, ViaSerde>>::receive(receiver)?,)*
                    <S as BuiltInReturn<C, M>>::receive(receiver)?,
                    $(<$any as ReturnValue<C, $marker>>::receive(receiver)?,)*
                ))
            }
        }
    )*};
}

tuples! {
    0: [] [];
    0: [] [B MB]; 1: [A] [];
    0: [] [B MB D MD]; 1: [A] [D MD]; 2: [A B] [];
    0: [] [B MB D MD E ME]; 1: [A] [D MD E ME]; 2: [A B] [E ME]; 3: [A B D] [];
    0: [] [B MB D MD E ME F MF]; 1: [A] [D MD E ME F MF]; 2: [A B] [E ME F MF]; 3: [A B D] [F MF]; 4: [A B D E] [];
    0: [] [B MB D MD E ME F MF G MG]; 1: [A] [D MD E ME F MF G MG]; 2: [A B] [E ME F MF G MG]; 3: [A B D] [F MF G MG];
    4: [A B D E] [G MG]; 5: [A B D E F] [];
}
