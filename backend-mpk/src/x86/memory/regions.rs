//! The table of what a guest has mapped. It maps nothing itself.

use std::iter::once;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::elf::PAGE;

/// What is behind a region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Anonymous,
    /// A file whose first byte would be at `origin`, modulo 2⁶⁴.
    File {
        path: Arc<Path>,
        origin: usize,
        shared: bool,
        /// Tells one `mmap` from another, whose mappings the kernel does not join.
        serial: u64,
    },
    /// The host's doing, which the guest may not change and a rewind leaves alone.
    Pinned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<usize>,
    pub protection: i32,
    pub backing: Backing,
}

impl Region {
    /// One for a table that is only a set of addresses.
    pub fn plain(range: Range<usize>) -> Self {
        Self { range, protection: 0, backing: Backing::Anonymous }
    }

    pub fn is_private_data(&self) -> bool {
        self.protection & libc::PROT_WRITE != 0
            && matches!(self.backing, Backing::Anonymous | Backing::File { shared: false, .. })
    }
}

/// Regions in order of address, none overlapping.
#[derive(Clone, Debug, Default)]
pub struct Regions(Vec<Region>);

pub fn intersection(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Regions {
    pub fn all(&self) -> &[Region] {
        &self.0
    }

    fn indices(&self, range: &Range<usize>) -> Range<usize> {
        let first = self.0.partition_point(|region| region.range.end <= range.start);
        first..self.0.partition_point(|region| region.range.start < range.end).max(first)
    }

    pub fn overlapping(&self, range: &Range<usize>) -> &[Region] {
        &self.0[self.indices(range)]
    }

    pub fn at(&self, address: usize) -> Option<&Region> {
        self.overlapping(&(address..address.saturating_add(1))).first()
    }

    /// The parts of regions that lie in `range`.
    pub fn within(&self, range: &Range<usize>) -> Vec<Region> {
        self.overlapping(range)
            .iter()
            .map(|region| Region { range: intersection(&region.range, range), ..region.clone() })
            .collect()
    }

    /// The parts of `range` that regions cover.
    pub fn parts(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.overlapping(range).iter().map(|region| intersection(&region.range, range))
    }

    /// The parts of `range` that none covers.
    pub fn gaps(&self, range: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let starts = once(range.start).chain(self.parts(range).map(|part| part.end));
        let ends = self.parts(range).map(|part| part.start).chain([range.end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }

    pub fn bytes_in(&self, range: &Range<usize>) -> usize {
        self.parts(range).map(|part| part.len()).sum()
    }

    pub fn covers(&self, range: &Range<usize>) -> bool {
        self.bytes_in(range) == range.len()
    }

    /// The start of `range`, as far as it is covered.
    pub fn up_to_gap(&self, range: &Range<usize>) -> Range<usize> {
        let join = |end, next: &Region| if next.range.start <= end { next.range.end } else { end };
        range.start..self.overlapping(range).iter().fold(range.start, join).min(range.end)
    }

    pub fn remove(&mut self, range: &Range<usize>) {
        let rest = |region: Option<&Region>, keep: Range<usize>| {
            let region = region?;
            Some(Region { range: intersection(&region.range, &keep), ..region.clone() })
                .filter(|rest| !rest.range.is_empty())
        };
        let touched = self.overlapping(range);
        let ends =
            [rest(touched.first(), 0..range.start), rest(touched.last(), range.end..usize::MAX)];
        self.0.splice(self.indices(range), ends.into_iter().flatten());
    }

    /// Puts `region` in place of whatever was there, and joins it to like neighbours.
    pub fn set(&mut self, mut region: Region) {
        self.remove(&region.range);
        let mut joined = self.indices(&region.range);
        let alike = |other: &&Region| {
            (other.protection, &other.backing) == (region.protection, &region.backing)
        };
        let before = joined
            .start
            .checked_sub(1)
            .and_then(|index| self.0.get(index))
            .filter(alike)
            .map(|other| other.range.clone());
        let after = self.0.get(joined.end).filter(alike).map(|other| other.range.clone());
        if let Some(before) = before.filter(|before| before.end == region.range.start) {
            (region.range.start, joined.start) = (before.start, joined.start - 1);
        }
        if let Some(after) = after.filter(|after| after.start == region.range.end) {
            (region.range.end, joined.end) = (after.end, joined.end + 1);
        }
        self.0.splice(joined, [region]);
    }

    /// Adds `range` to a set of addresses.
    pub fn add(&mut self, range: Range<usize>) {
        self.set(Region::plain(range));
    }

    /// Takes `range` out of a set of addresses. With `to`, what it had there then lies from `to` on.
    pub fn shift(&mut self, range: &Range<usize>, to: Option<usize>) {
        let parts = Vec::from_iter(self.parts(range));
        self.remove(range);
        let Some(to) = to else { return };
        for part in parts {
            self.add(to + (part.start - range.start)..to + (part.end - range.start));
        }
    }

    /// Puts `region` in place of whatever was there, and joins it to nothing.
    pub fn set_apart(&mut self, region: Region) {
        self.remove(&region.range);
        self.0.insert(self.indices(&region.range).start, region);
    }

    /// The lowest place in `area` for `size` bytes, with an unmapped page on each side.
    pub fn find_free(
        &self,
        area: &Range<usize>,
        size: usize,
        align: usize,
    ) -> Option<Range<usize>> {
        let mut start = (area.start + PAGE).next_multiple_of(align);
        for region in self.overlapping(area) {
            if start.checked_add(size)? < region.range.start {
                break;
            }
            start = start.max((region.range.end + PAGE).next_multiple_of(align));
        }
        Some(start..start.checked_add(size).filter(|end| *end < area.end)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PAGES: usize = 40;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_table_matches_a_page_by_page_model(steps in prop::collection::vec((0..PAGES, 1..8usize, prop::option::of(0..3i32)), 0..30)) {
            let (mut table, mut model) = (Regions::default(), [None; PAGES + 8]);
            for (start, count, protection) in steps {
                let range = start * PAGE..(start + count) * PAGE;
                match protection {
                    Some(protection) => table.set(Region { range, protection, backing: Backing::Anonymous }),
                    None => table.remove(&range),
                }
                model[start..start + count].fill(protection);
            }
            for (page, expected) in model.iter().enumerate() {
                prop_assert_eq!(table.at(page * PAGE).map(|region| region.protection), *expected);
            }
            prop_assert_eq!(table.all().len(), model.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
            let gaps = table.gaps(&(PAGE..PAGES * PAGE)).flat_map(|gap| gap.step_by(PAGE)).collect::<Vec<_>>();
            prop_assert_eq!(gaps, Vec::from_iter((1..PAGES).filter(|page| model[*page].is_none()).map(|page| page * PAGE)));
            let free = model.windows(4).position(|pages| pages == [None; 4]).map(|page| (page + 1) * PAGE..(page + 3) * PAGE);
            prop_assert_eq!(table.find_free(&(0..model.len() * PAGE), 2 * PAGE, PAGE), free);
        }
    }
}
