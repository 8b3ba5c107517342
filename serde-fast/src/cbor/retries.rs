//! Bounds the time in which serde tries one variant of an `untagged` enum after another.
//!
//! If two variants hold the enum itself, that doubles with each level of a hostile value. It works on
//! serde's buffer, and calls the format only to make an error for each attempt that fails. So that
//! is where the time is checked, and unwinding is the only way out.
//!
//! Only a streak of failures during which no input is read is timed, and only buffered items add to
//! the allowance. So the rest of a message neither uses that up nor buys more.

use std::cell::Cell;
use std::fmt::{self, Display};
use std::panic::{self, AssertUnwindSafe};
use std::time::Duration;

use crate::{Error, ErrorKind};

/// The streaks of a message may take this long together, and a little longer for each buffered item.
const BASE: Duration = Duration::from_secs(1);
const PER_ITEM: Duration = Duration::from_micros(if cfg!(debug_assertions) { 20 } else { 2 });

/// Copying so many bytes of a string is allowed the time of one item.
pub(super) const BYTES_PER_ITEM: usize = 1024;

/// The clock is a system call, so most messages must never read it. But each attempt may copy the
/// whole buffer, so few may go by unchecked.
const FAILURES_PER_CHECK: usize = 16;

#[derive(Clone, Copy)]
struct Meter {
    clock: fn() -> Duration,
    last_check: Duration,
    spent: Duration,
}

/// Apart from the meter, since they change with each item.
#[derive(Clone, Copy)]
struct Counts {
    /// The failures since an item was read.
    streak: usize,
    buffered_items: usize,
}

impl Counts {
    const ZERO: Self = Self { streak: 0, buffered_items: 0 };
}

thread_local! {
    static METER: Cell<Option<Meter>> = const { Cell::new(None) };
    static COUNTS: Cell<Counts> = const { Cell::new(Counts::ZERO) };
}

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

/// Says that an item has been read from the input.
#[inline]
pub(super) fn note_progress() {
    COUNTS.set(Counts { streak: 0, ..COUNTS.get() });
}

/// Says that serde's buffer has taken so many `items`.
#[inline]
pub(super) fn note_buffered(items: usize) {
    let counts = COUNTS.get();
    COUNTS.set(Counts { buffered_items: counts.buffered_items.saturating_add(items), ..counts });
}

fn count_failure() {
    let Some(mut meter) = METER.get().filter(|_| cfg!(panic = "unwind")) else { return };
    let mut counts = COUNTS.get();
    counts.streak += 1;
    COUNTS.set(counts);
    if !counts.streak.is_multiple_of(FAILURES_PER_CHECK) {
        return;
    }
    let now = (meter.clock)();
    if counts.streak > FAILURES_PER_CHECK {
        meter.spent += now.saturating_sub(meter.last_check);
    }
    if meter.spent > BASE + PER_ITEM * counts.buffered_items.try_into().unwrap_or(u32::MAX) {
        // A destructor that decodes must not start a second unwinding.
        METER.set(None);
        panic::resume_unwind(Box::new(OutOfTime));
    }
    METER.set(Some(Meter { last_check: now, ..meter }));
}

/// Runs `decode` until its retries have taken too long.
pub(super) fn bound<T>(
    clock: fn() -> Duration,
    decode: impl FnOnce() -> Result<T, Failure>,
) -> Result<T, Error> {
    let meter = Meter { clock, last_check: Duration::ZERO, spent: Duration::ZERO };
    let outer = (METER.replace(Some(meter)), COUNTS.replace(Counts::ZERO));
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    METER.set(outer.0);
    COUNTS.set(outer.1);
    match outcome {
        Ok(result) => result.map_err(|Failure(error)| error),
        Err(payload) if payload.is::<OutOfTime>() => Err(Error::too_large(
            "trying the variants of an `untagged` enum takes too long for a message of this size",
        )),
        Err(payload) => panic::resume_unwind(payload),
    }
}
