//! Sandboxes as a server would set them up: with a timeout, a memory limit and an instance for each
//! caller.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use sandgate::{Sandbox, sandboxed};

use super::Route;
use crate::data::MIB;

/// The most threads that call one of them.
pub const MOST_CALLERS: usize = 64;
/// `mpk` has a key for each instance, and few keys.
const MOST_MPK_CALLERS: usize = 8;

pub struct Limited {
    pub name: &'static str,
    pub sandbox: &'static Sandbox,
    pub instances: usize,
    pub empty: fn(),
    pub compute: fn(u64) -> u64,
}

macro_rules! limited {
    ($route:expr, $name:expr, $instances:expr) => {{
        static LIMITED: Sandbox = $route
            .sandbox()
            .timeout(Duration::from_secs(10))
            .memory_limit(64 * MIB)
            .instances($instances);

        #[sandboxed(in = LIMITED)]
        fn empty() {}

        #[sandboxed(in = LIMITED)]
        fn compute_inside(steps: u64) -> u64 {
            compute(steps)
        }

        let (sandbox, compute) = (&LIMITED, compute_inside);
        Limited { name: $name, sandbox, instances: $instances, empty, compute }
    }};
}

pub static PROCESS: Limited = limited!(Route::Process, "process with limits", MOST_CALLERS);
static MPK: Limited = limited!(Route::Hidden, "mpk with limits", MOST_MPK_CALLERS);

/// Those that this machine can run.
pub fn available() -> impl Iterator<Item = &'static Limited> {
    Route::Hidden.is_available().then_some(&MPK).into_iter().chain([&PROCESS])
}

/// A chain of multiplications, which touches no memory and takes a steady time.
#[inline(never)]
pub fn compute(steps: u64) -> u64 {
    (0..steps).fold(steps, |state, step| state.wrapping_mul(state) ^ step)
}

/// The steps for which [`compute`] takes `time`.
pub fn steps_for(time: Duration) -> u64 {
    const TRIAL: u64 = 100_000;
    static TRIAL_TIME: LazyLock<Duration> = LazyLock::new(|| {
        let trial = |_| {
            let start = Instant::now();
            black_box(compute(black_box(TRIAL)));
            start.elapsed()
        };
        (0..100).map(trial).min().expect("there are trials")
    });
    (TRIAL as f64 * time.div_duration_f64(*TRIAL_TIME)) as u64
}
