//! Runs lines a known number of times. `.ci/deployed` compares each `runs:` with the profile.

use std::hint::black_box;
use std::{process, thread};

use sandgate::FaultKind;

use crate::workout::{assert_fault, write_wild};

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn construct() {
        black_box(()); // runs: 1
    }
    construct
};

fn on_both_sides((): ()) {
    black_box(()); // runs: 4
}

fn on_a_thread((): ()) {
    let work = || {
        black_box(()); // runs: 1
    };
    thread::spawn(work).join().unwrap();
}

/// Often enough for the `process` backend to make a template.
fn crashing((): ()) {
    black_box(()); // runs: 12
    write_wild(());
}

fn ending(by_panic: bool) {
    if by_panic {
        panic!("on purpose"); // runs: 1
    }
    process::exit(3); // runs: 1
}

fn for_a_snapshot((): ()) {
    black_box(()); // runs: 1
}

fn from_a_snapshot(is_never: bool) {
    if is_never {
        black_box(()); // runs: 0
    }
    black_box(()); // runs: 5
}

fn in_a_guest_that_outlives_main((): ()) {
    black_box(()); // runs: 2
}

pub fn run(wanted: &str) {
    // Before the start, so that a fork of the host inherits the count.
    on_both_sides(());
    let sandbox = crate::sandbox(wanted).build();
    (0..3).for_each(|_| sandbox.call(on_both_sides, ()).unwrap());
    sandbox.call(on_a_thread, ()).unwrap();
    (0..12).for_each(|_| _ = assert_fault(sandbox.call(crashing, ()), FaultKind::Memory));
    assert_fault(sandbox.call(ending, true), FaultKind::Panic);
    let exit = assert_fault(sandbox.call(ending, false), FaultKind::Exit);
    assert!(sandbox.refusals().is_empty(), "{exit}");

    sandbox.snapshot(for_a_snapshot, ()).unwrap();
    for _ in 0..5 {
        sandbox.reset();
        sandbox.call(from_a_snapshot, false).unwrap();
    }
    drop(sandbox);

    let kept = crate::sandbox(wanted).build();
    (0..2).for_each(|_| kept.call(in_a_guest_that_outlives_main, ()).unwrap());
    std::mem::forget(kept);
}
