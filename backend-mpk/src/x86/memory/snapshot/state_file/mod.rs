//! The memory file that holds the bulk of a snapshot.
//!
//! The guest maps it privately, so a page that it writes is the only kind that is not the file's.
//! Dropping such a page puts it back. One that calls keep writing is copied back instead, which spares
//! the next guest a fault. It then looks written for good, so it goes when it stays unchanged.

mod clutter;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::slice;
use std::sync::Arc;

use sandgate_core::os::{Errno, memfd};

use self::clutter::Clutter;
use crate::elf::PAGE;
use crate::x86::memory::page_map::{PageKind, PageMap};
use crate::x86::memory::regions::{Regions, intersection};
use crate::x86::sys::arena::Arena;

/// A page is worth keeping if it has changed twice within this many rewinds.
const RECENT: u32 = 8;
/// This many unchanged bytes stay, or as many as have changed. Many are written and then put right.
const UNCHANGED_KEPT: usize = 1 << 20;

pub struct StateFile {
    file: File,
    /// Where the whole file lies in the arena.
    pub view: Range<usize>,
    /// Where the guest has each part of the file, in order, with that part's offset.
    spans: Vec<(Range<usize>, usize)>,
    /// The parts of those that are in use.
    pub held: Arc<Regions>,
    /// The writable regions that have spans, and the parts of them that are copied in any case.
    searched: Vec<Range<usize>>,
    copied: Regions,
    /// Only one that can scan. Reading the map would cost more than dropping every page.
    page_map: Option<PageMap>,
    /// It wraps, which can only make a page stay longer.
    rewinds: u32,
    /// For each page of the file, the last rewind that has found it written.
    last_written: Vec<u32>,
    clutter: Clutter,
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

/// Returns whether the two pages differed.
///
/// # Safety
/// `from` must be readable and `to` writable. They must be different pages, which nothing else writes.
unsafe fn copy_if_different(from: *const u8, to: *mut u8) -> bool {
    // SAFETY: that is what the caller vouches for.
    unsafe {
        let differs = slice::from_raw_parts(from, PAGE) != slice::from_raw_parts(to, PAGE);
        differs.then(|| serde_fast::copy(from, to, PAGE)).is_some()
    }
}

impl StateFile {
    /// A file of zeros with room for `spans`, which ascend. `view` is as long as they are together.
    pub fn new(spans: &[Range<usize>], view: Range<usize>) -> io::Result<Self> {
        let mut size = 0;
        let place = |span: &Range<usize>| {
            size += span.len();
            (span.clone(), size - span.len())
        };
        let spans = spans.iter().map(place).collect();
        let file = memfd::sealed_file(size)?;
        assert_eq!(size, view.len());
        let page_map = PageMap::open().ok().filter(|map| map.can_scan);
        Ok(Self {
            file,
            view,
            spans,
            held: Arc::default(),
            searched: Vec::new(),
            copied: Regions::default(),
            page_map,
            rewinds: RECENT,
            last_written: vec![0; size / PAGE],
            clutter: Clutter::default(),
        })
    }

    /// The parts of `range` that the file has room for, with their offsets.
    pub fn spans(&self, range: &Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        let first = self.spans.partition_point(|(span, _)| span.end <= range.start);
        let spans = self.spans[first..].iter().take_while(|(span, _)| span.start < range.end);
        spans.map(|(span, offset)| {
            (intersection(span, range), offset + range.start.saturating_sub(span.start))
        })
    }

    /// Whether a span has any part of `range`.
    pub fn has_room_for(&self, range: &Range<usize>) -> bool {
        self.spans(range).next().is_some()
    }

    fn place_in_view(&self, range: &Range<usize>) -> usize {
        let span = self.spans(range).next().filter(|(part, _)| part == range);
        self.view.start + span.expect("what is held lies in one span").1
    }

    /// Takes on `range`, which lies in a span. Returns where the caller must copy its bytes.
    pub fn hold(&mut self, range: &Range<usize>) -> usize {
        Arc::make_mut(&mut self.held).add(range.clone());
        self.place_in_view(range)
    }

    /// Takes on a writable region, but for the parts that the caller copies.
    pub fn look_after(&mut self, region: Range<usize>, copied: &Regions) {
        copied.parts(&region).for_each(|range| self.copied.add(range));
        self.searched.push(region);
    }

    /// It is inaccessible at first.
    pub fn map_view(&self, arena: &Arena) -> Result<(), Errno> {
        arena.map_file(&self.view, Some(self.file.as_raw_fd() as usize), 0, true)
    }

    /// Maps the file wherever it belongs in `range`. It is inaccessible at first.
    pub fn map(&self, arena: &Arena, range: &Range<usize>) -> Result<(), Errno> {
        let file = Some(self.file.as_raw_fd() as usize);
        self.spans(range).try_for_each(|(part, offset)| arena.map_file(&part, file, offset, false))
    }

    /// What the caller must map again, to free its page tables. Most rewinds have nothing.
    pub fn take_sweep(&mut self) -> Vec<Range<usize>> {
        let regions = if self.clutter.take_if_due() { &self.searched[..] } else { &[] };
        regions.iter().flat_map(|region| self.spans(region)).map(|(span, _)| span).collect()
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

    /// Copies back the pages that are worth keeping, and returns the pages that the caller must drop.
    ///
    /// # Safety
    /// `found` must come from this file, and the regions that it looks after must be mapped as they
    /// were. This thread must have the right to write them and to read the view, and nothing else may
    /// use them.
    pub unsafe fn copy_back(&mut self, found: Found) -> Vec<Range<usize>> {
        let Found { private, idle, mut stale } = found;
        self.clutter.note(&private, &idle);
        let (mut unchanged, mut changed) = (Vec::new(), 0);
        self.rewinds = self.rewinds.wrapping_add(1);
        for page in private.into_iter().flat_map(|run| run.step_by(PAGE)) {
            let pages = page..page + PAGE;
            let kept = self.place_in_view(&pages);
            let last_written = &mut self.last_written[(kept - self.view.start) / PAGE];
            if self.rewinds.wrapping_sub(*last_written) > RECENT {
                append(&mut stale, pages);
            // SAFETY: the file cannot shrink, and nothing writes it any more. The caller vouches for
            // the view and for the guest's page.
            } else if unsafe { copy_if_different(kept as *const u8, page as *mut u8) } {
                changed += PAGE;
            } else {
                append(&mut unchanged, pages);
                continue;
            }
            *last_written = self.rewinds;
        }
        if bytes_in(&unchanged) > changed.max(UNCHANGED_KEPT) {
            stale.append(&mut unchanged);
        }
        stale
    }
}
