//! Checks the ranges of addresses that a guest names.

use std::ops::Range;

use sandgate_core::fault::Termination;
use sandgate_core::os::Errno;
use sandgate_core::policy::supervise::{Syscall, SyscallError};

use crate::elf::PAGE;
use crate::x86::memory::AddressSpace;

/// A host has nothing below this unless it asks for it, and a guest can have nothing there.
const LOW_ADDRESSES: usize = 4 << 30;

/// The pages that hold `len` bytes from `start`, which must begin one. They may be none.
pub(super) fn pages(start: usize, len: usize) -> Result<Range<usize>, Errno> {
    let end = len.checked_next_multiple_of(PAGE).and_then(|len| start.checked_add(len));
    Ok(start..end.filter(|_| start.is_multiple_of(PAGE)).ok_or(libc::EINVAL)?)
}

/// Whether a guest that names `range` has used a null pointer or wants small addresses, rather than
/// reached for the host's memory.
pub(super) fn is_low(range: &Range<usize>) -> bool {
    range.end <= LOW_ADDRESSES
}

/// Passes a range that the guest may change. A low one gets `unmapped`, and any other ends the guest.
pub(super) fn own_range(
    space: &AddressSpace,
    call: &Syscall,
    range: Range<usize>,
    unmapped: Errno,
) -> Result<Range<usize>, SyscallError> {
    if space.is_guests_to_change(&range) {
        Ok(range)
    } else if is_low(&range) {
        Err(unmapped.into())
    } else {
        Err(SyscallError::Terminate(Termination::Denied(call.number)))
    }
}

/// Fails unless the guest has all of `range` mapped.
pub(super) fn require_mapped(space: &AddressSpace, range: &Range<usize>) -> Result<(), Errno> {
    if space.regions.covers(range) { Ok(()) } else { Err(libc::ENOMEM) }
}
