//! Serves `madvise`.

use std::ops::Range;

use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::{Syscall, SyscallResult};

use super::ranges::{own_range, pages, require_mapped};
use crate::x86::memory::AddressSpace;
use crate::x86::memory::regions::Backing;

pub(super) fn advise(space: &mut AddressSpace, call: &Syscall) -> SyscallResult {
    let (range, advice) = (pages(call.args[0], call.args[1])?, call.args[2] as i32);
    if range.is_empty() {
        return Ok(0);
    }
    let own = own_range(space, call, range.clone(), libc::ENOMEM);
    match advice {
        libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED => space.discard_pages(&own?)?,
        libc::MADV_FREE => require_anonymous(space, &own?)?,
        libc::MADV_REMOVE => space.punch_holes(&own?)?,
        libc::MADV_WIPEONFORK => space.set_wiped_on_fork(&own?, true)?,
        libc::MADV_KEEPONFORK => space.set_wiped_on_fork(&own?, false)?,
        // Hints, whose effect a guest cannot see. Filling pages is left out with them, because no
        // timeout could stop it.
        _ => {}
    }
    require_mapped(space, &range)?;
    Ok(0)
}

/// Only such pages can be freed lazily, and the kernel may as well keep them.
fn require_anonymous(space: &AddressSpace, range: &Range<usize>) -> Result<(), Errno> {
    let mut regions = space.regions.overlapping(range).iter();
    if regions.all(|it| it.backing == Backing::Anonymous) { Ok(()) } else { Err(libc::EINVAL) }
}
