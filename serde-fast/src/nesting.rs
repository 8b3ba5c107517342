//! Bounds recursion over a value, in levels and in the caller's stack.
#![allow(unsafe_code, reason = "reads the stack pointer")]

use std::ops::Range;

use crate::{Error, stack};

/// The deepest nesting that is encoded or decoded.
///
/// Each struct, tuple, enum variant with data, `Some`, sequence and map is one level.
pub const MAX_DEPTH: usize = 256;

/// The most of the caller's stack that encoding or decoding uses, in bytes.
///
/// It leaves a 256 KiB stack room for the caller and for the level that crosses it, as long as no
/// single type is larger than about 8 KiB. On x86, 64-bit RISC-V, and AArch64 outside Windows, a
/// recursive value moves to a stack of its own long before that. Any other value that reaches the
/// limit is refused.
pub const MAX_STACK: usize = 160 << 10;

/// The stack that must be left where a type may recurse, for all its levels up to the next such place.
const RESERVE: usize = 128 << 10;

/// Bits of a [`Nesting`] that count levels.
const LEVELS: u64 = (1 << 24) - 1;
/// Moves an address into the bits above those, at the cost of its last nine.
const ADDRESS_SHIFT: u32 = 15;

/// The room left to descend: the lowest permitted stack address, with the levels left below it.
/// One word passed by value stays in a register and needs no restoring on the way out.
#[derive(Clone, Copy)]
pub(crate) struct Nesting(u64);

impl Nesting {
    #[inline]
    pub(crate) fn outermost(max_depth: usize) -> Self {
        Self::from_here(MAX_STACK, (max_depth as u64).min(LEVELS))
    }

    #[inline]
    fn from_here(bytes: usize, levels: u64) -> Self {
        Self((stack_pointer().saturating_sub(bytes) as u64) << ADDRESS_SHIFT & !LEVELS | levels)
    }

    #[inline]
    fn has_stack(self, bytes: usize) -> bool {
        (stack_pointer().wrapping_sub(bytes) as u64) << ADDRESS_SHIFT >= self.0
    }

    /// Enters a level that builds a value of `size` bytes on the stack.
    #[inline]
    pub(crate) fn descend(self, size: usize) -> Result<Self, Error> {
        // Unoptimised code keeps several copies of the value in the frames about to be entered.
        if self.0 & LEVELS == 0 || !self.has_stack(4 * stack_cost(size)) {
            return Err(self.exceeded());
        }
        Ok(Self(self.0 - 1))
    }

    /// Whether a value of `size` bytes, which may contain its own type, should move to a new stack.
    #[inline]
    pub(crate) fn wants_new_stack(self, size: usize) -> bool {
        // The frames for a huge value could fill the new stack, and ask for the next without end.
        stack::CAN_SWITCH && size <= 64 << 10 && !self.has_stack(RESERVE + 16 * stack_cost(size))
    }

    /// Runs `work` at this depth, on a new stack.
    #[cold]
    #[inline(never)]
    pub(crate) fn on_new_stack<R>(self, work: impl FnOnce(Self) -> R) -> Result<R, Error> {
        self.on_stack_of(stack::USUAL_SIZE, |nesting, _| work(nesting))
    }

    /// The same on a stack of `size` bytes, whose addresses `work` is given.
    #[inline]
    pub(crate) fn on_stack_of<R>(
        self,
        size: usize,
        work: impl FnOnce(Self, Range<usize>) -> R,
    ) -> Result<R, Error> {
        let (mut work, mut result) = (Some(work), None);
        stack::on_new_stack(size, &mut |top| {
            let nesting = Self::from_here(stack::usable(size), self.0 & LEVELS);
            result = work.take().map(|work| work(nesting, top - size..top));
        })?;
        Ok(result.expect("the work has run"))
    }

    #[cold]
    #[inline(never)]
    fn exceeded(self) -> Error {
        if self.0 & LEVELS != 0 {
            return out_of_stack();
        }
        Error::too_large("the value is nested too deeply: it passes the depth limit, `max_depth`")
    }
}

#[cold]
pub(crate) fn out_of_stack() -> Error {
    Error::too_large("the value is nested too deeply: it passes the limit on stack use")
}

/// Smaller values than this add nothing to speak of to a frame.
pub(crate) const LARGE_VALUE: usize = 256;

/// What one copy of a value of `size` bytes counts for.
#[inline]
fn stack_cost(size: usize) -> usize {
    if size < LARGE_VALUE { 0 } else { size.min(16 << 10) }
}

/// Reads the register, because a sanitizer may move a local variable off the stack.
#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: the instruction only copies the stack pointer into the output register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) address, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) address, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let local = 0u8;
    // Miri scatters its locals, so their addresses measure nothing.
    if cfg!(miri) { usize::MAX / 2 } else { (&raw const local).addr() }
}
