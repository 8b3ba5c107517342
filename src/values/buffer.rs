//! A shared buffer as a capability: its memory, and the sandboxes that may use it.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use sandgate_core::host::SharedMemory;
use serde_fast::Error;

use super::{Grant, GrantKind, Receiver};

/// A sandbox that has been granted a buffer.
pub trait Grantee: Send + Sync + RefUnwindSafe {
    /// Has its guests unmap, before their next calls, the buffers that have gone.
    fn request_unmap(&self);
}

/// It gives no view of its bytes, so there may be several for one buffer.
pub struct SharedBuffer {
    /// Invariant: `len` bytes from here are mapped for as long as this value lives.
    address: usize,
    len: usize,
    /// Absent in a guest.
    memory: Option<Arc<SharedMemory>>,
    /// Each with whether it may write.
    grants: Vec<(Arc<dyn Grantee>, bool)>,
    /// Whether an `async` call has borrowed it since it was last written.
    pub was_lent: AtomicBool,
}

impl SharedBuffer {
    /// In the host: a zeroed buffer that nobody has been granted.
    pub fn new(len: usize) -> std::io::Result<Self> {
        let memory = SharedMemory::new(len)?;
        let (address, grants, was_lent) =
            (memory.view().start() as usize, Vec::new(), false.into());
        Ok(Self { address, len, memory: Some(Arc::new(memory)), grants, was_lent })
    }

    /// In a guest: the buffer of the request's next grant. Only the host writes a grant, after it
    /// has mapped the buffer there.
    #[inline]
    pub fn receive(receiver: &mut Receiver<'_>, kind: GrantKind) -> Result<Self, Error> {
        let Grant { id: address, len, .. } = receiver.grant(kind)?;
        Ok(Self { address, len, memory: None, grants: Vec::new(), was_lent: false.into() })
    }

    /// In a guest: stands for the buffer at `address` in a nested call, where the host looks it up.
    pub fn at(address: usize) -> Self {
        Self { address, len: 0, memory: None, grants: Vec::new(), was_lent: false.into() }
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.address
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn grant(&mut self, sandbox: Arc<dyn Grantee>, writable: bool) {
        assert!(self.memory.is_some(), "only the host can grant a shared buffer");
        self.grants.retain(|(granted, _)| !Arc::ptr_eq(granted, &sandbox));
        self.grants.push((sandbox, writable));
    }

    /// The memory, and whether `sandbox` may write it, if it may use it at all.
    #[inline]
    pub fn access(&self, sandbox: &dyn Grantee) -> Option<(&Arc<SharedMemory>, bool)> {
        let (_, writable) =
            self.grants.iter().find(|(granted, _)| std::ptr::addr_eq(&**granted, sandbox))?;
        Some((self.memory.as_ref()?, *writable))
    }

    /// Whether this is the host's buffer, and some guest may write it.
    #[inline]
    pub fn has_writers(&self) -> bool {
        self.grants.iter().any(|(_, writable)| *writable)
    }

    /// A second owner, for a call that may outlive its borrow.
    pub fn alias(&self) -> Self {
        let (memory, grants) = (self.memory.clone(), self.grants.clone());
        Self { memory, grants, was_lent: AtomicBool::new(false), ..*self }
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        if self.memory.take().and_then(Arc::into_inner).is_some() {
            self.grants.iter().for_each(|(sandbox, _)| sandbox.request_unmap());
        }
    }
}
