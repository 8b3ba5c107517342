//! More stack, for a value that is nested more deeply than the caller's stack may bear.

use crate::Error;

/// The part of a new stack that nesting may use.
pub(crate) const USABLE: usize = 2 << 20;

pub(crate) use imp::{CAN_SWITCH, on_new_stack};

#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
mod imp {
    use std::cell::Cell;

    use corosensei::stack::DefaultStack;

    use super::Error;

    pub(crate) const CAN_SWITCH: bool = true;

    /// The rest is for a user's own `Serialize` or `Deserialize`, which may expect a main thread's room.
    const SIZE_PER_USABLE_BYTE: usize = 4;

    thread_local! {
        /// Siblings at the depth of a switch would otherwise map a stack each.
        static SPARE: Cell<Option<DefaultStack>> = const { Cell::new(None) };
    }

    pub(crate) fn on_new_stack(usable: usize, work: &mut dyn FnMut()) -> Result<(), Error> {
        let is_usual = usable == super::USABLE;
        let spare = SPARE.try_with(|spare| is_usual.then(|| spare.take())?).ok().flatten();
        let mut stack = spare
            .map_or_else(|| DefaultStack::new(usable * SIZE_PER_USABLE_BYTE), Ok)
            .map_err(|_| Error::too_large("there is no memory for the stack of a nested value"))?;
        corosensei::on_stack(&mut stack, work);
        if is_usual {
            // A thread that is ending keeps none.
            let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
        }
        Ok(())
    }
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
mod imp {
    pub(crate) const CAN_SWITCH: bool = false;

    pub(crate) fn on_new_stack(_: usize, _: &mut dyn FnMut()) -> Result<(), super::Error> {
        Err(super::Error::too_large("this target cannot switch stacks"))
    }
}
