//! A guest's resource limits. They start at the host's soft limits, which it cannot pass.

use super::{GuestProcess, Request};
use crate::os::Errno;
use crate::os::attributes::{self, Limits};
use crate::os::numbers::{
    RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_NPROC,
    RLIMIT_SIGPENDING, RLIMIT_STACK,
};

/// Resources have numbers below this.
pub const RESOURCES: u32 = 16;
/// No guest can use this much of anything.
const OUT_OF_REACH: u64 = 1 << 56;

/// Whether a limit could stop a guest. The others bound what it never gets, or a stack that does
/// not grow, or are ignored by Linux too.
fn has_effect(resource: u32) -> bool {
    matches!(resource, RLIMIT_AS | RLIMIT_CPU | RLIMIT_DATA | RLIMIT_FSIZE | RLIMIT_NOFILE)
        || matches!(resource, RLIMIT_NPROC | RLIMIT_SIGPENDING)
}

impl<G: GuestProcess> Request<'_, G> {
    /// Takes new limits from one address, and leaves the old ones at the other.
    pub(super) fn exchange_limits(
        &self,
        resource: u32,
        new: Option<usize>,
        old: Option<usize>,
    ) -> Result<usize, Errno> {
        let mut words = [[0; 8]; 2];
        new.map(|address| self.guest.read(address, words.as_flattened_mut())).transpose()?;
        if resource >= RESOURCES {
            return Err(libc::EINVAL);
        }
        let first = self.first_limit(resource)?;
        let current = self.guest.state().limits(resource).unwrap_or([first; 2]);
        if new.is_some() {
            self.change_limits(resource, first, current, words.map(u64::from_ne_bytes))?;
        }
        old.map_or(Ok(0), |at| self.answer(at, current.map(u64::to_ne_bytes).as_flattened()))
    }

    fn first_limit(&self, resource: u32) -> Result<u64, Errno> {
        Ok(match resource {
            RLIMIT_NOFILE => self.guest.descriptor_limit() as u64,
            RLIMIT_CORE => 0,
            // glibc works out the main stack's bounds from it. While the program is being loaded,
            // it sizes the stacks of other threads by it instead.
            RLIMIT_STACK if self.guest.policy().is_some() => self.guest.state().stack_size,
            _ => {
                self.guest.may_issue(libc::SYS_prlimit64)?;
                attributes::limits(resource)?[0]
            }
        })
    }

    fn change_limits(
        &self,
        resource: u32,
        first: u64,
        [old_soft, old_hard]: Limits,
        [soft, hard]: Limits,
    ) -> Result<(), Errno> {
        if soft > hard {
            return Err(libc::EINVAL);
        }
        if hard > old_hard {
            return Err(if hard > first { self.refuse(libc::EPERM) } else { libc::EPERM });
        }
        let changes = has_effect(resource) && soft.min(OUT_OF_REACH) != old_soft.min(OUT_OF_REACH);
        if changes && !self.guest.enforce_limit(resource, soft) {
            return Err(self.refuse(libc::EPERM));
        }
        self.guest.state().set_limits(resource, [soft, hard]);
        Ok(())
    }
}
