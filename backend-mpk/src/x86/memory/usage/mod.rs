//! Measures what a guest's memory limit counts: its private pages in RAM, their page tables, and
//! the pages that its snapshot holds for it.
//!
//! A measurement opens no file and takes none of the guest's locks. Memory grows by page faults, so
//! the pages are counted again only when the process has had enough of those to pass the limit,
//! or to make the last count misleading.

mod chunks;
mod totals;

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use nix::sys::resource::{UsageWho, getrusage};
use sandgate_core::os::lock;

use self::chunks::ChunkSet;
use self::totals::Totals;
use super::page_map::{CHUNK, PageKind, PageMap};
use super::regions::Regions;
use crate::elf::PAGE;
use crate::x86::sys::arena::SPAN;

/// The most empty page tables that a fresh guest may be charged for.
const MOST_TABLES_INHERITED: usize = 128;

enum MeterSource {
    PageMap(PageMap),
    Totals(Mutex<Totals>),
}

pub struct MemoryMeter {
    source: MeterSource,
    arena: Range<usize>,
    limit: usize,
    /// Where the guest has had access since the chunk was last unmapped as a whole.
    accessible: ChunkSet,
    /// Where it has given up part of a chunk. The table stays, even if no page shows that.
    emptied: ChunkSet,
    /// Where the last count found pages, and none has been dropped since. No huge page can start there.
    filled: ChunkSet,
    /// Where a snapshot's file holds pages for it. Each counts once, with or without a private copy.
    held: Mutex<Arc<Regions>>,
    /// Added to the count of faults, to bring the next count of pages forward.
    extra_faults: AtomicUsize,
    counted: AtomicUsize,
    /// The guest is within its limit until the count of faults reaches this.
    safe_until: AtomicUsize,
    /// Huge pages cannot have made `counted` misleading until the count of faults reaches this.
    fair_until: AtomicUsize,
}

/// How many page faults this process has had.
fn faults() -> io::Result<usize> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok((usage.minor_page_faults() + usage.major_page_faults()) as usize)
}

/// The rise from `used` bytes that may go unseen, once in small pages and once in huge ones.
fn worth_a_count(used: usize) -> usize {
    (used / 16).max(CHUNK)
}

impl MemoryMeter {
    pub fn new(arena: Range<usize>, limit: usize) -> io::Result<Self> {
        let source = match PageMap::open() {
            Ok(map) => MeterSource::PageMap(map),
            Err(_) => MeterSource::Totals(Mutex::new(Totals::open()?)),
        };
        let (accessible, emptied, filled) = (ChunkSet::new(), ChunkSet::new(), ChunkSet::new());
        let (held, extra_faults, counted, safe_until, fair_until) = Default::default();
        Ok(Self {
            source,
            arena,
            limit,
            accessible,
            emptied,
            filled,
            held,
            extra_faults,
            counted,
            safe_until,
            fair_until,
        })
    }

    /// Whether the guest must get no huge pages. Where counting is slow, it can then be put off for
    /// hundreds of times as many faults.
    pub fn needs_small_pages(&self) -> bool {
        !matches!(&self.source, MeterSource::PageMap(map) if map.can_scan)
    }

    /// Call it before the guest gets access to `range`.
    pub fn opening(&self, range: &Range<usize>) {
        self.accessible.insert(self.touched_by(range));
    }

    /// Call it when the pages in `range` go, for whatever reason.
    pub fn dropping(&self, range: &Range<usize>) {
        self.filled.remove(self.touched_by(range));
    }

    /// Call it when the guest has given up the pages in `range`.
    pub fn discarded(&self, range: &Range<usize>) {
        for end in [range.start, range.end].into_iter().filter(|end| end % CHUNK != 0) {
            let chunk = (end - self.arena.start) / CHUNK;
            if self.accessible.contains(chunk) {
                self.emptied.insert(chunk..chunk + 1);
            }
        }
    }

    /// Call it when `range` has been unmapped, which frees the tables that served nothing else.
    pub fn unmapped(&self, range: &Range<usize>) {
        self.dropping(range);
        self.discarded(range);
        let [start, end] = [range.start, range.end].map(|address| address - self.arena.start);
        for set in [&self.accessible, &self.emptied] {
            set.remove(start.div_ceil(CHUNK)..end / CHUNK);
        }
    }

    /// Call it when pages have moved. A count that ran meanwhile may have missed them.
    pub fn moved(&self) {
        self.extra_faults.fetch_add(SPAN / PAGE, SeqCst);
    }

    /// Call it when the pages that a snapshot holds have been put in place.
    pub fn set_held(&self, held: &Arc<Regions>) {
        *lock(&self.held) = Arc::clone(held);
        self.moved();
    }

    /// Call it when those in `range` have gone, or have moved so that `range` starts at `to`.
    pub fn move_held(&self, range: &Range<usize>, to: Option<usize>) {
        Arc::make_mut(&mut lock(&self.held)).shift(range, to);
    }

