//! Provides the stack on which serde reads from its buffer.
//!
//! That recursion never calls the format, so nothing can check or switch the stack on the way down.
//! A message is therefore read on a stack with room for all its levels, of which only the pages that
//! are used take memory. While the buffer is filled, an item is refused if its level would not fit.

use std::ops::Range;

use crate::nesting::{self, Nesting};
use crate::{Error, stack};

/// The least room for one level. It must do for the types inside a buffer, which are never seen.
const LEVEL: usize = 1 << 20;
/// How many copies of its type a level has room for. Unoptimised, an internally tagged enum makes 18,
/// and an untagged one with ten large variants 37.
const COPIES: usize = 48;
/// An item may be read by a level of its own, and the type that fills the buffer is one more.
const OUTER_LEVELS: usize = 2;
/// Sizes are rounded up to this, so that most messages can reuse a thread's spare stack.
const STEP: usize = 2 * stack::USUAL_SIZE;

/// Where stacks cannot be switched, a value with no more levels than this is read on the caller's.
const SHALLOW: usize = 8;

/// The stack that a message is read on.
pub(super) struct Room {
    /// `None` for the caller's, whose size is unknown.
    stack: Option<Range<usize>>,
    /// What one level needs, by the largest type so far.
    level: usize,
}

impl Room {
    pub(super) const CALLERS: Self = Self { stack: None, level: LEVEL };

    /// Says that a `T` is being read, which may be one that reads from the buffer.
    #[inline]
    pub(super) fn note<T>(&mut self) {
        if const { level_for::<T>() > LEVEL } {
            self.level = self.level.max(level_for::<T>());
        }
    }

    /// Checks an item that is `depth` levels inside a buffer, which was begun with `left` bytes.
    #[inline]
    pub(super) fn check(&self, left: usize, depth: usize) -> Result<(), Error> {
        let fits = (depth + OUTER_LEVELS).saturating_mul(self.level) <= left;
        if fits { Ok(()) } else { Err(nesting::out_of_stack()) }
    }

    /// The bytes of stack that are certain to be left below the calling frame.
    pub(super) fn left(&self) -> usize {
        let here = nesting::stack_pointer();
        match &self.stack {
            None => usize::MAX,
            Some(stack) if stack.contains(&here) => here - stack.start,
            // The guard has moved on to another stack. The buffer may be read on either.
            Some(_) => stack::USUAL_SIZE - stack::USABLE,
        }
    }
}

const fn level_for<T>() -> usize {
    let bytes = size_of::<T>().saturating_mul(COPIES);
    if bytes > LEVEL { bytes } else { LEVEL }
}

/// Calls `read` once, on a stack for a `T` with so many `levels`.
pub(super) fn with_room<T>(
    levels: usize,
    nesting: Nesting,
    read: &mut dyn FnMut(Nesting, Room),
) -> Result<(), Error> {
    if !stack::CAN_SWITCH && levels <= SHALLOW {
        read(nesting, Room::CALLERS);
        return Ok(());
    }
    let level = level_for::<T>();
    let mut read_on = |size| {
        nesting
            .on_stack_of(size, |nesting, stack| read(nesting, Room { stack: Some(stack), level }))
    };
    let wanted = levels.saturating_add(OUTER_LEVELS).saturating_mul(level);
    let wanted = wanted.saturating_add(stack::USABLE).min(usize::MAX / 4).next_multiple_of(STEP);
    // A value that is not buffered needs no more than the usual stack.
    read_on(wanted).or_else(|_| read_on(stack::USUAL_SIZE))
}
