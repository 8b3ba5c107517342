//! More stack, for a value that is nested more deeply than the caller's stack may bear.

use crate::Error;

/// The size of a new stack, unless more is asked for.
pub(crate) const USUAL_SIZE: usize = 8 << 20;

/// The part of such a stack that nesting may use.
#[cfg(feature = "cbor")]
pub(crate) const USABLE: usize = usable(USUAL_SIZE);

/// The rest is for a user's own `Serialize` or `Deserialize`, which may expect a main thread's room.
pub(crate) const fn usable(size: usize) -> usize {
    size / 4
}

pub(crate) use imp::{CAN_SWITCH, on_new_stack};

#[cfg(all(
    any(
        target_arch = "x86_64",
        target_arch = "x86",
        target_arch = "riscv64",
        all(target_arch = "aarch64", not(windows))
    ),
    not(miri)
))]
mod imp {
    use std::cell::Cell;

    use corosensei::stack::{DefaultStack, Stack};

    use super::{Error, USUAL_SIZE};

    pub(crate) const CAN_SWITCH: bool = true;

    /// A thread keeps no larger stack than this, nor the pages that were used in one.
    const MAX_SPARE: usize = 64 << 20;

    thread_local! {
        /// Siblings at the depth of a switch would otherwise map a stack each.
        static SPARE: Cell<Option<(DefaultStack, usize)>> = const { Cell::new(None) };
    }

    /// Runs `work` on a stack of at least `size` bytes, and gives it the address of the top.
    pub(crate) fn on_new_stack(size: usize, work: &mut dyn FnMut(usize)) -> Result<(), Error> {
        let spare = SPARE.try_with(|spare| (size <= MAX_SPARE).then(|| spare.take())?);
        let (mut stack, size) = match spare.ok().flatten().filter(|spare| spare.1 >= size) {
            Some(spare) => spare,
            None => (map(size)?, size),
        };
        let top = stack.base().get();
        corosensei::on_stack(&mut stack, || work(top));
        if size <= MAX_SPARE {
            // A thread that is ending keeps none.
            let _ = SPARE.try_with(|spare| spare.set(Some((stack, size))));
        }
        Ok(())
    }

    fn map(size: usize) -> Result<DefaultStack, Error> {
        let map = |size| {
            DefaultStack::new(size)
                .map_err(|_| Error::too_large("there is no memory for the stack of a nested value"))
        };
        // The input chooses a larger size, and must not leave the heap without address space by it.
        let _headroom = (size > USUAL_SIZE).then(|| map(USUAL_SIZE)).transpose()?;
        map(size)
    }
}

#[cfg(not(all(
    any(
        target_arch = "x86_64",
        target_arch = "x86",
        target_arch = "riscv64",
        all(target_arch = "aarch64", not(windows))
    ),
    not(miri)
)))]
mod imp {
    pub(crate) const CAN_SWITCH: bool = false;

    pub(crate) fn on_new_stack(_: usize, _: &mut dyn FnMut(usize)) -> Result<(), super::Error> {
        Err(super::Error::too_large("this target cannot switch stacks"))
    }
}
