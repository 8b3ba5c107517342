//! Asks the kernel's page map which addresses of this process have a page.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::elf::PAGE;
use crate::x86::sys::page_map::{self, PAGE_IS_FILE, PAGE_IS_HUGE, PAGE_IS_PRESENT, PageRegion};

/// The addresses that one page table serves.
pub const CHUNK: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    /// It is in RAM, and this process's own.
    Private,
    /// It is a file's, so nothing has been written to it through a private mapping.
    File,
    /// It is in swap, or may be the kernel's one page of zeros.
    Other,
}

/// Takes addresses that have pages.
pub type PageVisitor<'a> = &'a mut dyn FnMut(Range<usize>, PageKind);

/// What the page map says of one page.
#[derive(Clone, Copy)]
struct PageMapEntry(u64);

impl PageMapEntry {
    const PRESENT: u64 = 1 << 63;
    const SWAPPED: u64 = 1 << 62;
    const FILE: u64 = 1 << 61;
    const MAPPED_ONCE: u64 = 1 << 56;

    fn exists(self) -> bool {
        self.0 & (Self::PRESENT | Self::SWAPPED) != 0
    }

    /// Only the last bit tells the page of zeros apart. A forked child would clear it too, but lets
    /// go of its parent's guests at once.
    fn kind(self) -> PageKind {
        const PRIVATE: u64 = PageMapEntry::PRESENT | PageMapEntry::MAPPED_ONCE;
        match self.0 {
            bits if bits & Self::FILE != 0 => PageKind::File,
            bits if bits & PRIVATE == PRIVATE => PageKind::Private,
            _ => PageKind::Other,
        }
    }
}

/// Cuts `range`, which is not empty, where chunks end.
fn chunks(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let starts = (range.start / CHUNK * CHUNK..range.end).step_by(CHUNK);
    starts.map(move |start| start.max(range.start)..range.end.min(start + CHUNK))
}

pub struct PageMap {
    file: File,
    /// Whether the kernel can search the map, as from Linux 6.7. If not, each address costs time
    /// whether or not it has a page.
    pub can_scan: bool,
}

impl PageMap {
    /// The file goes on working when the thread that opened it has ended.
    pub fn open() -> io::Result<Self> {
        let mut map = Self { file: File::open("/proc/thread-self/pagemap")?, can_scan: false };
        map.can_scan = map.scan(0..PAGE, &mut |_, _| ()).is_ok();
        Ok(map)
    }

    /// Visits the pages in `range`, in order.
    pub fn visit(&self, range: Range<usize>, visit: PageVisitor<'_>) -> io::Result<()> {
        if self.can_scan { self.scan(range, visit) } else { self.read(range, visit) }
    }

    fn scan(&self, mut range: Range<usize>, visit: PageVisitor<'_>) -> io::Result<()> {
        let mut found = [PageRegion::default(); 128];
        while !range.is_empty() {
            for region in page_map::scan(&self.file, &mut range, &mut found)? {
                const HUGE: u64 = PAGE_IS_PRESENT | PAGE_IS_HUGE;
                let pages = region.start..region.end;
                match region.categories {
                    PAGE_IS_PRESENT => visit(pages, PageKind::Private),
                    // The scan of some kernels does not know the huge page of zeros.
                    HUGE => {
                        for chunk in chunks(pages) {
                            visit(chunk.clone(), self.entry(chunk.start)?.kind());
                        }
                    }
                    bits if bits & PAGE_IS_FILE != 0 => visit(pages, PageKind::File),
                    _ => visit(pages, PageKind::Other),
                }
            }
        }
        Ok(())
    }

    fn read(&self, range: Range<usize>, visit: PageVisitor<'_>) -> io::Result<()> {
        let mut room = [[0; 8]; CHUNK / PAGE];
        for chunk in chunks(range) {
            let (mut start, entries) = (chunk.start, &mut room[..chunk.len() / PAGE]);
            self.read_entries(start, entries)?;
            let mut take = |run: &[[u8; 8]]| {
                let (entry, end) =
                    (PageMapEntry(u64::from_ne_bytes(run[0])), start + run.len() * PAGE);
                if entry.exists() {
                    visit(start..end, entry.kind());
                }
                start = end;
            };
            // An empty chunk's entries are all alike, which one comparison shows.
            if entries[1..].as_flattened() == entries[..entries.len() - 1].as_flattened() {
                take(entries);
            } else {
                entries.chunk_by(|a, b| a[7] == b[7]).for_each(take);
            }
        }
        Ok(())
    }

    fn entry(&self, address: usize) -> io::Result<PageMapEntry> {
        let mut entry = [[0; 8]];
        self.read_entries(address, &mut entry).map(|()| PageMapEntry(u64::from_ne_bytes(entry[0])))
    }

    fn read_entries(&self, address: usize, entries: &mut [[u8; 8]]) -> io::Result<()> {
        self.file.read_exact_at(entries.as_flattened_mut(), (address / PAGE * 8) as u64)
    }
}
