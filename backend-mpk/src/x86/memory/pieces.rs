//! Counts the kernel's mappings that the table of regions joins to their neighbours.
//!
//! The kernel keeps apart pages that were moved, and pages of a file that count as anonymous, such as
//! a snapshot's. A guest could otherwise use up the host's mappings with what looks like one region.

use std::ops::Range;

use sandgate_core::os::Errno;

use super::regions::{Backing, Region};
use super::{AddressSpace, MOST_REGIONS};

/// It is well below the limit for all changes, so that `realloc` can still copy what it cannot move.
pub(super) const MOST_PIECES: usize = MOST_REGIONS / 2;

impl AddressSpace {
    /// Notes that the kernel has a mapping of its own between each two of `cuts`, which ascend.
    pub(super) fn add_pieces(&mut self, cuts: &[usize]) {
        for range in cuts.windows(2).map(|pair| pair[0]..pair[1]).filter(|it| !it.is_empty()) {
            self.pieces.set_apart(Region::plain(range));
        }
    }

    pub(super) fn require_room_for_piece(&self) -> Result<(), Errno> {
        if self.pieces.all().len() < MOST_PIECES { Ok(()) } else { Err(libc::ENOMEM) }
    }

    /// Moves the anonymous pages of `old` to `to`. If that fails, each is where it was, or else unmapped.
    ///
    /// Before Linux 6.17, one call cannot move more than one of the kernel's mappings.
    pub(super) fn move_pieces(&mut self, old: &Range<usize>, to: usize) -> Result<(), Errno> {
        let pieces = self.pieces.within(old);
        let inner = pieces.iter().flat_map(|piece| [piece.range.start, piece.range.end]);
        let mut cuts = Vec::from_iter([old.start].into_iter().chain(inner).chain([old.end]));
        cuts.dedup();
        let new_cuts = Vec::from_iter(cuts.iter().map(|cut| cut - old.start + to));
        self.add_pieces(&new_cuts);
        let shift = |from: &[usize], to: &[usize], index: usize| {
            self.arena.move_pages(&(from[index]..from[index + 1]), to[index])
        };
        let Some(failed) = (0..cuts.len() - 1).find(|at| shift(&cuts, &new_cuts, *at).is_err())
        else {
            return self.follow_move(old, to);
        };
        if (0..failed).any(|at| shift(&new_cuts, &cuts, at).is_err()) {
            self.unmap(old)?;
        }
        Err(libc::ENOMEM)
    }

    /// Makes the private pages of a file count as the guest's own work, whatever they hold.
    pub fn count_as_anonymous(&mut self, region: &mut Region) -> Result<(), Errno> {
        self.require_room_for_piece()?;
        self.record_change(&region.range)?;
        self.add_pieces(&[region.range.start, region.range.end]);
        self.has_files_as_anonymous = true;
        region.backing = Backing::Anonymous;
        self.regions.set(region.clone());
        Ok(())
    }
}
