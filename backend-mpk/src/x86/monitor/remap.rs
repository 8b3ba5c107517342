//! Serves `mremap`.

use std::ops::Range;

use libc::{EFAULT, EINVAL, ENOMEM, MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use sandgate_core::policy::supervise::{Syscall, SyscallResult};

use super::ranges::{own_range, pages};
use crate::elf::PAGE;
use crate::x86::memory::AddressSpace;
use crate::x86::memory::regions::{Backing, intersection};

/// The guest is `alone` if it has only the calling thread.
pub(super) fn remap(space: &mut AddressSpace, call: &Syscall, alone: bool) -> SyscallResult {
    let [start, old_size, size, flags, target, _] = call.args;
    let has = |flag: i32| flags as i32 & flag != 0;
    let size = size.checked_next_multiple_of(PAGE).filter(|size| *size != 0).ok_or(EINVAL)?;
    // An old size of zero asks for a second view of shared memory.
    let (old, is_copy) = (pages(start, old_size.max(1))?, old_size == 0);
    let must_move = has(MREMAP_FIXED | MREMAP_DONTUNMAP);
    if has(!(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP))
        || (must_move && !has(MREMAP_MAYMOVE))
        || (has(MREMAP_DONTUNMAP) && (is_copy || size != old.len()))
    {
        return Err(EINVAL.into());
    }
    let target = has(MREMAP_FIXED).then(|| pages(target, size)).transpose()?;
    if target.as_ref().is_some_and(|target| !intersection(target, &old).is_empty()) {
        return Err(EINVAL.into());
    }
    let target = target.map(|target| own_range(space, call, target, ENOMEM)).transpose()?;
    let old = own_range(space, call, old, EFAULT)?;
    let first = space.regions.at(old.start).ok_or(EFAULT)?;
    if is_copy && !matches!(first.backing, Backing::File { shared: true, .. }) {
        return Err(EINVAL.into());
    }
    let keeps_old = is_copy || has(MREMAP_DONTUNMAP);
    if let Some(target) = &target {
        if size == old.len() {
            return move_all(space, &old, target.start, keeps_old);
        }
        space.unmap(target)?;
    }
    if size < old.len() {
        space.unmap(&(old.start + size..old.end))?;
    }
    if size <= old.len() && !must_move && !is_copy {
        return Ok(old.start);
    }
    let old = space.one_mapping(&(old.start..old.start + size.min(old.len())))?;
    if !must_move && !is_copy && space.extend(&old, size, alone).is_ok() {
        return Ok(old.range.start);
    }
    if !has(MREMAP_MAYMOVE) {
        return Err(ENOMEM.into());
    }
    let new = target.map_or_else(|| space.find_free(size, PAGE), Ok)?;
    space.move_mapping(&old, &new)?;
    if !keeps_old {
        space.unmap(&old.range)?;
    }
    Ok(new.start)
}

/// A move that changes no size may span mappings, and the gaps between them.
fn move_all(space: &mut AddressSpace, old: &Range<usize>, to: usize, keep: bool) -> SyscallResult {
    for region in space.regions.within(old) {
        let start = to + (region.range.start - old.start);
        space.move_mapping(&region, &(start..start + region.range.len()))?;
        if !keep {
            space.unmap(&region.range)?;
        }
    }
    Ok(to)
}
