//! Sets of the parts of an arena that each take one page table.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::x86::memory::page_map::CHUNK;
use crate::x86::sys::arena::SPAN;

const COUNT: usize = SPAN / CHUNK;
const BITS: usize = u64::BITS as usize;

/// A set of chunks, by their number in the arena. Reading it takes no lock.
pub struct ChunkSet {
    words: Box<[AtomicU64]>,
    len: AtomicUsize,
}

/// The words that hold `chunks`, each with the bits of those.
fn masks(chunks: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    let below = |end: usize, word: usize| {
        1u64.unbounded_shl(end.saturating_sub(word * BITS) as u32).wrapping_sub(1)
    };
    (chunks.start / BITS..chunks.end.div_ceil(BITS))
        .map(move |word| (word, below(chunks.end, word) & !below(chunks.start, word)))
}

impl ChunkSet {
    pub fn new() -> Self {
        Self { words: (0..COUNT / BITS).map(|_| AtomicU64::new(0)).collect(), len: 0.into() }
    }

    pub fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub fn contains(&self, chunk: usize) -> bool {
        self.words[chunk / BITS].load(Relaxed) >> (chunk % BITS) & 1 != 0
    }

    pub fn insert(&self, chunks: Range<usize>) {
        for (word, mask) in masks(chunks) {
            let added = mask & !self.words[word].fetch_or(mask, Relaxed);
            self.len.fetch_add(added.count_ones() as usize, Relaxed);
        }
    }

    pub fn remove(&self, chunks: Range<usize>) {
        for (word, mask) in masks(chunks) {
            let removed = mask & self.words[word].fetch_and(!mask, Relaxed);
            self.len.fetch_sub(removed.count_ones() as usize, Relaxed);
        }
    }

    /// The members, as ranges in order.
    pub fn runs(&self) -> Vec<Range<usize>> {
        runs_in(self.bits())
    }

    /// The same for those that `other` lacks.
    pub fn runs_without(&self, other: &Self) -> Vec<Range<usize>> {
        runs_in(self.bits().zip(other.bits()).map(|(own, others)| own & !others))
    }

    fn bits(&self) -> impl Iterator<Item = u64> {
        self.words.iter().map(|word| word.load(Relaxed))
    }
}

fn runs_in(words: impl Iterator<Item = u64>) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for (index, mut bits) in words.enumerate() {
        while bits != 0 {
            let first = bits.trailing_zeros();
            let count = (bits >> first).trailing_ones();
            bits &= u64::MAX.unbounded_shl(first + count);
            let start = index * BITS + first as usize;
            match runs.last_mut() {
                Some(last) if last.end == start => last.end += count as usize,
                _ => runs.push(start..start + count as usize),
            }
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_set_matches_a_plain_one(steps in prop::collection::vec((COUNT - 300..=COUNT, COUNT - 300..=COUNT, any::<bool>()), 0..12)) {
            let (set, mut model) = (ChunkSet::new(), BTreeSet::new());
            for (start, end, inserts) in steps {
                if inserts {
                    set.insert(start..end);
                    model.extend(start..end);
                } else {
                    set.remove(start..end);
                    model.retain(|chunk| !(start..end).contains(chunk));
                }
            }
            prop_assert_eq!(set.len(), model.len());
            prop_assert!((COUNT - 300..COUNT).all(|chunk| set.contains(chunk) == model.contains(&chunk)));
            let (other, middle) = (ChunkSet::new(), COUNT - 200..COUNT - 100);
            other.insert(middle.clone());
            prop_assert!(set.runs_without(&other).into_iter().flatten().eq(model.iter().copied().filter(|chunk| !middle.contains(chunk))));
            prop_assert_eq!(set.runs().into_iter().flatten().collect::<Vec<_>>(), Vec::from_iter(model));
        }
    }
}
