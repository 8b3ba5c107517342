//! How a `Dir` names its directory.

use std::sync::Arc;

use sandgate_core::fault::{Cause, FaultKind};
use sandgate_core::os::fd::OwnedFd;

/// Where a `Dir` comes from, which decides what it knows of its directory.
#[derive(Clone, Debug)]
pub enum DirLocation {
    Opened(OpenDir),
    /// In a guest, with the number that the host gave it for this call.
    Lent(usize),
}

impl DirLocation {
    pub fn not_lent() -> Box<Cause> {
        let text = "a guest may pass on only a Dir that it was lent for this call";
        Cause::new(FaultKind::Denied, text)
    }
}

/// A directory that stays the same, whatever becomes of its path.
#[derive(Clone, Debug)]
pub struct OpenDir {
    /// It only names the directory.
    pub root: Arc<OwnedFd>,
    pub is_writable: bool,
}
