//! The memory file that holds the bulk of a snapshot.
//!
//! The guest maps it privately, so a page that it writes is the only kind that is not the file's.
//! Copying such a page back spares the next guest a fault. It then looks written for good, so one that
//! turns out to be unchanged is dropped.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::slice;
use std::sync::Arc;

use sandgate_core::os::mapping::Mapping;
use sandgate_core::os::{Errno, memfd};

use crate::elf::PAGE;
use crate::x86::memory::page_map::{PageKind, PageMap};
use crate::x86::memory::regions::{Regions, intersection};
use crate::x86::sys::arena::Arena;

/// This many unchanged bytes stay, or as many as have changed. Many are written and then put right.
const UNCHANGED_KEPT: usize = 1 << 20;
/// Pages that have only been read lengthen each search. They are dropped after this many rewinds,
/// which together have cost more than faulting them in again does.
const REWINDS_FOR_A_SWEEP: u32 = 64;
const FEWEST_BYTES_SWEPT: usize = 128 * PAGE;

pub struct StateFile {
    file: File,
    view: Mapping,
    /// Where the guest has each part of the file, in order, with that part's offset.
    spans: Vec<(Range<usize>, usize)>,
    /// The parts of those that are in use.
    pub held: Arc<Regions>,
    /// The writable regions that have spans, and the parts of them that are copied in any case.
    searched: Vec<Range<usize>>,
    copied: Regions,
    /// Only one that can scan. Reading the map would cost more than dropping every page.
    page_map: Option<PageMap>,
    rewinds: u32,
}

/// The pages that a search has found.
#[derive(Default)]
pub struct Found {
    /// Private copies of the file's.
    private: Vec<Range<usize>>,
    /// Those that are as the file has them.
    idle: Vec<Range<usize>>,
    /// Those that must go.
    stale: Vec<Range<usize>>,
}

fn errno(error: io::Error) -> Errno {
    error.raw_os_error().unwrap_or(libc::ENOMEM)
}

fn append(ranges: &mut Vec<Range<usize>>, range: Range<usize>) {
    match ranges.last_mut() {
        Some(last) if last.end == range.start => last.end = range.end,
        _ => ranges.push(range),
    }
}

fn bytes_in(ranges: &[Range<usize>]) -> usize {
    ranges.iter().map(Range::len).sum()
}

impl StateFile {
    /// A file of zeros with room for `spans`, which ascend.
    pub fn new(spans: &[Range<usize>]) -> io::Result<Self> {
        let mut size = 0;
        let place = |span: &Range<usize>| {
            size += span.len();
            (span.clone(), size - span.len())
        };
        let spans = spans.iter().map(place).collect();
        let file = memfd::sealed_file(size)?;
        let view = Mapping::shared(file.as_fd(), size, false)?.keep_from_children()?;
        let page_map = PageMap::open().ok().filter(|map| map.can_scan);
        let (held, searched, copied) = Default::default();
        Ok(Self { file, view, spans, held, searched, copied, page_map, rewinds: 0 })
    }

    /// The parts of `range` that the file has room for, with their offsets.
    pub fn spans(&self, range: &Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let first = self.spans.partition_point(|(span, _)| span.end <= range.start);
        let spans = self.spans[first..].iter().take_while(|(span, _)| span.start < range.end);
        spans.map(|(span, offset)| {
            (intersection(span, range), offset + range.start.saturating_sub(span.start))
        })
    }

    fn offset_of(&self, range: &Range<usize>) -> usize {
        let span = self.spans(range).next().filter(|(part, _)| part == range);
        span.expect("what is held lies in one span").1
    }

    /// Keeps `bytes` for `address`, which lies in a span.
    pub fn store(&mut self, address: usize, bytes: &[u8]) -> Result<(), Errno> {
        let range = address..address + bytes.len();
        self.file.write_all_at(bytes, self.offset_of(&range) as u64).map_err(errno)?;
        Arc::make_mut(&mut self.held).add(range);
        Ok(())
    }

    /// Takes on a writable region, but for the parts that the caller copies.
    pub fn look_after(&mut self, region: Range<usize>, copied: impl Iterator<Item = Range<usize>>) {
        self.searched.push(region);
        copied.filter(|range| !range.is_empty()).for_each(|range| self.copied.add(range));
    }

    /// Maps the file wherever it belongs in `range`. It is inaccessible at first.
    pub fn map(&self, arena: &Arena, range: &Range<usize>) -> Result<(), Errno> {
        let file = Some(self.file.as_raw_fd() as usize);
        self.spans(range).try_for_each(|(part, offset)| arena.map_file(&part, file, offset, false))
    }

    /// Finds the pages that guests have left.
    pub fn search(&self) -> Result<Found, Errno> {
        let mut found = Found::default();
        for region in &self.searched {
            let Some(page_map) = &self.page_map else {
                found.stale.extend(self.copied.gaps(region));
                continue;
            };
            let visit = &mut |pages: Range<usize>, kind| match kind {
                PageKind::File => found.idle.push(pages),
                PageKind::Private => {
                    found.private.extend(self.held.parts(&pages));
                    for rest in self.held.gaps(&pages) {
                        found.stale.extend(self.copied.gaps(&rest));
                    }
                }
                PageKind::Other => found.stale.extend(self.copied.gaps(&pages)),
            };
            page_map.visit(region.clone(), visit).map_err(errno)?;
        }
        Ok(found)
    }

    /// Puts the file's bytes back where they differ, and returns the pages that the caller must drop.
    ///
    /// # Safety
    /// `found` must come from this file, and the regions that it looks after must be mapped as they
    /// were. This thread must have the right to write them, and nothing else may use them.
    pub unsafe fn copy_back(&mut self, found: Found) -> Vec<Range<usize>> {
        let Found { private, mut idle, mut stale } = found;
        let mut unchanged = Vec::new();
        for page in private.iter().flat_map(|run| run.clone().step_by(PAGE)) {
            let pages = page..page + PAGE;
            let kept = self.view.start().wrapping_add(self.offset_of(&pages));
            // SAFETY: the view holds that offset, and nothing writes the file any more. The caller
            // vouches for the guest's page.
            unsafe {
                if slice::from_raw_parts(kept, PAGE) == slice::from_raw_parts(page as *mut u8, PAGE)
                {
                    append(&mut unchanged, pages);
                } else {
                    serde_fast::copy(kept, page as *mut u8, PAGE);
                }
            }
        }
        let changed = bytes_in(&private) - bytes_in(&unchanged);
        let are_many = bytes_in(&unchanged) > changed.max(UNCHANGED_KEPT);
        if are_many { &mut stale } else { &mut idle }.append(&mut unchanged);
        self.rewinds = if bytes_in(&idle) < FEWEST_BYTES_SWEPT { 0 } else { self.rewinds + 1 };
        if self.rewinds >= REWINDS_FOR_A_SWEEP {
            self.rewinds = 0;
            stale.append(&mut idle);
        }
        stale
    }
}

#[cfg(test)]
mod tests;
