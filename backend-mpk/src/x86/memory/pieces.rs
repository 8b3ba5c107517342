//! Counts the kernel's mappings that the table of regions joins to their neighbours.
//!
//! The kernel keeps apart pages that were moved, and pages of a file that count as anonymous. A guest
//! could otherwise use up the host's mappings with what looks like one region.

use std::ops::Range;

use sandgate_core::os::Errno;

use super::regions::{Backing, Region};
use super::{AddressSpace, MOST_REGIONS};

/// It is well below the limit for all changes, so that `realloc` can still copy what it cannot move.
const MOST_PIECES: usize = MOST_REGIONS / 2;

impl AddressSpace {
    /// Notes that the kernel has a mapping of its own between each two of `cuts`, which ascend.
    fn add_pieces(&mut self, cuts: &[usize]) {
        for range in cuts.windows(2).map(|pair| pair[0]..pair[1]).filter(|it| !it.is_empty()) {
            self.pieces.set_apart(Region { range, protection: 0, backing: Backing::Anonymous });
        }
    }

    pub(super) fn require_room_for_piece(&self) -> Result<(), Errno> {
        if self.pieces.all().len() < MOST_PIECES { Ok(()) } else { Err(libc::ENOMEM) }
    }

    /// Notes that the anonymous pages of `old` have been moved to `to`.
    pub(super) fn record_move(&mut self, old: &Range<usize>, to: usize) {
        let pieces = self.pieces.within(old);
        let inner = pieces.iter().flat_map(|piece| [piece.range.start, piece.range.end]);
        let cuts = [old.start].into_iter().chain(inner).chain([old.end]);
        self.add_pieces(&cuts.map(|cut| cut - old.start + to).collect::<Vec<_>>());
    }

    /// Makes the private pages of a file count as the guest's own work, whatever they hold.
    pub fn count_as_anonymous(&mut self, region: &mut Region) -> Result<(), Errno> {
        self.require_room_for_piece()?;
        self.record_change(&region.range)?;
        self.add_pieces(&[region.range.start, region.range.end]);
        region.backing = Backing::Anonymous;
        self.regions.set(region.clone());
        Ok(())
    }
}
