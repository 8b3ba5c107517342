//! A real descriptor that is held for a guest.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::host::host_locks::{self, HostLock};
use sandgate_core::os::Errno;
use sandgate_core::os::descriptor::Descriptor;

use crate::x86::sys::descriptor::duplicate;
use crate::x86::sys::locks::{unlock_ranges, unlock_whole};

/// What the copies of a descriptor share, as they share its locks.
#[derive(Default)]
struct Description {
    /// A copy stays open for the sake of the host's locks, so closing will not release the guest's.
    is_kept: AtomicBool,
    /// The host's seccomp filter may forbid `flock` to a program that has no use for it.
    has_seen_flock: AtomicBool,
    /// The host has a copy, so the locks are not the guest's to give up.
    is_shared_with_host: AtomicBool,
}

/// It lies above 2, closes on exec, and is closed in a way that spares the host's locks.
pub struct OpenFile(Option<(Descriptor, Arc<Description>)>);

impl OpenFile {
    /// `descriptor` must close on exec.
    pub fn new(descriptor: Descriptor) -> Result<Self, Errno> {
        let file = Self(Some((descriptor, Arc::default())));
        // The host can close a standard descriptor at any time, and so free its number.
        if file.number() > 2 { Ok(file) } else { file.duplicate() }
    }

    fn parts(&self) -> &(Descriptor, Arc<Description>) {
        self.0.as_ref().expect("only `drop` takes them")
    }

    pub fn duplicate(&self) -> Result<Self, Errno> {
        let (descriptor, description) = self.parts();
        Ok(Self(Some((duplicate(descriptor)?, Arc::clone(description)))))
    }

    /// Whether one is a copy of the other.
    pub fn shares_offset_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.parts().1, &other.parts().1)
    }

    /// Gives up its locks, which closing it does not do while the file is mapped.
    pub fn unlock(&self) {
        unlock_ranges(self);
        if self.parts().1.has_seen_flock.load(Relaxed) {
            unlock_whole(self);
        }
    }

    pub fn note_shared_with_host(&self) {
        self.parts().1.is_shared_with_host.store(true, Relaxed);
    }

    pub fn note_flock(&self) {
        self.parts().1.has_seen_flock.store(true, Relaxed);
    }
}

impl Deref for OpenFile {
    type Target = Descriptor;

    #[inline]
    fn deref(&self) -> &Descriptor {
        &self.parts().0
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        let Some((descriptor, description)) = self.0.take() else { return };
        let host_lock = HostLock::on(&descriptor);
        description.is_kept.fetch_or(host_lock != HostLock::No, Relaxed);
        let must_unlock = |last: &Description| {
            last.is_kept.load(Relaxed) && !last.is_shared_with_host.load(Relaxed)
        };
        if let Some(last) = Arc::into_inner(description).filter(must_unlock) {
            unlock_ranges(&descriptor);
            if last.has_seen_flock.into_inner() {
                unlock_whole(&descriptor);
            }
        }
        if host_lock != HostLock::No {
            host_locks::close_later(descriptor, host_lock);
        }
    }
}
