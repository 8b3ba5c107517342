//! What every test shares.
//!
//! ```ignore
//! use crate::harness::*;
//!
//! both_backends!(                       // with round brackets, rustfmt formats the inside
//!     #[test]
//!     fn a_loop_times_out() {           // runs in `on_mpk` and in `on_process`
//!         alone!();                     // optional: the rest runs in a process of its own
//!         sandboxes!(SB.timeout(Duration::from_millis(50)), OTHER);
//!         assert_eq!(kind_of(SB.call(|()| bugs::spin(), ())), FaultKind::Timeout);
//!     }
//! );
//! ```
//!
//! | Variable | Effect |
//! |---|---|
//! | `SANDGATE_REQUIRE_MPK=1` | a machine without `mpk` fails those tests instead of skipping them |
//! | `SANDGATE_TEST_DIVISOR=n` | divides the counts and sizes of heavy tests, for emulators |
//! | `SANDGATE_TEST_CROWDED=1` | lengthens the deadlines that tests wait for, where far more run at once than there are CPUs |

mod c_library;
mod child;
mod container;
mod lease;
mod procfs;
mod scratch;

use std::fmt::Debug;
use std::time::{Duration, Instant};
use std::{env, thread};

pub use c_library::*;
pub use child::{Child, child_case};
pub use container::{punish, punish_all_but, refuse};
pub use lease::{Lease, announce, can_run};
pub use procfs::{Usage, descendants, is_running, zombies};
pub use sandgate::{Backend, Fault, FaultKind, Sandbox, sandboxed};
pub use scratch::Scratch;

/// How long a test may take before it counts as hung. It is generous because of emulators.
const PATIENCE: Duration = Duration::from_secs(240);

/// Puts the items in two modules, `on_mpk` and `on_process`, each with its own `BACKEND` constant.
/// A target that has no `mpk` gets only the second.
macro_rules! both_backends {
    ($($item:item)*) => {
        #[cfg(all(target_arch = "x86_64", target_env = "gnu"))]
        one_backend!(on_mpk Mpk $($item)*);
        one_backend!(on_process Process $($item)*);
    };
}

macro_rules! one_backend {
    ($module:ident $backend:ident $($item:item)*) => {
        mod $module {
            use super::*;

            const BACKEND: sandgate::Backend = sandgate::Backend::$backend;

            $($item)*
        }
    };
}

/// Skips the test if this machine cannot run `BACKEND`. The macros below all do this.
macro_rules! needs_backend {
    () => {
        if !$crate::harness::can_run(BACKEND) {
            return;
        }
    };
}

/// Declares static sandboxes on `BACKEND`, each with any settings, and [`lease!`]s them.
macro_rules! sandboxes {
    ($($name:ident $(.$setting:ident($($argument:expr),*))*),+ $(,)?) => {
        $(static $name: sandgate::Sandbox = sandgate::Sandbox::named(stringify!($name))
            .backend(BACKEND)
            $(.$setting($($argument),*))*;)+
        lease!($($name),+);
    };
}

/// Waits until there are protection keys for these sandboxes, and shuts them down when the test
/// ends. Use it once per test: a second lease could wait for the first.
macro_rules! lease {
    ($($sandbox:expr),+ $(,)?) => {
        needs_backend!();
        let _lease = $crate::harness::Lease::new(BACKEND, &[$(&$sandbox),+]);
    };
}

/// Runs the rest of the test in a process of its own, with any variables given as `name = value`.
/// [`Child`] gives more control.
macro_rules! alone {
    ($($name:literal = $value:expr),* $(,)?) => {
        needs_backend!();
        if $crate::harness::child_case().is_none() {
            $crate::harness::Child::this_test()$(.env($name, $value))*.run().assert_passed();
            return;
        }
    };
}

/// The value of `SANDGATE_BACKEND` that selects the backend.
pub fn name_of(backend: Backend) -> &'static str {
    if backend == Backend::Mpk { "mpk" } else { "process" }
}

/// A heavy test's count or size, made smaller under an emulator.
pub fn scaled(full: usize) -> usize {
    let divisor = env::var("SANDGATE_TEST_DIVISOR")
        .map_or(1, |text| text.parse().expect("SANDGATE_TEST_DIVISOR is a number"));
    full.div_ceil(divisor)
}

/// The kind of fault that a call must have ended with.
#[track_caller]
pub fn kind_of<T: Debug>(result: Result<T, Fault>) -> FaultKind {
    result.expect_err("the call should have faulted").kind()
}

/// Checks that a text, such as a fault's message or a report, contains `part`.
#[track_caller]
pub fn assert_mentions(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

/// Checks that the sandbox serves a call.
#[track_caller]
pub fn assert_works(sandbox: &Sandbox) {
    assert_eq!(sandbox.call(|(a, b)| a + b, (40u32, 2u32)).unwrap(), 42);
}

/// Adds one to a C global in the guest, and returns it. A fresh guest answers 1.
#[track_caller]
pub fn count(sandbox: &Sandbox) -> u32 {
    sandbox.call(|()| sandgate_fixtures::ordinary::count(), ()).unwrap()
}

/// Makes the guest fault.
#[track_caller]
pub fn crash(sandbox: &Sandbox) {
    // SAFETY: it ends only the guest.
    let result = sandbox.call(|()| unsafe { sandgate_fixtures::bugs::write_wild() }, ());
    assert_eq!(kind_of(result), FaultKind::Memory);
}

/// Polls until something that happens in the background has happened.
#[track_caller]
pub fn wait_until(what: &str, mut happened: impl FnMut() -> bool) {
    let start = Instant::now();
    while !happened() {
        assert!(start.elapsed() < PATIENCE / 4, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

/// The test harness names each test's thread after it.
fn test_name() -> String {
    thread::current().name().expect("called on a test's own thread").to_owned()
}
