//! A fresh `mpk` guest costs what the last call dirtied. These count pages, and measure no time.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::harness::*;
use crate::probes::*;

const BACKEND: Backend = Backend::Mpk;
const MIB: usize = 1 << 20;
const CALLS: usize = 8;

static STATE: AtomicUsize = AtomicUsize::new(0);

fn build(len: usize) {
    STATE.store(vec![1u8; len].leak().as_mut_ptr() as usize, SeqCst);
}

fn dirty((): ()) {
    for offset in (0..MIB).step_by(PAGE) {
        // SAFETY: `build` has leaked more bytes than that there.
        assert_eq!(unsafe { (STATE.load(SeqCst) as *mut u8).add(offset).replace(2) }, 1);
    }
}

fn faults_of_this_thread() -> usize {
    let stat = fs::read_to_string("/proc/thread-self/stat").unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').nth(7).unwrap().parse().unwrap()
}

/// Whatever a rewind copies to is among these.
fn private_pages() -> usize {
    let totals = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
    let line = totals.lines().find_map(|line| line.strip_prefix("Anonymous:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024 / PAGE
}

fn is_mapped_in(address: usize) -> bool {
    const PRESENT: u64 = 1 << 63;
    let (page_map, mut entry) = (File::open("/proc/self/pagemap").unwrap(), [0; 8]);
    page_map.read_exact_at(&mut entry, (address / PAGE * 8) as u64).unwrap();
    u64::from_ne_bytes(entry) & PRESENT != 0
}

#[test]
fn a_large_state_costs_no_more_faults_or_copies_than_a_small_one() {
    alone!();
    sandboxes!(SB.transient().memory_limit(256 * MIB));
    let [small, large] = [2 * MIB, scaled(100).max(16) * MIB].map(|len| {
        SB.snapshot(build, len).unwrap();
        let call = || SB.call(dirty, ()).unwrap();
        (0..2).for_each(|_| call());
        let before = faults_of_this_thread();
        (0..CALLS).for_each(|_| call());
        ((faults_of_this_thread() - before) / CALLS, private_pages())
    });
    let counts = format!("{small:?} from a small state, {large:?} from a large one");
    println!("the faults of a call, and the private pages: {counts}");
    assert!(large.0 <= small.0 + 16 && large.0 <= MIB / PAGE + 64, "{counts}");
    assert!(large.1 <= small.1 + MIB / PAGE, "{counts}");
}

#[test]
fn the_pages_of_a_call_that_read_everything_go_and_the_state_stays() {
    alone!();
    sandboxes!(SB.transient().memory_limit(256 * MIB));
    let len = 12 * MIB;
    SB.snapshot(build, len).unwrap();
    let read_all = |len: usize| {
        // SAFETY: `build` has leaked that many bytes there.
        let state = unsafe { std::slice::from_raw_parts(STATE.load(SeqCst) as *const u8, len) };
        (state.iter().step_by(PAGE).all(|byte| *byte == 1), state.as_ptr() as usize)
    };
    let first = SB.call(read_all, len).unwrap();
    (0..70).for_each(|_| assert_works(&SB));
    assert!(!is_mapped_in(first.1 + len / 2));
    assert_eq!(SB.call(read_all, len).unwrap(), (true, first.1));
}
