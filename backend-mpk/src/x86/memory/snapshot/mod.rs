//! A guest's memory as every fresh guest finds it. Each page comes back in one of these ways:
//!
//! | Page | Kept in | A rewind |
//! |---|---|---|
//! | anonymous, in a long run | the [`StateFile`] | puts it back if it has been written |
//! | any other that is writable and has been used | `copied` | copies it |
//! | writable and unused | nothing | drops it |
//! | not writable | `sealed`, or its own file | leaves it, unless its mapping has changed |
//!
//! What a snapshot's function leaves may be secret. So its copies lie in the arena, read-only and
//! under the guest's key.

mod spans;
#[allow(unsafe_code)] // compares a guest's pages with the file's, and copies them
mod state_file;
#[allow(unsafe_code)] // copies pages back
mod restore;
mod used;
mod twins;
mod save;

use std::ops::Range;

use self::state_file::StateFile;
use super::regions::Regions;

/// Pages of the guest, and the address of their copy.
type Saved = (Range<usize>, usize);

#[derive(Default)]
pub struct Snapshot {
    regions: Regions,
    pieces: Regions,
    wiped_on_fork: Regions,
    brk: usize,
    empty_tables: usize,
    /// The used pages of a guest that has run no call, by address. Such a one has no other copies.
    at_start: Vec<(usize, Vec<u8>)>,
    file: Option<StateFile>,
    copied: Vec<Saved>,
    /// It leaves out the regions that `file` looks after.
    unused: Vec<Range<usize>>,
    /// In order.
    sealed: Vec<Saved>,
    /// Mappings of files, each with the address of an inaccessible second one to make it again from.
    twins: Vec<(Range<usize>, usize)>,
    /// The memory whose pages have not been looked at.
    unknown: Regions,
}

impl Snapshot {
    /// Whether only a thread that is prepared for guests can restore it. A guest can truncate a file
    /// that it has mapped, so those copies must survive a fault.
    pub fn needs_prepared_thread(&self) -> bool {
        !self.copied.is_empty() || !self.sealed.is_empty()
    }
}
