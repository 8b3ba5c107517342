//! These need no protection keys.

use std::iter::{empty, once};

use sandgate_core::os::mapping::READ_WRITE;

use super::*;
use crate::x86::sys::arena::SPAN;

const MIB: usize = 1 << 20;
const KEPT: u8 = 7;

/// A guest's memory that is all one span.
struct State {
    arena: Arena,
    range: Range<usize>,
    file: StateFile,
}

/// The pages that a rewind has compared and perhaps copied, and the calls that dropped the others.
#[derive(Debug, PartialEq)]
struct Cost {
    compared: usize,
    drops: usize,
}

impl State {
    fn new(size: usize, scans: bool) -> Self {
        let arena = Arena::reserve(64 * SPAN).unwrap();
        let range = arena.range().start..arena.range().start + size;
        let mut file = StateFile::new(&Vec::from_iter(once(range.clone()))).unwrap();
        file.page_map.take_if(|_| !scans);
        let bytes = vec![KEPT; MIB];
        range.clone().step_by(MIB).for_each(|address| file.store(address, &bytes).unwrap());
        file.look_after(range.clone(), empty());
        file.map(&arena, &range).unwrap();
        // This stands for no key, which every kernel takes.
        arena.protect(&range, READ_WRITE, u32::MAX).unwrap();
        Self { arena, range, file }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the range is mapped and writable for as long as `self`, which is borrowed.
        unsafe { slice::from_raw_parts_mut(self.range.start as *mut u8, self.range.len()) }
    }

    fn rewind(&mut self) -> Cost {
        let found = self.file.search().unwrap();
        let compared = bytes_in(&found.private) / PAGE;
        // SAFETY: the mapping is as it was, has no key, and is this thread's alone.
        let stale = unsafe { self.file.copy_back(found) };
        stale.iter().for_each(|range| self.arena.advise(range, libc::MADV_DONTNEED).unwrap());
        Cost { compared, drops: stale.len() }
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
            Some(_) => Cost { compared: MIB / PAGE, drops: 0 },
            None => Cost { compared: 0, drops: 1 },
        };
        for _ in 0..3 {
            state.bytes()[MIB..2 * MIB].fill(0);
            assert_eq!(state.rewind(), expected);
        }
        assert!(state.is_as_kept());
    }
}

#[test]
fn pages_that_earlier_calls_wrote_do_not_pile_up() {
    let mut state = State::new(16 * MIB, true);
    for start in (0..16 * MIB).step_by(MIB) {
        state.bytes()[start..start + MIB].fill(0);
        let cost = state.rewind();
        assert!(cost.compared <= 3 * MIB / PAGE && cost.drops <= 1, "{cost:?}");
    }
    assert!(state.is_as_kept());
}

#[test]
fn pages_that_were_only_read_are_not_copied_and_go_in_the_end() {
    let mut state = State::new(4 * MIB, true);
    assert!(state.is_as_kept());
    (0..REWINDS_FOR_A_SWEEP).for_each(|_| assert_eq!(state.rewind().compared, 0));
    assert_eq!(state.file.search().unwrap().idle, []);
}
