//! Keeps a thread's capabilities from the calls that it makes for a guest.

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandgate_core::os::Errno;

/// No guest may make the calls that these are for. When the host does, glibc repeats them on every
/// thread, and aborts if one is refused.
const LEFT: CapabilitySet = CapabilitySet::SETUID.union(CapabilitySet::SETGID);

/// While it lives, none of this thread's other capabilities is in effect. It holds those that were.
pub struct Suspended(CapabilitySet);

impl Suspended {
    #[cold]
    pub fn new() -> Result<Self, Errno> {
        change_effective(|now| now & LEFT).map(Self).map_err(rustix::io::Errno::raw_os_error)
    }
}

impl Drop for Suspended {
    #[cold]
    fn drop(&mut self) {
        if !LEFT.contains(self.0) {
            // A change of user meanwhile has set them anew.
            let _ = change_effective(|now| if now == self.0 & LEFT { self.0 } else { now });
        }
    }
}

/// Returns those that were in effect. A signal handler may have given some up for good meanwhile.
fn change_effective(
    change: impl FnOnce(CapabilitySet) -> CapabilitySet,
) -> rustix::io::Result<CapabilitySet> {
    let sets = capabilities(None)?;
    let effective = change(sets.effective) & sets.permitted;
    if effective != sets.effective {
        set_capabilities(None, CapabilitySets { effective, ..sets })?;
    }
    Ok(sets.effective)
}
