//! What an address space says about its guest's fault.

use std::sync::Arc;

use sandgate_core::fault::Location;

use super::AddressSpace;
use super::regions::Backing;
use crate::x86::gate;

impl AddressSpace {
    pub fn is_mapped(&self, address: usize) -> bool {
        self.regions.at(address).is_some()
    }

    /// Names only code, because the host will map that file, and no guest can have it truncated.
    pub fn locate(&self, address: usize) -> Location {
        let is_code =
            self.regions.at(address).is_some_and(|region| region.protection & libc::PROT_EXEC != 0);
        if is_code { self.place_in_file(address) } else { Location::Unknown(address) }
    }

    pub(super) fn place_in_file(&self, address: usize) -> Location {
        match self.regions.at(address).map(|region| &region.backing) {
            Some(Backing::File { path, origin, shared: false, .. }) => {
                Location::File(Arc::clone(path), address.wrapping_sub(*origin))
            }
            _ => Location::Unknown(address),
        }
    }

    /// Whether an access to `address` failed because the stack at `sp` had run out.
    pub fn is_stack_overflow(&self, address: usize, sp: usize) -> bool {
        /// A function with a large frame touches it this far from its stack pointer.
        const REACH: usize = 64 << 20;
        let is_writable = |address: usize| {
            self.regions.at(address).is_some_and(|region| region.protection & libc::PROT_WRITE != 0)
        };
        let below = sp.wrapping_sub(gate::RED_ZONE + 8);
        self.memory().holds(sp, 0) && !is_writable(below) && address.wrapping_sub(below) < REACH
    }
}
