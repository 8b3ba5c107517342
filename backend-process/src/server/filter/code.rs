//! Turns each call's cases into few instructions, as the kernel compiles them for every worker.

use libc::sock_filter as Instruction;
use sandgate_core::os::syscall::MARK;

use crate::bpf::{
    AND, ARCHITECTURE, Assembler, HIGH_HALF, IF_ANY_BIT, IF_AT_LEAST, IF_EQUAL, LOAD, Label,
    NATIVE, NUMBER,
};
use crate::worker::DescriptorLayout;

/// The most single values that a search compares one by one.
const LONGEST_CHAIN: usize = 4;

/// A test of one 32-bit word of `seccomp_data`.
#[derive(Clone, PartialEq)]
pub struct WordTest {
    pub offset: u32,
    pub mask: u32,
    pub values: Vec<u32>,
    /// Whether the masked word must be among the values, or must not.
    pub among: bool,
    /// Whether the word counts as none of the values when the mark is in the half above it.
    pub yields_to_mark: bool,
}

/// Of a call's cases, the first whose tests all pass decides. If none does, the call traps.
pub struct FilterCase {
    pub tests: Vec<WordTest>,
    pub allowed: bool,
}

/// The first of some consecutive values, which end where the next span starts, and their code.
type Span = (u32, Label);

/// `calls` has the cases of each number from 0 up. The last stand for every larger number too.
pub fn assemble(calls: impl Iterator<Item = Vec<FilterCase>>) -> Vec<Instruction> {
    let mut code = Assembler::default();
    let [trap, allow] =
        [libc::SECCOMP_RET_TRAP, libc::SECCOMP_RET_ALLOW].map(|action| code.end(action));
    let labels = calls.map(|cases| compile_cases(&mut code, &cases, allow, trap));
    let spans = (0..).zip(labels).collect();
    let search = compile_search(&mut code, spans);
    let search = code.step(LOAD, NUMBER, search);
    let check = code.branch(IF_EQUAL, NATIVE, search, trap);
    let start = code.step(LOAD, ARCHITECTURE, check);
    code.finish(start)
}

/// The code for one call. What all its allowed cases test comes last, where calls can share it.
fn compile_cases(code: &mut Assembler, cases: &[FilterCase], allow: Label, trap: Label) -> Label {
    let allowed = || cases.iter().filter(|case| case.allowed);
    let mut common = allowed().next().map_or(Vec::new(), |case| case.tests.clone());
    common.retain(|test| allowed().all(|case| case.tests.contains(test)));
    // Most calls test a descriptor, so that goes at the very end.
    common.sort_by_key(|test| test.yields_to_mark || test.mask == -DescriptorLayout::HIDDEN as u32);
    let allow = compile_tests(code, &common, allow, trap);
    cases.iter().rfold(trap, |failed, case| {
        let own = Vec::from_iter(case.tests.iter().filter(|it| !common.contains(it)).cloned());
        compile_tests(code, &own, if case.allowed { allow } else { trap }, failed)
    })
}

/// The code that runs `tests`, and goes on at `passed` or `failed`.
fn compile_tests(code: &mut Assembler, tests: &[WordTest], passed: Label, failed: Label) -> Label {
    tests.iter().rfold(passed, |passed, test| {
        let (found, not_found) = if test.among { (passed, failed) } else { (failed, passed) };
        let found = if test.yields_to_mark {
            let compare = code.branch(IF_EQUAL, MARK, not_found, found);
            code.step(LOAD, test.offset + HIGH_HALF, compare)
        } else {
            found
        };
        compile_test(code, test, found, not_found)
    })
}

fn compile_test(code: &mut Assembler, test: &WordTest, found: Label, not_found: Label) -> Label {
    if found == not_found {
        return found;
    }
    let &WordTest { offset, mask, .. } = test;
    // For the forms that leave the word in the accumulator.
    let [hit, miss] = [found, not_found].map(|target| code.past_load(offset, target));
    let compare = match test.values[..] {
        [0] if mask != !0 => code.branch(IF_ANY_BIT, mask, miss, hit),
        [bit] if bit == mask && bit.is_power_of_two() => code.branch(IF_ANY_BIT, bit, hit, miss),
        // Without its lowest bits, a word stands for consecutive values.
        _ if mask.leading_ones() + mask.trailing_zeros() == u32::BITS => {
            compile_search(code, spans_of(&test.values, !mask, hit, miss))
        }
        _ => {
            let search = compile_search(code, spans_of(&test.values, 0, found, not_found));
            code.step(AND, mask, search)
        }
    };
    code.step(LOAD, offset, compare)
}

/// Spans in which each of `values`, with any of the bits in `ignored`, leads to `found`.
fn spans_of(values: &[u32], ignored: u32, found: Label, not_found: Label) -> Vec<Span> {
    let ends = values.iter().filter_map(|value| (value | ignored).checked_add(1));
    let mut starts = Vec::from_iter(values.iter().copied().chain(ends).chain([0]));
    starts.sort_unstable();
    let label = |start: u32| if values.contains(&(start & !ignored)) { found } else { not_found };
    starts.into_iter().map(|start| (start, label(start))).collect()
}

/// Finds the accumulator's value among `spans`, the first of which starts at 0.
fn compile_search(code: &mut Assembler, mut spans: Vec<Span>) -> Label {
    spans.dedup_by_key(|(_, label)| *label);
    let is_single = |at: usize| spans.get(at + 1).is_some_and(|next| next.0 - spans[at].0 == 1);
    // Spans form a group if all but some single values have one label. Each such value costs a
    // comparison, and so does each group. This is the cheapest way to group each start of `spans`:
    // its cost, and the first span and the label of its last group.
    let mut best = vec![(0, 0, spans[0].1)];
    for end in 1..=spans.len() {
        let earliest = end.saturating_sub(2 * LONGEST_CHAIN + 1);
        let mut cheapest = (usize::MAX, 0, spans[0].1);
        for named_by in earliest..end {
            let (usual, mut others) = (spans[named_by].1, 0);
            for first in (earliest..end).rev() {
                if spans[first].1 != usual {
                    others += 1;
                    if others > LONGEST_CHAIN || !is_single(first) {
                        break;
                    }
                }
                if first <= named_by {
                    cheapest = cheapest.min((best[first].0 + others + 1, first, usual));
                }
            }
        }
        best.push(cheapest);
    }
    let (mut groups, mut end) = (Vec::new(), spans.len());
    while end != 0 {
        let (_, first, usual) = best[end];
        let others = spans[first..end].iter().filter(|(_, label)| *label != usual);
        let chain =
            others.rfold(usual, |next, (value, to)| code.branch(IF_EQUAL, *value, *to, next));
        groups.push((spans[first].0, chain));
        end = first;
    }
    groups.reverse();
    search_by_halves(code, &groups)
}

fn search_by_halves(code: &mut Assembler, spans: &[Span]) -> Label {
    if let [(_, label)] = spans {
        return *label;
    }
    let (low, high) = spans.split_at(spans.len() / 2);
    let (above, below) = (search_by_halves(code, high), search_by_halves(code, low));
    code.branch(IF_AT_LEAST, high[0].0, above, below)
}