    pub fn empty_tables(&self) -> usize {
        self.emptied.len()
    }

    /// Whether earlier guests have left so many empty tables that the next needs a new arena. The
    /// snapshot came with `at_first` of them.
    pub fn has_many_empty_tables(&self, at_first: usize) -> bool {
        self.emptied.len() > at_first + MOST_TABLES_INHERITED.min(self.limit / 8 / PAGE)
    }

    /// The bytes in use. The figure may be an old one if the true one is within the limit, even with
    /// the bytes that the guest has `elsewhere`.
    pub fn measure(&self, elsewhere: usize) -> io::Result<usize> {
        let most_for_a_fault = PAGE + if self.needs_small_pages() { PAGE } else { CHUNK };
        let faults = faults()? + self.extra_faults.load(SeqCst);
        if faults + elsewhere.div_ceil(most_for_a_fault) < self.safe_until.load(SeqCst)
            && !self.has_risen_by_huge_pages(faults)?
        {
            return Ok(self.counted.load(SeqCst));
        }
        let Some(mut used) = self.count()? else { return Ok(self.counted.load(SeqCst)) };
        if used + elsewhere > self.limit {
            // A count can see memory that is then freed, and also the memory that replaces it.
            used = used.min(self.count()?.unwrap_or(used));
        }
        self.counted.store(used, SeqCst);
        let room = self.limit.min(SPAN).saturating_sub(used);
        let wait = (room / most_for_a_fault).min(self.faults_worth_a_count(used));
        self.safe_until.store(faults + wait, SeqCst);
        self.fair_until.store(faults + worth_a_count(used).div_ceil(CHUNK), SeqCst);
        Ok(used)
    }

    /// Huge pages take too few faults to bring on a count. They fill only empty chunks, and a look
    /// at those costs little.
    fn has_risen_by_huge_pages(&self, faults: usize) -> io::Result<bool> {
        let MeterSource::PageMap(map) = &self.source else { return Ok(false) };
        if self.needs_small_pages() || faults < self.fair_until.load(SeqCst) {
            return Ok(false);
        }
        let mut rise = 0;
        for run in self.accessible.runs_without(&self.filled) {
            map.visit(self.addresses_of(run), &mut |pages, kind| {
                rise += if kind == PageKind::Private { pages.len() } else { 0 };
            })?;
        }
        let left = worth_a_count(self.counted.load(SeqCst)).saturating_sub(rise);
        self.fair_until.store(faults + left.div_ceil(CHUNK), SeqCst);
        Ok(left == 0)
    }

    /// The figure is also the sandbox's peak, so it is renewed once the faults outweigh a count.
    fn faults_worth_a_count(&self, used: usize) -> usize {
        match self.source {
            MeterSource::PageMap(_) => (worth_a_count(used) / PAGE).max(4 * self.accessible.len()),
            // That reads about the whole host.
            MeterSource::Totals(_) => usize::MAX,
        }
    }

    /// `None` if another thread is counting, and will act on what it finds.
    fn count(&self) -> io::Result<Option<usize>> {
        let held = Arc::clone(&lock(&self.held));
        match &self.source {
            MeterSource::PageMap(map) => self.count_pages(map, &held).map(Some),
            MeterSource::Totals(totals) => {
                let Ok(mut totals) = totals.try_lock() else { return Ok(None) };
                let most_tables = totals.table_bytes()?.min(self.accessible.len() * PAGE);
                Ok(Some(totals.private_bytes(&self.arena, &held)? + most_tables))
            }
        }
    }

    /// It leaves out the tables of tables, of which an arena has at most 1 MiB.
    fn count_pages(&self, map: &PageMap, held: &Regions) -> io::Result<usize> {
        let mut bytes = held.bytes_in(&self.arena);
        let (mut tables, mut next_chunk) = (self.emptied.len(), 0);
        for run in self.accessible.runs() {
            map.visit(self.addresses_of(run), &mut |pages, kind| {
                if kind == PageKind::Private {
                    bytes += pages.len() - held.bytes_in(&pages);
                }
                let chunks = self.touched_by(&pages);
                if kind != PageKind::Other {
                    self.filled.insert(chunks.clone());
                }
                let new = chunks.start.max(next_chunk)..chunks.end;
                tables += new.filter(|chunk| !self.emptied.contains(*chunk)).count();
                next_chunk = chunks.end;
            })?;
        }
        Ok(bytes + tables * PAGE)
    }

    fn addresses_of(&self, chunks: Range<usize>) -> Range<usize> {
        self.arena.start + chunks.start * CHUNK..self.arena.start + chunks.end * CHUNK
    }

    fn touched_by(&self, range: &Range<usize>) -> Range<usize> {
        (range.start - self.arena.start) / CHUNK..(range.end - self.arena.start).div_ceil(CHUNK)
    }
}
