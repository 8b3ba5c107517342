//! Threads, faults, forks, handles and timeouts together, for a while.
//!
//! `SANDGATE_SOAK_SECONDS` says how long each backend gets, and `SANDGATE_SOAK_SEED` which steps
//! each thread takes.

use std::time::{Duration, Instant};
use std::{env, process, thread};

use sandgate::{Callback, Handle, Shared};
use sandgate_fixtures::bugs;

use crate::forks::{assert_succeeds, fork};
use crate::harness::*;

const THREADS: u64 = 4;
/// The steps of each thread between two looks at the clock.
const ROUND: usize = 400;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.trim().parse().expect("a whole number"))
}

/// A loaded machine may time out any call to the impatient sandbox.
#[track_caller]
fn assert_right_or<T: PartialEq + std::fmt::Debug>(
    result: Result<T, Fault>,
    right: T,
    excuse: FaultKind,
) {
    match result {
        Ok(value) => assert_eq!(value, right),
        Err(fault) => assert_eq!(fault.kind(), excuse, "{fault}"),
    }
}

both_backends!(
    #[test]
    fn every_answer_is_right_and_nothing_grows() {
        alone!("MALLOC_ARENA_MAX" = "1");
        sandboxes!(
            SB.instances(3).timeout(Duration::from_secs(100)).memory_limit(256 << 20),
            IMPATIENT.timeout(Duration::from_millis(5))
        );
        #[sandboxed(in = SB)]
        fn make(value: u64) -> Result<Handle<Vec<u64>>, Fault> {
            Ok(Handle::new(vec![value; 500]))
        }
        #[sandboxed(in = SB)]
        fn read(handle: &Handle<Vec<u64>>) -> Result<u64, Fault> {
            Ok(handle.with(|values| values[499]))
        }
        #[sandboxed(in = SB)]
        fn reverse(bytes: &mut [u8], add: Callback<'_, u64, u64>) -> Result<u64, Fault> {
            bytes.reverse();
            Ok(add.call(bytes.len() as u64))
        }
        #[sandboxed(in = SB)]
        fn first(buffer: &Shared) -> Result<u8, Fault> {
            Ok(buffer[0])
        }

        fn step(random: &mut fastrand::Rng, handles: &mut Vec<(Handle<Vec<u64>>, u64)>) {
            let value = random.u64(..1 << 60);
            match random.u32(..400) {
                0 => assert_eq!(kind_of(IMPATIENT.call(|()| bugs::spin(), ())), FaultKind::Timeout),
                1 => SB.reset(),
                2..=5 => crash(&SB),
                6..=7 => {
                    let aborted = SB.call::<(), ()>(|()| process::abort(), ());
                    assert_eq!(kind_of(aborted), FaultKind::Abort);
                }
                8..=9 => {
                    let panicked = SB.call::<(), ()>(|()| panic!("planted"), ());
                    assert_eq!(kind_of(panicked), FaultKind::Panic);
                }
                10..=29 => {
                    assert_right_or(IMPATIENT.call(|n| n + 1, value), value + 1, FaultKind::Timeout)
                }
                30..=39 => {
                    let mut buffer = Shared::read_only(&SB, random.usize(1..100_000)).unwrap();
                    buffer[0] = value as u8;
                    assert_eq!(first(&buffer).unwrap(), value as u8);
                }
                40..=99 => handles.push((make(value).unwrap(), value)),
                100..=199 if !handles.is_empty() => {
                    let (handle, value) = handles.swap_remove(random.usize(..handles.len()));
                    assert_right_or(read(&handle), value, FaultKind::StaleHandle);
                }
                200..=249 => {
                    let sent = Vec::from_iter((0..random.usize(..2000)).map(|_| random.u8(..)));
                    let mut bytes = sent.clone();
                    let sum = reverse(&mut bytes, Callback::new(&mut |len| len + value));
                    assert_eq!(sum.unwrap(), sent.len() as u64 + value);
                    assert!(bytes.iter().eq(sent.iter().rev()));
                }
                _ => assert_eq!(SB.call(|n| !n, value).unwrap(), !value),
            }
        }

        let mut seeds = fastrand::Rng::with_seed(setting("SANDGATE_SOAK_SEED", 1));
        let mut round = || {
            thread::scope(|scope| {
                for mut random in (0..THREADS).map(|_| seeds.fork()) {
                    scope.spawn(move || {
                        let mut handles = Vec::new();
                        (0..scaled(ROUND)).for_each(|_| step(&mut random, &mut handles));
                    });
                }
                assert_succeeds(fork(|| {
                    assert_eq!(read(&make(7).unwrap()).unwrap(), 7);
                    crash(&SB);
                    assert_works(&SB);
                    SB.shutdown();
                }));
            });
        };
        // Fresh guests, so that what they hold does not depend on the last steps.
        let settle = || {
            for sandbox in [&SB, &IMPATIENT] {
                sandbox.reset();
                sandbox.warm_up().unwrap();
            }
        };
        let mut soak = |time: Duration| {
            let start = Instant::now();
            (0..3).for_each(|_| round());
            while start.elapsed() < time {
                round();
            }
            settle();
        };
        let time = Duration::from_secs(setting("SANDGATE_SOAK_SECONDS", 1));
        // `process` keeps a template once a sandbox has gone through eight workers, which must not
        // depend on how many steps this machine manages.
        (0..10).for_each(|_| settle());
        // Every instance and every rare step must have had its first use.
        soak(time / 6);
        let usage = Usage::now();
        soak(time);
        usage.assert_no_growth();
    }
);
