//! Serves the calls that map memory, inside the guest's own range.

use std::ops::Range;
use std::path::Path;

use libc::{EACCES, EBADF, EEXIST, EINVAL, ENODEV, ENOMEM, PROT_EXEC};
use sandgate_core::os::{Errno, lock, paths};
use sandgate_core::policy::Switches;
use sandgate_core::policy::action::MemoryCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallError, SyscallResult};

use super::Monitor;
use super::advice::advise;
use super::ranges::{is_low, own_range, pages, require_mapped};
use super::remap::remap;
use crate::elf::PAGE;
use crate::x86::memory::regions::Backing;
use crate::x86::memory::{AddressSpace, FileSource};

const MAP_DROPPABLE: i32 = 8;
const PROTECTIONS: i32 = libc::PROT_READ | libc::PROT_WRITE | PROT_EXEC;
/// `mprotect` takes it, and it means nothing.
const PROT_SEM: i32 = 8;
/// Linux would find no room for more than this either.
const ALL_ADDRESSES: usize = 1 << 46;

impl Monitor<'_> {
    pub(super) fn serve_memory_call(&self, which: MemoryCall, call: &Syscall) -> SyscallResult {
        use MemoryCall as M;
        let space = || lock(&self.domain.space);
        let answer = match which {
            M::SYS_brk => Ok(space().set_break(call.args[0])),
            M::SYS_mmap => self.map(call).map_err(|error| self.first_error_of_map(call, error)),
            M::SYS_mprotect => self.protect(&mut space(), call),
            M::SYS_munmap => unmap(&mut space(), call),
            M::SYS_mremap => {
                let alone = lock(&self.domain.threads).iter().all(|(_, it)| it.is_finished());
                remap(&mut space(), call, alone)
            }
            M::SYS_madvise => advise(&mut space(), call),
            M::SYS_msync | M::SYS_mincore => Ok(self.forward_on_mappings(call)?),
            M::SYS_fallocate => Ok(self.allocate(call)?),
        };
        let concerns_code = match which {
            M::SYS_mmap | M::SYS_mprotect => call.args[2] as i32 & PROT_EXEC != 0,
            _ => which == M::SYS_mremap,
        };
        if concerns_code && matches!(answer, Err(SyscallError::Errno(EACCES))) {
            let has_jit = self.domain.sandbox.config.policy.allows(Switches::JIT);
            self.refused(RefusedCall::new(
                call.number,
                EACCES,
                (!has_jit).then_some(Switches::JIT),
            ));
        }
        answer
    }

    /// The kernel takes all of the arena for mapped. These calls change no mapping, and may block.
    fn forward_on_mappings(&self, call: &Syscall) -> Result<usize, Errno> {
        require_mapped(&lock(&self.domain.space), &pages(call.args[0], call.args[1])?)?;
        self.forward(call)
    }

    fn protect(&self, space: &mut AddressSpace, call: &Syscall) -> SyscallResult {
        let (range, protection) = (pages(call.args[0], call.args[1])?, call.args[2] as i32);
        if range.is_empty() {
            return Ok(0);
        }
        if protection & !(PROTECTIONS | PROT_SEM) != 0 {
            return Err(EINVAL.into());
        }
        if let Some(moved) = space.move_mailbox_limit(&range, protection) {
            return Ok(moved.map(|()| 0)?);
        }
        let range = own_range(space, call, range, ENOMEM)?;
        // Linux gets as far as the first gap.
        let mapped = space.regions.up_to_gap(&range);
        if protection & PROT_EXEC != 0 && self.policy().is_some() {
            count_as_generated(space, &mapped)?;
        }
        if !mapped.is_empty() {
            space.protect(&mapped, protection & PROTECTIONS)?;
        }
        if mapped == range { Ok(0) } else { Err(ENOMEM.into()) }
    }

    /// Linux looks at how a file was opened before it finds these errors.
    #[cold]
    fn first_error_of_map(&self, call: &Syscall, error: SyscallError) -> SyscallError {
        let SyscallError::Errno(errno @ (EEXIST | ENODEV)) = error else { return error };
        let [_, _, protection, flags, descriptor, _] = call.args;
        let (protection, flags) = (protection as i32, flags as i32);
        let writes_through = flags & libc::MAP_SHARED != 0 && protection & libc::PROT_WRITE != 0;
        let opened = (flags & libc::MAP_ANONYMOUS == 0).then(|| self.status_flags(descriptor));
        match opened.and_then(Result::ok).map(|it| it as i32 & (libc::O_PATH | libc::O_ACCMODE)) {
            Some(libc::O_PATH) => EBADF.into(),
            Some(libc::O_RDONLY) if errno == ENODEV && writes_through => EACCES.into(),
            _ => error,
        }
    }

    fn map(&self, call: &Syscall) -> SyscallResult {
        let [_, len, protection, flags, descriptor, offset] = call.args;
        let (protection, flags) = (protection as i32 & PROTECTIONS, flags as i32);
        let (kind, is_anonymous) = (flags & libc::MAP_TYPE, flags & libc::MAP_ANONYMOUS != 0);
        let other_kind = if is_anonymous { MAP_DROPPABLE } else { libc::MAP_SHARED_VALIDATE };
        let is_known = [libc::MAP_PRIVATE, libc::MAP_SHARED, other_kind].contains(&kind);
        if len == 0 || !offset.is_multiple_of(PAGE) || !is_known {
            return Err(EINVAL.into());
        }
        let shared = kind & libc::MAP_SHARED != 0;
        let source = if is_anonymous {
            let path = || Path::new("/dev/zero (deleted)").into();
            shared.then(|| FileSource { descriptor: None, path: path(), offset: 0, shared })
        } else {
            let descriptor = descriptor as i32 as usize;
            let path = paths::location(descriptor)?.into();
            Some(FileSource { descriptor: Some(descriptor), path, offset, shared })
        };
        let mut space = lock(&self.domain.space);
        let Some(range) = place(&space, call)? else {
            drop(space);
            self.refused(RefusedCall::new(call.number, ENOMEM, None));
            return Err(ENOMEM.into());
        };
        if source.is_some() && !space.loading && !space.regions.overlapping(&range).is_empty() {
            // Linux finds out that a file cannot be mapped before it gives up what is in the way.
            let spare = space.find_free(PAGE, PAGE)?;
            space.map(&spare, protection & !PROT_EXEC, source.clone())?;
            space.unmap(&spare)?;
        }
        space.map(&range, protection, source)?;
        // The vDSO keeps the state of `getrandom` in such memory.
        if kind == MAP_DROPPABLE {
            space.set_wiped_on_fork(&range, true)?;
        }
        Ok(range.start)
    }
}

