//! The descriptors that a worker holds for itself. They lie above its `RLIMIT_NOFILE`, so no call of
//! the guest's is given their numbers, and the filter refuses the calls that name them.

use std::io;
use std::os::fd::{AsFd, OwnedFd, RawFd};

use sandgate_core::policy::MAX_DESCRIPTORS;

use crate::sys::descriptor;

/// What a hidden descriptor is for.
#[derive(Clone, Copy)]
pub enum Hidden {
    /// Carries the descriptors of shared buffers and of arguments from the host.
    Link,
    /// Carries the calls on stdout and stderr to the host.
    Output,
    /// Carries the calls on paths to the broker.
    Broker,
    /// The worker's list of its mappings, which it lends to the broker.
    Maps,
    /// The Landlock ruleset that a template's workers add.
    Ruleset,
}

/// How a worker's numbers are divided.
#[derive(Clone, Copy)]
pub struct DescriptorLayout {
    /// The guest's numbers are below this.
    pub limit: RawFd,
    /// A multiple of [`Self::HIDDEN`], so that the filter needs one comparison.
    pub first_hidden: RawFd,
}

impl DescriptorLayout {
    /// How many numbers are set aside. It is a power of two.
    pub const HIDDEN: RawFd = 8;

    /// For workers that inherit `kept`, and may not raise their limit above `hard_limit`.
    pub fn plan(kept: &[RawFd], hard_limit: u64) -> Option<Self> {
        let wanted = (MAX_DESCRIPTORS + kept.iter().filter(|number| **number > 2).count()) as RawFd;
        let blocks = RawFd::try_from(hard_limit).unwrap_or(RawFd::MAX) / Self::HIDDEN;
        let preferred = blocks.min((wanted + Self::HIDDEN - 1) / Self::HIDDEN);
        let block = (preferred.max(1)..blocks)
            .chain((1..preferred).rev())
            .find(|block| kept.iter().all(|number| number / Self::HIDDEN != *block))?;
        let first_hidden = block * Self::HIDDEN;
        Some(Self { limit: wanted.min(first_hidden), first_hidden })
    }

    pub fn number(self, which: Hidden) -> RawFd {
        self.first_hidden + which as RawFd
    }

    /// The first number above the hidden ones.
    pub fn end(self) -> RawFd {
        self.first_hidden + Self::HIDDEN
    }

    pub fn is_hidden(self, number: RawFd) -> bool {
        number & !(Self::HIDDEN - 1) == self.first_hidden
    }

    /// Moves a descriptor to its place for good. The worker must not have lowered its limit yet.
    pub(super) fn hide(self, which: Hidden, descriptor: OwnedFd) -> io::Result<()> {
        descriptor::copy_to_free_number(descriptor.as_fd(), self.number(which))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_numbers_avoid_inherited_ones_and_fit_the_hard_limit() {
        let plan = |kept: &[RawFd], hard_limit| {
            DescriptorLayout::plan(kept, hard_limit).map(|it| (it.limit, it.first_hidden))
        };
        let most = MAX_DESCRIPTORS as RawFd;
        assert_eq!(plan(&[0, 1, 2], u64::MAX), Some((most, most)));
        assert_eq!(plan(&[0, 1, 2, most + 9], 1 << 20), Some((most + 1, most + 16)));
        assert_eq!(plan(&[0, 1, 2, 60], 66), Some((48, 48)));
        assert_eq!(plan(&[0, 1, 2], 15), None);
    }
}
