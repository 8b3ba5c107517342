//! Serves the calls that map memory, inside the guest's own range.

use std::ops::Range;

use sandgate_core::fault::Termination;
use sandgate_core::os::mapping::MADV_POPULATE_WRITE;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::PathAccess;
use sandgate_core::policy::action::MemoryCall;
use sandgate_core::policy::files::PathBuffer;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallError, SyscallResult};

use super::Monitor;
use crate::elf::PAGE;
use crate::x86::memory::regions::{Backing, Region};
use crate::x86::memory::{AddressSpace, FileSource};

const MAP_DROPPABLE: i32 = 8;
const PROTECTIONS: i32 = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;

/// The pages that a call names.
fn pages(call: &Syscall) -> Result<Range<usize>, Errno> {
    let [start, len, ..] = call.args;
    let end = len.checked_next_multiple_of(PAGE).and_then(|len| start.checked_add(len));
    Ok(start..end.filter(|_| start % PAGE == 0 && len != 0).ok_or(libc::EINVAL)?)
}

/// Like [`pages`]. Reaching for any that are not the guest's ends it.
fn own_range(space: &AddressSpace, call: &Syscall) -> Result<Range<usize>, SyscallError> {
    let range = pages(call)?;
    if space.is_guests_to_change(&range) {
        Ok(range)
    } else {
        Err(SyscallError::Terminate(Termination::Denied(call.number)))
    }
}

impl Monitor<'_> {
    pub(super) fn serve_memory_call(&self, which: MemoryCall, call: &Syscall) -> SyscallResult {
        use MemoryCall as M;
        let mut space = lock(&self.domain.space);
        let protection = call.args[2] as i32 & PROTECTIONS;
        let done = |result: Result<(), Errno>| result.map(|()| 0).map_err(SyscallError::Errno);
        let answer = match which {
            M::SYS_brk => Ok(space.set_break(call.args[0])),
            M::SYS_mmap => self.map(&mut space, call, protection),
            M::SYS_mprotect | M::SYS_madvise if call.args[1] == 0 => Ok(0),
            M::SYS_madvise => advise(&mut space, call),
            M::SYS_mprotect => {
                if let Some(moved) = space.move_mailbox_limit(&pages(call)?, protection) {
                    return done(moved);
                }
                let range = own_range(&space, call)?;
                done(self.protect(&mut space, &range, protection))
            }
            M::SYS_munmap => {
                let range = own_range(&space, call)?;
                done(space.unmap(&range))
            }
            M::SYS_mremap => remap(&mut space, call),
        };
        drop(space);
        if let Err(SyscallError::Errno(libc::EACCES)) = answer {
            self.refused(RefusedCall::new(call.number, libc::EACCES, None));
        }
        answer
    }

    /// A private page of a file may have been written since it was mapped. So one that becomes code
    /// only now counts as generated, and may not hold the gadgets that a library may.
    fn protect(
        &self,
        space: &mut AddressSpace,
        range: &Range<usize>,
        protection: i32,
    ) -> Result<(), Errno> {
        let is_code = |protection: i32| protection & libc::PROT_EXEC != 0;
        if let Some(policy) =
            self.policy().filter(|_| is_code(protection) && space.regions.covers(range))
        {
            for region in space.regions.within(range) {
                // A file that the guest can change keeps its name, and is refused by it.
                let is_fixed = matches!(&region.backing,
                    Backing::File { path, shared: false, .. } if !policy.permits(path, PathAccess::Write));
                if is_fixed && !is_code(region.protection) {
                    space.regions.set(Region { backing: Backing::Anonymous, ..region });
                }
            }
        }
        space.protect(range, protection)
    }

    fn map(&self, space: &mut AddressSpace, call: &Syscall, protection: i32) -> SyscallResult {
        let [_, len, _, flags, descriptor, offset] = call.args;
        let flags = flags as i32;
        let range = if flags & (libc::MAP_FIXED | libc::MAP_FIXED_NOREPLACE) != 0 {
            own_range(space, call)?
        } else if len == 0 {
            return Err(libc::EINVAL.into());
        } else {
            space.find_free(len.checked_next_multiple_of(PAGE).ok_or(libc::ENOMEM)?, PAGE)?
        };
        if flags & libc::MAP_FIXED_NOREPLACE != 0 && !space.regions.overlapping(&range).is_empty() {
            return Err(libc::EEXIST.into());
        }
        let source = if flags & libc::MAP_ANONYMOUS != 0 {
            None
        } else {
            let descriptor = descriptor as i32 as usize;
            let path = PathBuffer::of(descriptor)?.as_path().into();
            Some(FileSource { descriptor, path, offset, shared: flags & libc::MAP_SHARED != 0 })
        };
        // The vDSO keeps the state of `getrandom` in such memory.
        let is_droppable = source.is_none() && flags & libc::MAP_TYPE == MAP_DROPPABLE;
        space.map(&range, protection, source)?;
        if is_droppable {
            space.set_wiped_on_fork(&range, true)?;
        }
        Ok(range.start)
    }
}

fn advise(space: &mut AddressSpace, call: &Syscall) -> SyscallResult {
    let advice = call.args[2] as i32;
    // Not carried out, because no timeout could stop it. A guest asks it for its mailbox too.
    if advice == MADV_POPULATE_WRITE {
        return Ok(0);
    }
    let range = own_range(space, call)?;
    match advice {
        libc::MADV_DONTNEED => space.discard_pages(&range)?,
        libc::MADV_WIPEONFORK => space.set_wiped_on_fork(&range, true)?,
        libc::MADV_KEEPONFORK => space.set_wiped_on_fork(&range, false)?,
        // Hints, whose effect a guest cannot see.
        libc::MADV_NORMAL
        | libc::MADV_RANDOM
        | libc::MADV_SEQUENTIAL
        | libc::MADV_WILLNEED
        | libc::MADV_HUGEPAGE
        | libc::MADV_NOHUGEPAGE
        | libc::MADV_DONTDUMP
        | libc::MADV_DODUMP => {}
        _ => return Err(libc::EINVAL.into()),
    }
    Ok(0)
}

/// Serves `mremap` by shrinking, or by moving the pages to a larger place.
fn remap(space: &mut AddressSpace, call: &Syscall) -> SyscallResult {
    let old = own_range(space, call)?;
    let [_, _, size, flags, ..] = call.args;
    if flags as i32 & !libc::MREMAP_MAYMOVE != 0 {
        return Err(if space.memory().holds(call.args[4], size) {
            libc::EINVAL.into()
        } else {
            SyscallError::Terminate(Termination::Denied(call.number))
        });
    }
    let size = size.checked_next_multiple_of(PAGE).filter(|size| *size != 0).ok_or(libc::EINVAL)?;
    if size <= old.len() {
        if size < old.len() {
            space.unmap(&(old.start + size..old.end))?;
        }
        return Ok(old.start);
    }
    if flags as i32 & libc::MREMAP_MAYMOVE == 0 {
        return Err(libc::ENOMEM.into());
    }
    Ok(space.move_pages(&old, size)?)
}
