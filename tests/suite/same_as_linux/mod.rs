//! Generated sequences of system calls give a guest the results that they give a plain process, and
//! leave the same files.
//!
//! `SANDGATE_TEST_SEEDS=100..5000` chooses other sequences. A difference is printed with its seed
//! and the fewest steps that still show it.

#[macro_use]
mod choices;
mod descriptors;
mod files;
mod mappings;
mod native;
mod outcome;
mod sequence;
mod signals;
mod tree;

use std::collections::BTreeMap;
use std::env;
use std::ops::Range;
use std::time::Duration;

use crate::harness::*;
use sequence::{Step, Topic};
use tree::Tree;

/// The first thing that a guest did differently.
struct Difference {
    /// How many steps it took to show.
    steps: usize,
    outside: String,
    inside: String,
}

struct Comparison {
    sandbox: &'static Sandbox,
    tree: Tree,
}

impl Comparison {
    /// Each step's outcome, and then a line for each file that is left.
    fn outside(&self, steps: &[Step]) -> Vec<String> {
        self.tree.plant();
        let outcomes = native::run(&self.tree.home(), steps);
        [outcomes, self.tree.clear()].concat()
    }

    fn inside(&self, steps: &[Step]) -> Result<Vec<String>, Fault> {
        self.tree.plant();
        let outcomes = self.sandbox.call(sequence::run, (self.tree.home(), steps.to_vec()));
        self.sandbox.reset();
        let left = self.tree.clear();
        Ok([outcomes?, left].concat())
    }

    fn difference(&self, steps: &[Step], outside: &[String]) -> Option<Difference> {
        let inside = match self.inside(steps) {
            Ok(inside) => inside,
            Err(fault) => {
                let (outside, inside) = ("no fault".to_owned(), fault.to_string());
                return Some(Difference { steps: steps.len(), outside, inside });
            }
        };
        let at = (0..outside.len().max(inside.len())).find(|&n| outside.get(n) != inside.get(n))?;
        let [outside, inside] =
            [outside, &inside].map(|lines| lines.get(at).map_or("nothing", |line| line).to_owned());
        Some(Difference { steps: steps.len().min(at + 1), outside, inside })
    }

    /// Leaves out ever shorter runs of steps, as long as a difference remains.
    fn shrink(&self, mut steps: Vec<Step>, mut difference: Difference) -> String {
        steps.truncate(difference.steps);
        for run in [16, 4, 1, 1] {
            let mut start = 0;
            while start < steps.len() {
                let mut fewer = steps.clone();
                fewer.drain(start..steps.len().min(start + run));
                match self.difference(&fewer, &self.outside(&fewer)) {
                    Some(remaining) => {
                        fewer.truncate(remaining.steps);
                        (steps, difference) = (fewer, remaining);
                    }
                    None => start += run,
                }
            }
        }
        let outcomes = self.outside(&steps);
        let listing: String = steps
            .iter()
            .zip(outcomes)
            .map(|(step, outcome)| format!("  {step} = {outcome}\n"))
            .collect();
        format!("{listing}  outside: {}\n   inside: {}\n", difference.outside, difference.inside)
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SANDGATE_TEST_SEEDS") else { return 0..scaled(25).max(2) as u64 };
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.expect("SANDGATE_TEST_SEEDS is a range, such as 7..8")
}

fn compare(backend: Backend, topics: &[Topic]) {
    if let Some(exchange) = child_case().filter(|case| !case.is_empty()) {
        return native::serve(&exchange);
    }
    native::drop_capabilities();
    let tree = Tree::new();
    let granted = vec![&*tree.fence().to_str().unwrap().to_owned().leak()].leak();
    let sandbox = Sandbox::named("same as Linux").backend(backend).timeout(Duration::from_secs(60));
    let sandbox = Box::leak(Box::new(sandbox.allow_write(granted).allow_links()));
    let comparison = Comparison { sandbox, tree };

    // Shrinking is slow, so each kind of call gets one report.
    let mut reports = BTreeMap::new();
    let (mut made, mut failed) = (0, 0);
    for seed in seeds() {
        let steps = sequence::generate(seed, topics);
        let outside = comparison.outside(&steps);
        made += steps.len();
        failed += outside.iter().filter(|line| outcome::is_failure(line)).count();
        if let Some(difference) = comparison.difference(&steps, &outside) {
            reports.entry(steps[difference.steps - 1].kind()).or_insert_with(|| {
                format!("seed {seed}:\n{}", comparison.shrink(steps, difference))
            });
        }
    }
    comparison.sandbox.shutdown();
    assert!(reports.is_empty(), "\n{}", reports.into_values().collect::<String>());
    assert!(failed < made * 3 / 4, "{failed} of {made} steps fail, so they show little");
}

both_backends!(
    #[test]
    fn calls_on_files() {
        alone!();
        compare(BACKEND, &[Topic::Files]);
    }

    #[test]
    fn calls_on_descriptors() {
        alone!();
        compare(BACKEND, &[Topic::Descriptors]);
    }

    #[test]
    fn calls_on_mappings() {
        alone!();
        compare(BACKEND, &[Topic::Mappings]);
    }

    #[test]
    fn calls_on_signals() {
        alone!();
        compare(BACKEND, &[Topic::Signals]);
    }

    #[test]
    fn calls_of_all_kinds() {
        alone!();
        compare(BACKEND, &[Topic::Files, Topic::Descriptors, Topic::Mappings, Topic::Signals]);
    }
);
