//! Keeps a thread's capabilities from the calls that it makes for a guest.

use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use sandgate_core::os::Errno;

/// While it lives, none of this thread's capabilities is in effect.
pub struct Suspended(CapabilitySet);

impl Suspended {
    #[cold]
    pub fn new() -> Result<Self, Errno> {
        make_effective(CapabilitySet::empty()).map(Self).map_err(rustix::io::Errno::raw_os_error)
    }
}

impl Drop for Suspended {
    #[cold]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let _ = make_effective(self.0);
        }
    }
}

/// Returns those that were in effect. A signal handler may have given some up for good meanwhile.
fn make_effective(wanted: CapabilitySet) -> rustix::io::Result<CapabilitySet> {
    let sets = capabilities(None)?;
    let effective = wanted & sets.permitted;
    if effective != sets.effective {
        set_capabilities(None, CapabilitySets { effective, ..sets })?;
    }
    Ok(sets.effective)
}
