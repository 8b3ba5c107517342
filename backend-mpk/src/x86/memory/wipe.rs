//! Memory that a library has asked to find zeroed after a fork.

use std::ops::Range;

use sandgate_core::os::Errno;

use super::regions::{Backing, Region};
use super::{AddressSpace, MOST_REGIONS};

impl AddressSpace {
    /// Serves `MADV_WIPEONFORK` and `MADV_KEEPONFORK`.
    pub fn set_wiped_on_fork(&mut self, range: &Range<usize>, is_wiped: bool) -> Result<(), Errno> {
        let is_anonymous = |region: &Region| region.backing == Backing::Anonymous;
        if is_wiped && !self.regions.overlapping(range).iter().all(is_anonymous) {
            return Err(libc::EINVAL);
        }
        if !self.regions.covers(range) || self.wiped_on_fork.all().len() >= MOST_REGIONS / 2 {
            return Err(libc::ENOMEM);
        }
        self.record_wiped(range, is_wiped);
        Ok(())
    }

    pub(super) fn record_wiped(&mut self, range: &Range<usize>, is_wiped: bool) {
        if is_wiped {
            self.wiped_on_fork.add(range.clone())
        } else {
            self.wiped_on_fork.remove(range)
        }
    }

    pub fn wipe_for_fork(&mut self) -> Result<(), Errno> {
        for index in 0..self.wiped_on_fork.all().len() {
            let range = self.wiped_on_fork.all()[index].range.clone();
            self.drop_pages(&range)?;
            self.zero_file_backed(&range)?;
        }
        Ok(())
    }
}