/// Where an `mmap` goes. `None` if Linux would have a place for it, and the arena has none.
fn place(space: &AddressSpace, call: &Syscall) -> Result<Option<Range<usize>>, SyscallError> {
    let [address, len, _, flags, ..] = call.args;
    let has = |flag: i32| flags as i32 & flag != 0;
    let size =
        len.checked_next_multiple_of(PAGE).filter(|it| *it <= ALL_ADDRESSES).ok_or(ENOMEM)?;
    if has(libc::MAP_FIXED_NOREPLACE) {
        let range = pages(address, size)?;
        if !space.regions.overlapping(&range).is_empty() {
            return Err(EEXIST.into());
        }
        Ok(Some(range).filter(|range| space.is_guests_to_change(range)))
    } else if has(libc::MAP_FIXED) {
        let range = Some(pages(address, size)?).filter(|range| !is_low(range));
        range.map(|range| own_range(space, call, range, ENOMEM)).transpose()
    } else if has(libc::MAP_32BIT) {
        Ok(None)
    } else {
        let wanted = pages(address / PAGE * PAGE, size).ok().filter(|range| space.is_free(range));
        Ok(wanted.or_else(|| space.find_free(size, PAGE).ok()))
    }
}

fn unmap(space: &mut AddressSpace, call: &Syscall) -> SyscallResult {
    let range = pages(call.args[0], call.args[1])?;
    if range.is_empty() {
        return Err(EINVAL.into());
    }
    if !is_low(&range) {
        space.unmap(&own_range(space, call, range, EINVAL)?)?;
    }
    Ok(0)
}

/// A private page of a file may have been written since it was mapped. So one that becomes code
/// only now counts as generated, and may not hold the gadgets that a library may.
fn count_as_generated(space: &mut AddressSpace, range: &Range<usize>) -> Result<(), Errno> {
    for mut region in space.regions.within(range) {
        // A file that the guest can change keeps its name, and is refused by it.
        let is_fixed = matches!(&region.backing,
            Backing::File { path, shared: false, .. } if !space.can_change(path));
        if is_fixed && region.protection & PROT_EXEC == 0 {
            space.count_as_anonymous(&mut region)?;
        }
    }
    Ok(())
}
