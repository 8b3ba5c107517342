//! Fills the whole address space with `mpk` guests. The suite has quicker tests, with few arenas.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

const CALLERS: usize = 400;

pub fn fill() {
    let sandbox = crate::sandbox("mpk").instances(4096).build();
    sandbox.warm_up().unwrap();
    let (guests, report) = (sandbox.stats().idle, sandbox.report().to_string());
    assert!(
        (200..CALLERS).contains(&guests) && report.contains(&format!("now {guests}")),
        "{report}"
    );
    eprintln!("{guests} guests");

    let nap = |()| thread::sleep(Duration::from_secs(3));
    thread::scope(|scope| {
        (0..CALLERS).for_each(|_| _ = scope.spawn(|| sandbox.call(nap, ()).unwrap()));
    });
    let stats = sandbox.stats();
    assert_eq!((stats.calls, stats.faults, stats.idle), (CALLERS as u64, 0, guests));

    black_box(Vec::<u8>::with_capacity(1 << 30));
    crate::sandbox("mpk").build().warm_up().unwrap();
}
