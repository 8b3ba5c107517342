//! Sequences of references, such as `&[&str]`. Each item crosses as it would by itself.

use serde_fast::Error;

use super::{Argument, Lender, Receiver, Ref, Sender, one_way};

/// An argument that is a sequence of `&T`, or of stand-ins for `impl AsRef<T>`.
pub struct Each<Item>(pub Vec<Item>);

impl<Item> Each<Item> {
    /// Lends each of the caller's `items`.
    #[inline]
    pub fn of<'a, T>(items: &'a [T], lend: impl FnMut(&'a T) -> Item) -> Self {
        Self(items.iter().map(lend).collect())
    }
}

macro_rules! items {
    ($($item:ty: $to_ref:expr, $from_ref:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<'a, C, M, T: ?Sized> Argument<C, M> for Each<$item>
        where
            Ref<'a, T>: Argument<C, M>,
        {
            type Held = Vec<<Ref<'a, T> as Argument<C, M>>::Held>;
            one_way!();

            fn send(&self, sender: &mut Sender<'_>) -> Result<usize, Error> {
                const {
                    let capabilities = <Ref<'a, T> as Argument<C, M>>::CAPABILITIES;
                    assert!(capabilities == 0, "a call passes a fixed number of handles and files");
                }
                sender.writer.word(self.0.len())?;
                self.0.iter().copied().map($to_ref).try_for_each(|item| item.send(sender).map(drop))?;
                Ok(0)
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<Self::Held, Error> {
                let len = receiver.reader.word()?;
                let each = size_of::<(<Ref<'a, T> as Argument<C, M>>::Held, &T)>();
                receiver.budget.charge(len.saturating_mul(each))?;
                (0..len).map(|_| Ref::<'a, T>::receive(receiver)).collect()
            }

            fn lend(held: Lender<Self::Held>) -> Self {
                let from_ref: fn(Ref<'a, T>) -> $item = $from_ref;
                Self(held.map_each(|item| from_ref(Ref::<'a, T>::lend(item))))
            }
        }
    )*};
}

items! {
    &'a T: Ref, |item| item.0;
    Ref<'a, T>: |item| item, |item| item;
}
