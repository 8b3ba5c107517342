//! A thread's alternate signal stack.

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::Errno;

/// The stack is given up while a handler runs on it.
const AUTO_DISARM: i32 = 1 << 31;

/// A `stack_t`. Its addresses are the guest's word, and are only written through `GuestMemory`.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct SignalStack {
    pub bottom: usize,
    flags: i32,
    padding: i32,
    /// Zero if there is none.
    size: usize,
}

impl SignalStack {
    fn is_in_use(&self, sp: usize) -> bool {
        self.flags & AUTO_DISARM == 0 && self.holds(sp)
    }

    pub fn holds(&self, sp: usize) -> bool {
        sp > self.bottom && sp - self.bottom <= self.size
    }

    /// Its top, if a handler can switch to it from `sp`.
    pub fn top_from(&self, sp: usize) -> Option<usize> {
        (self.size != 0 && !self.is_in_use(sp)).then(|| self.bottom.wrapping_add(self.size))
    }

    /// What a thread at `sp` is told about it.
    pub fn seen_from(&self, sp: usize) -> Self {
        let in_use = if self.is_in_use(sp) { libc::SS_ONSTACK } else { 0 };
        Self { flags: self.flags | if self.size == 0 { libc::SS_DISABLE } else { in_use }, ..*self }
    }

    /// Does what `sigaltstack` does for a thread at `sp`.
    pub fn replace(&mut self, new: Self, sp: usize) -> Result<(), Errno> {
        const SMALLEST: usize = 2048;
        if self.is_in_use(sp) {
            return Err(libc::EPERM);
        }
        *self = match new.flags & !AUTO_DISARM {
            libc::SS_DISABLE => Self::default(),
            0 | libc::SS_ONSTACK if new.size < SMALLEST => return Err(libc::ENOMEM),
            0 | libc::SS_ONSTACK => Self { flags: new.flags & AUTO_DISARM, padding: 0, ..new },
            _ => return Err(libc::EINVAL),
        };
        Ok(())
    }

    /// Returns the stack as it is for a handler that starts now.
    pub fn start_handler(&mut self) -> Self {
        if self.flags & AUTO_DISARM == 0 { *self } else { std::mem::take(self) }
    }
}
