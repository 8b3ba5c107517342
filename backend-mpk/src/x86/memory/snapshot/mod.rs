//! A guest's memory as every fresh guest finds it. Each page comes back in one of these ways:
//!
//! | Page | Kept in | A rewind |
//! |---|---|---|
//! | anonymous, in a long run | the [`StateFile`] | puts it back if it has been written |
//! | any other that is writable and has been used | `copied` | copies it |
//! | writable and unused | nothing | drops it |
//! | not writable | `sealed`, or its own file | leaves it, unless its mapping has changed |

mod spans;
#[allow(unsafe_code)] // compares a guest's pages with the file's, and copies them
mod state_file;
#[allow(unsafe_code)] // copies pages back
mod restore;
mod save;

use std::ops::Range;

use self::state_file::StateFile;
use super::regions::Regions;

/// Bytes, with their address.
type Saved = (usize, Vec<u8>);

#[derive(Default)]
pub struct Snapshot {
    regions: Regions,
    pieces: Regions,
    wiped_on_fork: Regions,
    brk: usize,
    empty_tables: usize,
    file: Option<StateFile>,
    copied: Vec<Saved>,
    /// Like `copied`, in mappings of files that may have been truncated since.
    copied_to_files: Vec<Saved>,
    /// It leaves out the regions that `file` looks after.
    unused: Vec<Range<usize>>,
    sealed: Vec<Saved>,
    /// Mappings of files, each with the address of an inaccessible second one to make it again from.
    twins: Vec<(Range<usize>, usize)>,
    /// The anonymous memory whose pages have not been looked at.
    unknown: Regions,
}

impl Snapshot {
    /// If so, only a thread that is prepared for guests can restore it.
    pub fn has_pages_that_can_fault(&self) -> bool {
        !self.copied_to_files.is_empty() || !self.sealed.is_empty()
    }
}
