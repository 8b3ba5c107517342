//! Calls from one sandbox into another.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use sandgate::{Callback, Format};
use sandgate_fixtures::{bugs, ordinary};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::*;
use crate::probes::SLOWDOWN;

const DEPTH: usize = 16;
/// Long enough that a busy machine does not use it up.
const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Step {
    /// Call the next level, and report its fault.
    Catch,
    /// Call the next level, and panic at its fault.
    Unwrap,
    Crash,
    Spin,
}

/// How many calls each guest that was reached has served, and the fault that one of them caught.
type Trail = (Vec<u32>, Option<FaultKind>);

fn run_level(plan: &[Step], next: fn(&[Step]) -> Result<Trail, Fault>) -> Trail {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let calls = CALLS.fetch_add(1, Relaxed) + 1;
    match plan[0] {
        // SAFETY: this runs only in a guest.
        Step::Crash => unsafe { bugs::write_wild() },
        Step::Spin => bugs::spin(),
        _ => {}
    }
    let (below, caught) = match (plan.len() > 1).then(|| next(&plan[1..])) {
        None => (Vec::new(), None),
        Some(Err(fault)) if plan[0] == Step::Catch => (Vec::new(), Some(fault.kind())),
        Some(result) => result.unwrap(),
    };
    ([vec![calls], below].concat(), caught)
}

