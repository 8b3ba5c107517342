//! Makes sequences of steps, and runs them in the current process or guest.

use std::fmt;
use std::path::PathBuf;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

use super::choices::pick;
use super::{descriptors, files, mappings, outcome, signals};

const STEPS: usize = 80;

#[derive(Clone, Copy)]
pub enum Topic {
    Files,
    Descriptors,
    Mappings,
    Signals,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Step {
    File(files::Call),
    Descriptor(descriptors::Call),
    Mapping(mappings::Call),
    Signal(signals::Call),
}

impl Step {
    /// The call's name.
    pub fn kind(&self) -> String {
        self.to_string().chars().take_while(char::is_ascii_alphanumeric).collect()
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(call) => write!(f, "{call:?}"),
            Self::Descriptor(call) => write!(f, "{call:?}"),
            Self::Mapping(call) => write!(f, "{call:?}"),
            Self::Signal(call) => write!(f, "{call:?}"),
        }
    }
}

pub fn generate(seed: u64, topics: &[Topic]) -> Vec<Step> {
    let rng = &mut Rng::with_seed(seed);
    let mut steps: Vec<_> = (0..5).map(|_| Step::File(files::Call::open_existing(rng))).collect();
    steps.resize_with(STEPS, || match pick(rng, topics) {
        Topic::Files => Step::File(files::Call::any(rng)),
        Topic::Descriptors if rng.u8(..10) == 0 => Step::File(files::Call::open_existing(rng)),
        Topic::Descriptors => Step::Descriptor(descriptors::Call::any(rng)),
        Topic::Mappings => Step::Mapping(mappings::Call::any(rng)),
        Topic::Signals => Step::Signal(signals::Call::any(rng)),
    });
    steps
}

/// Returns a line for each step. It takes over the descriptors and signals of the whole process.
pub fn run((home, steps): (PathBuf, Vec<Step>)) -> Vec<String> {
    let place = files::Place::enter(&home);
    let arena = mappings::Arena::new();
    signals::start();
    descriptors::start();
    let line = |step: &Step| {
        let outcome = match step {
            Step::File(call) => call.make(&place),
            Step::Descriptor(call) => call.make(),
            Step::Mapping(call) => call.make(&arena),
            Step::Signal(call) => call.make(),
        };
        outcome::describe(outcome) + &signals::take_deliveries()
    };
    steps.iter().map(line).collect()
}
