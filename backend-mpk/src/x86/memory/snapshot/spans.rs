//! Chooses what to map from a snapshot's file. It maps nothing itself.

use std::cmp::Reverse;
use std::iter::successors;
use std::ops::Range;

use crate::elf::PAGE;

/// Each takes one of the kernel's mappings, and so does what follows it.
const MOST_SPANS: usize = 512;
const SHORTEST_SPAN: usize = 16 * PAGE;
/// This much is about as quick to copy as to search.
const FEW_BYTES: usize = 256 << 10;
/// Reading an unused page of the file allocates it, and no memory limit counts that.
const MOST_UNUSED_FOR_EACH_USED: usize = 3;

/// Addresses, and how many of their bytes are in use.
type Span = (Range<usize>, usize);

/// The longest spans that result from joining runs across gaps of up to `gap` bytes.
fn longest(regions: &[&[Range<usize>]], gap: usize) -> Vec<Span> {
    let groups = regions.iter().flat_map(|runs| runs.chunk_by(|a, b| b.start - a.end <= gap));
    let join = |runs: &[Range<usize>]| {
        (runs[0].start..runs[runs.len() - 1].end, runs.iter().map(Range::len).sum())
    };
    let mut spans: Vec<Span> = groups.map(join).filter(|it| it.1 >= SHORTEST_SPAN).collect();
    spans.sort_by_key(|(_, used)| Reverse(*used));
    spans.truncate(MOST_SPANS);
    spans
}

/// Takes the runs of pages in use in each region, and returns spans in order. A span lies in one
/// region, and holds each run wholly or not at all.
pub fn choose(regions: &[&[Range<usize>]]) -> Vec<Range<usize>> {
    let in_all: usize = regions.iter().copied().flatten().map(Range::len).sum();
    let (mut best, mut covered) = (Vec::new(), 0);
    for gap in successors(Some(0), |gap| (*gap < in_all).then(|| PAGE.max(gap * 2))) {
        if in_all - covered <= FEW_BYTES {
            break;
        }
        let spans = longest(regions, gap);
        let used: usize = spans.iter().map(|(_, used)| used).sum();
        let unused = spans.iter().map(|(range, _)| range.len()).sum::<usize>() - used;
        if used > covered && unused <= used * MOST_UNUSED_FOR_EACH_USED {
            (best, covered) = (spans, used);
        }
    }
    best.sort_by_key(|(range, _)| range.start);
    best.into_iter().map(|(range, _)| range).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Runs from pairs of a gap and a length, in pages.
    fn runs(start: usize, shape: impl IntoIterator<Item = (usize, usize)>) -> Vec<Range<usize>> {
        let place = |end: &mut usize, (gap, len): (usize, usize)| {
            *end += (gap + len) * PAGE;
            Some(*end - len * PAGE..*end)
        };
        shape.into_iter().scan(start, place).collect()
    }

    #[test]
    fn a_small_state_needs_no_file() {
        assert_eq!(choose(&[&runs(0, [(1, 40), (1, 20)])]), []);
    }

    #[test]
    fn a_state_in_many_runs_is_covered_all_the_same() {
        let runs = runs(0, [(2, 3); 10_000]);
        assert_eq!(choose(&[&runs]), Vec::from_iter(Some(2 * PAGE..50_000 * PAGE)));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 40, ..ProptestConfig::default() })]

        #[test]
        fn spans_are_few_and_mostly_in_use(shapes in prop::collection::vec(prop::collection::vec((1..200usize, 1..40usize), 0..500), 1..4)) {
            let regions = Vec::from_iter(shapes.into_iter().enumerate().map(|(index, shape)| runs(index << 32, shape)));
            let spans = choose(&Vec::from_iter(regions.iter().map(Vec::as_slice)));
            prop_assert!(spans.len() <= MOST_SPANS && spans.is_sorted_by(|a, b| a.end < b.start));
            prop_assert!(spans.iter().all(|span| span.start >> 32 == span.end >> 32));
            let mut used = 0;
            for run in regions.iter().flatten() {
                let span_of = |address| spans.iter().position(|span| span.contains(&address));
                prop_assert_eq!(span_of(run.start), span_of(run.end - 1));
                used += span_of(run.start).map_or(0, |_| run.len());
            }
            prop_assert!(spans.iter().map(Range::len).sum::<usize>() <= used * (1 + MOST_UNUSED_FOR_EACH_USED));
        }
    }
}
