//! A fresh guest for each request, with a library that is slow to start.

use std::env;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use sandgate::Sandbox;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{assert_backend, assert_same, inside, keep, refusals};

/// How many different requests there are.
const REQUESTS: u32 = 3;

/// A library as a server uses it.
pub struct Service<R> {
    /// A sandbox with the settings that it needs.
    pub sandbox: fn() -> Sandbox,
    /// Its slow start.
    pub start: fn(()),
    /// What it wants to have run in a child of `fork`.
    pub after_fork: Option<fn(())>,
    /// Answers the request of this number.
    pub serve: fn(u32) -> R,
}

impl<R: Debug + PartialEq + Serialize + DeserializeOwned> Service<R> {
    /// Checks that guests from a snapshot answer as this process does, and returns their sandbox.
    /// If `ROUNDS` is set, it then times them against guests that each run the start.
    pub fn check(&self) -> &'static Sandbox {
        (self.start)(());
        let outside: Vec<R> = (0..REQUESTS).map(self.serve).collect();
        assert!(outside[0] != outside[1], "the requests are alike");

        let from_snapshot = self.transient();
        if let Err(fault) = from_snapshot.snapshot(self.start, ()) {
            panic!("{fault}\n{}", refusals(from_snapshot));
        }
        if let Some(after_fork) = self.after_fork {
            from_snapshot.setup(after_fork, ()).unwrap();
        }
        for (number, outside) in (0..).zip(&outside) {
            assert_same(from_snapshot, &inside(from_snapshot, self.serve, number), outside);
        }
        if let Ok(rounds) = env::var("ROUNDS") {
            self.time(rounds.parse().expect("ROUNDS is a number"), from_snapshot, &outside);
        }
        from_snapshot
    }

    fn transient(&self) -> &'static Sandbox {
        keep((self.sandbox)().memory_limit(1 << 30).transient())
    }

    fn time(&self, rounds: usize, from_snapshot: &'static Sandbox, outside: &[R]) {
        let with_setup = self.transient();
        with_setup.setup(self.start, ()).unwrap();
        assert_backend(with_setup);
        let contenders: [(&str, &dyn Fn(u32) -> R); 3] = [
            ("direct", &self.serve),
            ("setup", &|number| with_setup.call(self.serve, number).unwrap()),
            ("snapshot", &|number| from_snapshot.call(self.serve, number).unwrap()),
        ];
        let mut times = contenders.map(|_| Vec::new());
        for round in 0..rounds {
            for turn in (round..round + contenders.len()).map(|it| it % contenders.len()) {
                let start = Instant::now();
                let answers: Vec<R> = (0..REQUESTS).map(contenders[turn].1).collect();
                times[turn].push(start.elapsed() / REQUESTS);
                assert!(answers == outside, "{} gives another answer", contenders[turn].0);
            }
        }
        for ((name, _), times) in contenders.iter().zip(&times) {
            let [low, median, high] = quartiles(times.clone());
            let spread = 50.0 * (high - low).div_duration_f64(median);
            println!("{name}: {median:.2?} ±{spread:.0}% for each request");
        }
        with_setup.shutdown();
    }
}

fn quartiles(mut times: Vec<Duration>) -> [Duration; 3] {
    times.sort_unstable();
    [1, 2, 3].map(|quarter| times[times.len() * quarter / 4])
}
