//! Decides when earlier calls have left so much that searching it costs more than starting over.
//!
//! A search walks every page that has been read, and every page table that has ever had a page.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::elf::PAGE;
use crate::x86::memory::page_map::CHUNK;

/// So many searches together cost more than faulting the pages in again does.
pub const REWINDS_FOR_A_SWEEP: u32 = 64;
/// Less than either of these is not worth a sweep.
const MOST_BYTES_READ: usize = 512 * PAGE;
const MOST_NEEDLESS_TABLES: usize = 4;

#[derive(Default)]
pub struct Clutter {
    /// The chunks that have had a page since the last sweep.
    tables: BTreeSet<usize>,
    rewinds: u32,
}

fn chunks_of(runs: &[Range<usize>]) -> BTreeSet<usize> {
    runs.iter().flat_map(|run| run.start / CHUNK..run.end.div_ceil(CHUNK)).collect()
}

impl Clutter {
    /// Takes what a search has found.
    pub fn note(&mut self, written: &[Range<usize>], read: &[Range<usize>]) {
        let needed = chunks_of(written);
        self.tables.extend(needed.iter().chain(&chunks_of(read)));
        let is_much = self.tables.len() - needed.len() > MOST_NEEDLESS_TABLES
            || read.iter().map(Range::len).sum::<usize>() > MOST_BYTES_READ;
        self.rewinds = if is_much { self.rewinds + 1 } else { 0 };
    }

    /// Whether the caller must sweep now.
    pub fn take_if_due(&mut self) -> bool {
        (self.rewinds >= REWINDS_FOR_A_SWEEP).then(|| *self = Self::default()).is_some()
    }
}
