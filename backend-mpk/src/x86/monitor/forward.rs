//! Passes a guest's call on to the kernel.

use sandgate_core::os::{Errno, syscall};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::Monitor;
use crate::x86::gate;

impl Monitor<'_> {
    /// Refuses a call for which the host's seccomp filter would kill it.
    #[inline]
    pub(super) fn check_host_filter(&self, number: i64) -> Result<(), Errno> {
        if self.domain.sandbox.fatal_calls.contains(&number) {
            self.refused(RefusedCall::new(number, libc::EPERM, None));
            return Err(libc::EPERM);
        }
        Ok(())
    }

    /// Issues a call once, with the guest's rights.
    #[inline]
    pub(super) fn forward_once(&self, call: &Syscall) -> Result<usize, Errno> {
        self.check_host_filter(call.number)?;
        // SAFETY: the monitor has this thread's block, so GS is set. The policy has passed the call,
        // or the monitor has built it for one that has. Either way its descriptors are the guest's own.
        syscall::split(unsafe { gate::sandgate_forward(call, self.domain.rights) })
    }

    /// Repeats `attempt` while the host's own signals interrupt it, since a worker never sees those.
    /// The guest's own signals end it.
    #[inline]
    pub(super) fn uninterrupted(
        &self,
        mut attempt: impl FnMut() -> Result<usize, Errno>,
    ) -> Result<usize, Errno> {
        loop {
            match attempt() {
                Err(libc::EINTR) if !self.is_interrupted() => {}
                result => return result,
            }
        }
    }
}
