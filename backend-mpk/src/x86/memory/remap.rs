//! Moves and extends a guest's mappings, without ever leaving a hole in its arena.

use std::ops::Range;

use sandgate_core::os::Errno;

use super::AddressSpace;
use super::regions::{Backing, Region, intersection};
use crate::elf::PAGE;

impl AddressSpace {
    /// The part of a region that is `range`. Like a kernel's `mremap`, it does not span two.
    pub fn one_mapping(&self, range: &Range<usize>) -> Result<Region, Errno> {
        let region = self.regions.at(range.start).filter(|region| range.end <= region.range.end);
        let region = region.ok_or(libc::EFAULT)?;
        Ok(Region { range: intersection(&region.range, range), ..region.clone() })
    }

    /// Extends `old` to `size` bytes where it is, if there is room.
    ///
    /// The last page of a private file is away meanwhile, so that needs the guest to be `alone`.
    pub fn extend(&mut self, old: &Region, size: usize, alone: bool) -> Result<(), Errno> {
        let tail = old.range.end..old.range.start.checked_add(size).ok_or(libc::ENOMEM)?;
        if tail.end > self.area.end || !self.regions.overlapping(&tail).is_empty() {
            return Err(libc::ENOMEM);
        }
        match old.backing {
            Backing::Anonymous => {
                self.map(&tail, old.protection, None)?;
                self.record_wiped(&tail, self.wiped_on_fork.covers(&old.range));
                Ok(())
            }
            Backing::File { shared, .. } if shared || alone => {
                let last = Region { range: tail.start - PAGE..tail.start, ..old.clone() };
                self.move_mapping(&last, &(last.range.start..tail.end))
            }
            _ => Err(libc::ENOMEM),
        }
    }

    /// Puts the pages of `old` at the start of `new`, without copying them, and maps what follows
    /// them in the rest. The old place stays mapped, as if it had never been touched.
    pub fn move_mapping(&mut self, old: &Region, new: &Range<usize>) -> Result<(), Errno> {
        // Patches refer to their places, and a new neighbour could complete a gadget.
        if old.protection & libc::PROT_EXEC != 0 && !self.is_jit_code(old) {
            return Err(libc::EACCES);
        }
        self.record_change(&old.range)?;
        let moved = match old.backing.clone() {
            Backing::File { path, origin, shared, serial } => {
                self.record_change(new)?;
                let origin = origin.wrapping_add(new.start).wrapping_sub(old.range.start);
                let backing = Backing::File { path, origin, shared, serial };
                self.regions.set(Region {
                    range: new.clone(),
                    protection: old.protection,
                    backing,
                });
                self.forget_mappings(new);
                self.arena.move_file(&old.range, new, shared)
            }
            _ => {
                self.require_room_for_piece()?;
                self.map(new, old.protection, None)?;
                self.move_pieces(&old.range, new.start)
            }
        };
        if moved.is_err() {
            let start = if new.start == old.range.start { old.range.end } else { new.start };
            return self.unmap(&(start..new.end)).and(Err(libc::ENOMEM));
        }
        if let Some(meter) = &self.meter {
            meter.opening(new);
            meter.moved();
        }
        self.record_wiped(new, self.wiped_on_fork.covers(&old.range));
        Ok(())
    }
}
