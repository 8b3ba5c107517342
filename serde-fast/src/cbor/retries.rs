//! Bounds the time in which serde tries one variant of an `untagged` enum after another.
//!
//! If two variants hold the enum itself, that doubles with each level of a hostile value. It works on
//! serde's buffer, and calls the format only to make an error for each attempt that fails. So that
//! is where the time is checked, and unwinding is the only way out.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use crate::{Error, ErrorKind};

/// A message may take this long, and then as long again for each of so many bytes.
const PERIOD: Duration = Duration::from_secs(1);
const BYTES_PER_PERIOD: usize = if cfg!(debug_assertions) { 10_000 } else { 100_000 };

/// The clock is a system call, so most messages must never read it.
const FAILURES_PER_CHECK: usize = 256;

#[derive(Clone, Copy)]
struct Meter {
    clock: fn() -> Duration,
    bytes: usize,
    failures: usize,
    first_check: Option<Duration>,
}

thread_local!(static METER: Cell<Option<Meter>> = const { Cell::new(None) });

/// What unwinds.
struct OutOfTime;

/// The error type that serde is given.
#[derive(Debug)]
pub(super) struct Failure(pub(super) Error);

impl serde::de::Error for Failure {
    fn custom<T: Display>(message: T) -> Self {
        count_failure();
        Self(Error::new(ErrorKind::Invalid, message))
    }
}

impl Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

fn count_failure() {
    let Some(mut meter) = METER.get().filter(|_| cfg!(panic = "unwind")) else { return };
    meter.failures += 1;
    if meter.failures.is_multiple_of(FAILURES_PER_CHECK) {
        let now = (meter.clock)();
        let spent = now.saturating_sub(*meter.first_check.get_or_insert(now));
        if spent > PERIOD.mul_f64(1.0 + meter.bytes as f64 / BYTES_PER_PERIOD as f64) {
            // A destructor that decodes must not start a second unwinding.
            METER.set(None);
            panic::resume_unwind(Box::new(OutOfTime));
        }
    }
    METER.set(Some(meter));
}

/// Runs `decode` for as long as a message of so many `bytes` may take.
pub(super) fn bound<T>(
    bytes: usize,
    clock: fn() -> Duration,
    decode: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Error> {
    let outer = METER.replace(Some(Meter { clock, bytes, failures: 0, first_check: None }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    METER.set(outer);
    match outcome {
        Ok(result) => result.map_err(|Failure(error)| error),
        Err(payload) if payload.is::<OutOfTime>() => Err(Error::too_large(
            "trying the variants of an `untagged` enum takes too long for a message of this size",
        )),
        Err(payload) => panic::resume_unwind(payload),
    }
}
