//! A thread's mask, as the guest sees it and as the kernel has it.
//!
//! The kernel's blocks a signal for faults only while one that was sent is waiting.

use std::cell::Cell;

use sandgate_core::os::Errno;

use crate::sys::signal_frame::SignalFrame;
use crate::sys::signals::{RESERVED, bit};

/// No mask holds these.
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

thread_local! {
    /// The reserved signals that the guest has blocked. glibc sets each new thread's mask, so a
    /// thread's first use of this is never in the middle of an allocation.
    static BLOCKED: Cell<u64> = const { Cell::new(0) };
}

/// The guest's mask, given the kernel's.
pub fn seen(real: u64) -> u64 {
    real | BLOCKED.get()
}

/// What the kernel's mask, which was `real`, becomes for a guest that wants `wanted`.
pub fn for_kernel(wanted: u64, real: u64) -> u64 {
    wanted & (!RESERVED | real) & !bit(libc::SIGSYS)
}

/// Gives the interrupted code a new mask.
fn set(frame: &mut SignalFrame, wanted: u64, real: u64) {
    BLOCKED.set(wanted & RESERVED);
    frame.set_mask(for_kernel(wanted, real) & !UNBLOCKABLE);
}

/// `sigprocmask` for the interrupted code.
pub fn change(frame: &mut SignalFrame, how: i32, signals: u64) -> Result<(), Errno> {
    let real = frame.mask();
    let wanted = match how {
        libc::SIG_BLOCK => seen(real) | signals,
        libc::SIG_UNBLOCK => seen(real) & !signals,
        libc::SIG_SETMASK => signals,
        _ => return Err(libc::EINVAL),
    };
    set(frame, wanted, real);
    Ok(())
}

/// The mask of the code that a guest's handler has interrupted. It has no destructor, since the
/// handler may never return.
#[derive(Clone, Copy)]
pub struct Interrupted {
    real: u64,
    blocked: u64,
}

impl Interrupted {
    /// Shows the handler its view of the frame, and of the reserved ones blocks just `signals`.
    pub fn enter(frame: &mut SignalFrame, signals: u64) -> Self {
        let (real, blocked) = (frame.mask(), BLOCKED.get());
        frame.set_mask(real | blocked);
        BLOCKED.set(signals & RESERVED);
        Self { real, blocked }
    }

    /// Takes over the mask that the handler has left in the frame.
    pub fn leave(self, frame: &mut SignalFrame) {
        let wanted = frame.mask();
        if (wanted ^ (self.real | self.blocked)) & RESERVED != 0 {
            return set(frame, wanted, self.real);
        }
        // The interrupted code may be the way into another handler, which has yet to unblock them.
        BLOCKED.set(self.blocked);
        frame.set_mask(wanted & (!RESERVED | self.real));
    }
}
