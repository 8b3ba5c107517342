//! In an instrumented build, moves what a guest has counted to the host's counters.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::process::at_exit;
use sandgate_core::os::{coverage, image, lock};

use super::domain::Domain;
use super::thread;

/// A static sandbox's guests are still there when the host writes its profile.
static LIVING: PerProcess<Mutex<Vec<Weak<GuestCounters>>>> = PerProcess::new();

/// One guest's. Collect them before its memory is saved or thrown away.
pub struct GuestCounters {
    domain: Arc<Domain>,
    /// Locked while they are moved.
    address: Mutex<usize>,
}

impl GuestCounters {
    /// Those of a guest that has just started, with its copy of the program at `program`.
    pub fn of(domain: &Arc<Domain>, program: usize) -> Option<Arc<Self>> {
        let offset = std::ptr::from_ref(coverage::counters().first()?) as usize - image::base();
        let counters =
            Arc::new(Self { domain: Arc::clone(domain), address: (program + offset).into() });
        // The host has counted the constructors already.
        counters.take();
        let mut living = lock(LIVING.get_or(|| {
            // The profile's writer was registered before, so it runs afterwards.
            at_exit(collect_all);
            Mutex::default()
        }));
        living.retain(|other| other.strong_count() != 0);
        living.push(Arc::downgrade(&counters));
        Some(counters)
    }

    pub fn collect(&self) {
        let counts = self.take().unwrap_or_default();
        for (counter, count) in coverage::counters().iter().zip(counts) {
            if count != 0 {
                counter.fetch_add(count, Relaxed);
            }
        }
    }

    /// `None` if the guest has made them inaccessible.
    fn take(&self) -> Option<Vec<u64>> {
        thread::prepared(&self.domain.sandbox.machine).ok()?;
        let (address, len) = (lock(&self.address), coverage::counters().len());
        let mut counts = vec![0; len];
        self.domain.memory.read(*address, bytemuck::cast_slice_mut(&mut counts)).ok()?;
        self.domain.memory.write(*address, bytemuck::cast_slice(&vec![0u64; len])).ok()?;
        Some(counts)
    }
}

extern "C" fn collect_all() {
    let living = LIVING.existing().map(|living| lock(living).clone()).unwrap_or_default();
    living.iter().filter_map(Weak::upgrade).for_each(|counters| counters.collect());
}
