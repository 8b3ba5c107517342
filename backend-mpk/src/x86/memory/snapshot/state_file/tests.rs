//! These need no protection keys.

use std::iter::{once, repeat};

use sandgate_core::os::mapping::READ_WRITE;

use super::clutter::REWINDS_FOR_A_SWEEP;
use super::*;
use crate::x86::sys::arena::SPAN;

const MIB: usize = 1 << 20;
const KEPT: u8 = 7;
/// Every kernel takes it.
const NO_KEY: u32 = u32::MAX;

/// A guest's memory that is all one span.
struct State {
    arena: Arena,
    range: Range<usize>,
    file: StateFile,
}

/// The private pages that a rewind has found, and the calls that it has made to drop pages.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Cost {
    found_pages: usize,
    drops: usize,
}

impl State {
    fn new(size: usize, scans: bool) -> Self {
        let arena = Arena::reserve(64 * SPAN, &Default::default()).unwrap();
        let range = arena.range().start..arena.range().start + size;
        let view = range.end..range.end + size;
        let mut file = StateFile::new(&Vec::from_iter(once(range.clone())), view.clone()).unwrap();
        file.page_map.take_if(|_| !scans);
        file.map_view(&arena).unwrap();
        file.map(&arena, &range).unwrap();
        arena.protect(&(range.start..view.end), READ_WRITE, NO_KEY).unwrap();
        // SAFETY: that is the view, which is writable and as long.
        unsafe { (file.hold(&range) as *mut u8).write_bytes(KEPT, size) };
        file.look_after(range.clone(), &Regions::default());
        Self { arena, range, file }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is mapped and writable for as long as `self`, which is borrowed.
        unsafe { slice::from_raw_parts_mut(self.range.start as *mut u8, self.range.len()) }
    }

    fn rewind(&mut self) -> Cost {
        for span in self.file.take_sweep() {
            self.file.map(&self.arena, &span).unwrap();
            self.arena.protect(&span, READ_WRITE, NO_KEY).unwrap();
        }
        let found = self.file.search().unwrap();
        let found_pages = bytes_in(&found.private) / PAGE;
        // SAFETY: the mapping is as it was, has no key, and is this thread's alone.
        let stale = unsafe { self.file.copy_back(found) };
        stale.iter().for_each(|range| self.arena.advise(range, libc::MADV_DONTNEED).unwrap());
        Cost { found_pages, drops: stale.len() }
    }

    fn is_as_kept(&mut self) -> bool {
        self.bytes().chunks(PAGE).all(|page| page == [KEPT; PAGE])
    }
}

#[test]
fn a_rewind_costs_the_same_whatever_the_size_of_the_state() {
    for (size, scans) in [(2 * MIB, true), (100 * MIB, true), (100 * MIB, false)] {
        let mut state = State::new(size, scans);
        let expected = match state.file.page_map {
            Some(_) => Cost { found_pages: MIB / PAGE, drops: 0 },
            None => Cost { found_pages: 0, drops: 1 },
        };
        let costs = [(); 3].map(|()| {
            state.bytes()[MIB..2 * MIB].fill(0);
            state.rewind()
        });
        assert_eq!(costs, [Cost { drops: 1, ..expected }, expected, expected]);
        assert!(state.is_as_kept());
    }
}

#[test]
fn pages_that_earlier_calls_wrote_do_not_pile_up() {
    let mut state = State::new(16 * MIB, true);
    // The second time, they are copied back.
    for start in (0..16 * MIB).step_by(MIB).flat_map(|start| [start; 2]) {
        state.bytes()[start..start + MIB].fill(0);
        let cost = state.rewind();
        assert!(cost.found_pages <= 3 * MIB / PAGE && cost.drops <= 2, "{cost:?}");
    }
    (0..=RECENT).for_each(|_| _ = state.rewind());
    assert_eq!(state.rewind().found_pages, 0);
    assert!(state.is_as_kept());
}

#[test]
fn pages_that_were_only_read_are_not_copied_and_go_in_the_end() {
    let mut state = State::new(4 * MIB, true);
    assert!(state.is_as_kept());
    (0..=REWINDS_FOR_A_SWEEP).for_each(|_| assert_eq!(state.rewind().found_pages, 0));
    assert_eq!(state.file.search().unwrap().idle, []);
}

#[test]
fn only_tables_that_calls_no_longer_need_lead_to_a_sweep() {
    let sweeps = |first: Range<usize>, later: Range<usize>| {
        let (mut clutter, mut written) = (Clutter::default(), once(first).chain(repeat(later)));
        let mut rewind = || {
            clutter.note(written.next().as_slice(), &[]);
            clutter.take_if_due()
        };
        (0..4 * REWINDS_FOR_A_SWEEP).filter(|_| rewind()).count()
    };
    assert_eq!(sweeps(0..100 * MIB, 0..MIB), 1);
    assert_eq!(sweeps(0..100 * MIB, 0..100 * MIB), 0);
}
