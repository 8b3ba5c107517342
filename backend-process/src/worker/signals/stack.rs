//! A thread's signal stack. While the guest gives the main thread none, that has the worker's, on
//! which an overflow is reported.

use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::GuestThread;

use super::super::state::WorkerGlobals;
use crate::sys::registers;
use crate::sys::signal_frame::{SignalFrame, SignalStack};

const SS_AUTODISARM: i32 = 1 << 31;

/// The interrupted code's, as `sigaltstack` reports it.
pub fn seen(worker: &WorkerGlobals, frame: &mut SignalFrame) -> SignalStack {
    let real = frame.stack();
    if real.size == 0 || real.start == worker.config.signal_stack.start {
        return SignalStack::NONE;
    }
    let sp = registers::stack_pointer(frame.machine());
    let flags = match real.flags & SS_AUTODISARM {
        0 if sp.wrapping_sub(real.start).wrapping_sub(1) < real.size => libc::SS_ONSTACK,
        flags => flags,
    };
    SignalStack::new(real.start, real.size, flags)
}

/// The one that the kernel is to have when the guest asks for `wanted`.
pub fn for_kernel(worker: &WorkerGlobals, wanted: SignalStack) -> Result<SignalStack, Errno> {
    match wanted.flags & !SS_AUTODISARM {
        libc::SS_DISABLE if worker.is_main_thread() => Ok(worker.config.signal_stack),
        0 | libc::SS_ONSTACK | libc::SS_DISABLE => Ok(wanted),
        _ => Err(libc::EINVAL),
    }
}