/// Declares `LEVELS`, a ring of sandboxes of which each may call the next, and `descend`, which
/// starts at the first. Those at odd places use the other backend, where this machine has it.
macro_rules! chain {
    () => {
        chain!(DEPTH, TIMEOUT);
    };
    ($timed_level:expr, $timeout:expr) => {
        static LEVELS: [Sandbox; DEPTH] = chain!(@levels $timed_level, $timeout; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        chain!(@functions descend 0 l1 1 l2 2 l3 3 l4 4 l5 5 l6 6 l7 7 l8 8 l9 9 l10 10 l11 11 l12 12 l13 13 l14 14 l15 15);
        alone!();
    };
    (@levels $timed_level:expr, $timeout:expr; $($at:literal)*) => {[$({
        let level = Sandbox::named(concat!("level ", $at)).allow_calls(chain!(@next $at));
        let level = if $at == $timed_level { level.timeout($timeout) } else { level };
        match ($at % 2, BACKEND) {
            (0, _) => level.backend(BACKEND),
            (_, Backend::Mpk) => level.backend(Backend::Process),
            _ => level,
        }
    }),*]};
    (@next $at:literal) => {{
        static NEXT: [&Sandbox; 1] = [&LEVELS[($at + 1) % DEPTH]];
        &NEXT
    }};
    (@functions $name:ident $at:literal $($next:ident $($rest:tt)*)?) => {
        #[sandboxed(in = LEVELS[$at])]
        fn $name(plan: &[Step]) -> Result<Trail, Fault> {
            Ok(run_level(plan, [$($next,)? descend][0]))
        }
        $(chain!(@functions $next $($rest)*);)?
    };
}

fn plan(above: Step, level: usize, last: Step) -> Vec<Step> {
    [vec![above; level], vec![last]].concat()
}

fn restarts(levels: &'static [Sandbox]) -> Vec<u64> {
    levels.iter().map(|level| level.stats().restarts).collect()
}

both_backends!(
    #[test]
    fn a_fault_at_any_of_sixteen_levels_is_an_error_one_level_up() {
        chain!();
        let mut calls = vec![1; DEPTH];
        assert_eq!(descend(&[Step::Catch; DEPTH]).unwrap(), (calls.clone(), None));
        for level in 1..DEPTH {
            calls[..level].iter_mut().for_each(|calls| *calls += 1);
            calls[level] = 0;
            let trail = descend(&plan(Step::Catch, level, Step::Crash)).unwrap();
            assert_eq!(trail, (calls[..level].to_vec(), Some(FaultKind::Memory)));
            calls.iter_mut().for_each(|calls| *calls += 1);
            assert_eq!(descend(&[Step::Catch; DEPTH]).unwrap(), (calls.clone(), None));
        }
        // One more level is the first sandbox again.
        assert_eq!(descend(&[Step::Catch; DEPTH + 1]).unwrap().1, Some(FaultKind::Reentrant));
    }

    #[test]
    fn a_fault_that_nobody_handles_rewinds_every_level() {
        chain!();
        let fault = descend(&plan(Step::Unwrap, DEPTH - 1, Step::Crash)).unwrap_err();
        assert_eq!((fault.kind(), fault.is_from_guest()), (FaultKind::Panic, false));
        assert_eq!(restarts(&LEVELS), [1; DEPTH]);
        assert_eq!(descend(&[Step::Catch; DEPTH]).unwrap(), (vec![1; DEPTH], None));
    }

    #[test]
    fn the_outermost_timeout_stops_a_loop_at_any_level() {
        chain!(0, Duration::from_millis(150).saturating_mul(SLOWDOWN));
        for level in 0..DEPTH {
            let before = restarts(&LEVELS);
            // On a busy machine the time may be up before the call has got that deep.
            wait_until("the loop is reached", || {
                LEVELS.iter().for_each(|level| level.warm_up().unwrap());
                assert_eq!(
                    kind_of(descend(&plan(Step::Catch, level, Step::Spin))),
                    FaultKind::Timeout
                );
                restarts(&LEVELS)[level] > before[level]
            });
            let discarded = restarts(&LEVELS).into_iter().zip(before).map(|(now, then)| now > then);
            assert!(discarded.eq((0..DEPTH).map(|other| other <= level)), "level {level}");
        }
    }

    #[test]
    fn an_inner_timeout_leaves_the_levels_above_alone() {
        chain!(14, TIMEOUT);
        LEVELS.iter().for_each(|level| level.warm_up().unwrap());
        let trail = descend(&plan(Step::Catch, 14, Step::Spin)).unwrap();
        assert_eq!(trail, (vec![1; 14], Some(FaultKind::Timeout)));
        assert_eq!(restarts(&LEVELS), [&[0; 14][..], &[1, 0]].concat());
    }

    #[test]
    fn a_function_without_a_result_passes_the_cause_up() {
        sandboxes!(INNER, OUTER.allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn crash() {
            // SAFETY: this runs only in a guest.
            unsafe { bugs::write_wild() }
        }
        let fault = OUTER.call(|()| crash(), ()).unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Panic);
        assert_mentions(&fault, "\"INNER\"");
        assert_mentions(&fault, "invalid write at 0xdead0");
    }

    #[test]
    fn only_listed_sandboxes_and_only_their_sandboxed_functions_can_be_called() {
        sandboxes!(SECRET, LISTED.allow_calls(&[&SECRET]), OUTER.allow_calls(&[&LISTED]));
        #[sandboxed(in = SECRET)]
        fn secret() -> Result<u32, Fault> {
            Ok(ordinary::count())
        }
        #[sandboxed(in = LISTED)]
        fn listed() -> Result<u32, Fault> {
            secret()
        }
        let fault = OUTER.call(|()| secret(), ()).unwrap().unwrap_err();
        assert_eq!(fault.kind(), FaultKind::Denied);
        assert_mentions(fault, "allow_calls");
        let attempts = |()| {
            [LISTED.call(|()| (), ()), LISTED.setup(|()| (), ()), LISTED.warm_up()].map(kind_of)
        };
        assert_eq!(OUTER.call(attempts, ()).unwrap(), [FaultKind::Denied; 3]);
        assert_eq!(OUTER.call(|()| listed().unwrap(), ()).unwrap(), 1);
        assert_eq!(OUTER.stats().restarts, 0);
    }

    #[test]
    fn a_call_in_its_own_sandbox_is_a_plain_call() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn factorial(n: u64) -> u64 {
            if n == 0 { 1 } else { n * factorial(n - 1) }
        }
        assert_eq!((factorial(20), SB.stats().calls), (2_432_902_008_176_640_000, 1));
    }

    #[test]
    fn generic_functions_and_every_form_of_argument_nest() {
        sandboxes!(INNER.codec(Format::Bincode), PLAIN, OUTER.allow_calls(&[&INNER, &PLAIN]));
        #[sandboxed(in = INNER)]
        fn push_twice<T: Clone + Serialize + DeserializeOwned>(list: &mut Vec<T>, item: &T) {
            list.extend([item.clone(), item.clone()]);
        }
        #[sandboxed(in = PLAIN)]
        fn add(tag: u8, to: &mut [u64], from: &[u64], text: &str) -> (u8, Vec<u8>) {
            to.iter_mut().zip(from).for_each(|(to, from)| *to += from);
            (tag, text.as_bytes().repeat(100_000))
        }
        #[sandboxed(in = OUTER)]
        fn outer<T: Clone + Serialize + DeserializeOwned>(item: T, sums: &mut [u64]) -> Vec<T> {
            let mut list = Vec::new();
            push_twice(&mut list, &item);
            assert!(add(9, sums, &vec![2; sums.len()], "ab") == (9, b"ab".repeat(100_000)));
            list
        }
        let mut sums = vec![1; 100_000];
        assert_eq!(outer(5u8, &mut sums), [5, 5]);
        assert_eq!(outer("x".to_owned(), &mut sums), ["x", "x"]);
        assert!(sums == [5; 100_000]);
    }

    #[test]
    fn each_side_keeps_its_own_message_limit() {
        sandboxes!(
            SMALL.max_message(4096),
            LARGE,
            OUTER.max_message(1 << 16).allow_calls(&[&SMALL, &LARGE])
        );
        #[sandboxed(in = SMALL)]
        fn swallow(bytes: &[u8]) -> Result<usize, Fault> {
            Ok(bytes.len())
        }
        #[sandboxed(in = LARGE)]
        fn spew(len: usize) -> Result<Vec<u8>, Fault> {
            Ok(vec![0; len])
        }
        let overdo = |()| [kind_of(swallow(&[0; 5000])), kind_of(spew(1 << 17))];
        assert_eq!(OUTER.call(overdo, ()).unwrap(), [FaultKind::TooLarge; 2]);
        assert_eq!(OUTER.call(|()| swallow(&spew(100)?), ()).unwrap().unwrap(), 100);
    }

    #[test]
    fn time_in_the_inner_queue_does_not_count_for_the_outer_guest() {
        sandboxes!(INNER, OUTER.timeout(TIMEOUT).allow_calls(&[&INNER]));
        #[sandboxed(in = INNER)]
        fn run(callback: Callback<'_, (), ()>) {
            callback.call(());
        }
        thread::scope(|scope| {
            let mut waiting = None;
            run(Callback::new(&mut |()| {
                let nest = |()| run(Callback::new(&mut |()| ()));
                waiting = Some(scope.spawn(move || OUTER.call(nest, ())));
                wait_until("the outer call starts", || OUTER.stats().calls == 1);
                thread::sleep(TIMEOUT * 3 / 2);
            }));
            waiting.unwrap().join().unwrap().unwrap();
        });
    }

    #[cfg(feature = "abomonation")]
    #[test]
    fn hostile_code_cannot_call_a_function_that_trusts_its_bytes() {
        sandboxes!(INNER);
        static HOSTILE: Sandbox =
            Sandbox::named("hostile").threat(sandgate::Threat::HostileCode).allow_calls(&[&INNER]);
        #[sandboxed(in = INNER, unsafe(codec = sandgate::Abomonation))]
        fn trusting(number: u32) -> Result<u32, Fault> {
            Ok(number)
        }
        let outcome = HOSTILE.call(|()| kind_of(trusting(1)), ());
        HOSTILE.shutdown();
        // An old kernel lacks a part of the lockdown.
        if !outcome.as_ref().is_err_and(|fault| fault.kind() == FaultKind::Unavailable) {
            assert_eq!(outcome.unwrap(), FaultKind::Denied);
        }
        assert_eq!(trusting(1).unwrap(), 1);
    }
);
