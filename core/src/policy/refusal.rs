//! What a guest was refused, and the setting that would allow it.

use super::Switches;
use crate::os::Errno;

/// The setting that would allow a refused call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Remedy {
    /// There is none.
    None,
    /// `allow_read` with the path.
    Read,
    /// `allow_write` with the path.
    Write,
    /// `allow_write` with the directory that holds the path.
    WriteParent,
    /// `temp_dir`.
    TempDir,
    /// The setting behind this one switch.
    Switch(Switches),
}

/// A system call that the policy has turned down.
#[derive(Clone, Copy, Debug)]
pub struct RefusedCall<'a> {
    /// Its number.
    pub number: i64,
    /// What the guest got. It is 0 if the call went through without the part that was refused.
    pub errno: Errno,
    /// Where its path really leads, or nothing.
    pub path: &'a [u8],
    /// What would allow it.
    pub remedy: Remedy,
}

impl RefusedCall<'_> {
    /// One that names no path.
    pub fn new(number: i64, errno: Errno, switch: Option<Switches>) -> Self {
        Self { number, errno, path: b"", remedy: switch.map_or(Remedy::None, Remedy::Switch) }
    }
}
