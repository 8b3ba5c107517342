//! Keeps memory that comes from a snapshot's file behaving as anonymous memory does.
//!
//! Where the kernel drops a page of it, or moves one away, the snapshot's bytes would show again.
//! The guest must find zeros there.

use std::ops::Range;

use sandgate_core::os::Errno;

use super::AddressSpace;
use super::pieces::MOST_PIECES;
use super::regions::Region;
use crate::elf::PAGE;

/// Each hole takes up to two more of the kernel's mappings. This leaves some for `mremap`.
const MOST_PIECES_FOR_HOLES: usize = MOST_PIECES * 3 / 4;

impl AddressSpace {
    /// Notes that the file's pages in `range` have gone, or have moved so that `range` starts at `to`.
    pub(super) fn move_file_backed(&mut self, range: &Range<usize>, to: Option<usize>) {
        if !self.file_backed.overlapping(range).is_empty() {
            self.file_backed.shift(range, to);
            self.meter.as_ref().inspect(|meter| meter.move_held(range, to));
        }
    }

    fn file_backed_regions(&self, range: &Range<usize>) -> Vec<Region> {
        self.file_backed.parts(range).flat_map(|part| self.regions.within(&part)).collect()
    }

    /// Call it when the pages in `range` have been dropped.
    pub(super) fn zero_file_backed(&mut self, range: &Range<usize>) -> Result<(), Errno> {
        for region in self.file_backed_regions(range) {
            let is_writable = region.protection & libc::PROT_WRITE != 0;
            let has_room = !is_writable || self.pieces.all().len() < MOST_PIECES_FOR_HOLES;
            if has_room && self.record_change(&region.range).is_ok() {
                self.replace_with_zeros(&region)?;
                self.move_file_backed(&region.range, None);
            } else {
                let mut pages = region.range.step_by(PAGE);
                let written = pages.try_for_each(|page| self.memory().write(page, &[0; PAGE]));
                written.map_err(|_| libc::ENOMEM)?;
            }
        }
        Ok(())
    }

    /// Call it when the pages in `old` have moved to `to`.
    pub(super) fn follow_move(&mut self, old: &Range<usize>, to: usize) -> Result<(), Errno> {
        let left_behind = self.file_backed_regions(old);
        self.move_file_backed(old, Some(to));
        let replaced = left_behind.iter().try_for_each(|region| self.replace_with_zeros(region));
        replaced.or_else(|errno| self.unmap(old).and(Err(errno)))
    }

    /// The new memory is made elsewhere and moved in, so that no other thread finds it inaccessible.
    fn replace_with_zeros(&mut self, region: &Region) -> Result<(), Errno> {
        let Region { range, protection, .. } = region;
        let new = self.find_free_for_buffer(range.len())?;
        let ready =
            self.prepare_for_use(&new).and_then(|()| self.set_protection(&new, *protection));
        let moved = ready.map(|()| self.arena.move_pages(&new, range.start));
        self.arena.clear(&new)?;
        self.add_pieces(&[range.start, range.end]);
        // A failed `mremap` can leave a hole.
        moved?.or_else(|errno| self.unmap(range).and(Err(errno)))
    }
}
