//! How a side waits for the turn before it sleeps. The host chooses for both, turn by turn.

use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use super::turn;

/// About twice what it costs to sleep and be woken.
const LONGEST_SPIN: Duration = Duration::from_micros(50);
const BRIEF_SPINS: u32 = 64;
/// One is usually enough, but the scheduler need not choose the other side.
const MOST_YIELDS: u32 = 4;
/// A yield that takes this long has given away a whole time slice.
pub const SLOW_YIELD: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Waiting {
    Sleep,
    /// For two sides on one CPU. It costs less than sleeping, and a sleeper would be woken on
    /// an idle CPU, which is slower still.
    Yield,
    /// For two sides with a CPU each.
    Spin,
}

impl Waiting {
    /// The inverse of `as u32`.
    #[inline]
    pub fn from_note(note: u32) -> Self {
        [Self::Yield, Self::Spin].into_iter().find(|it| *it as u32 == note).unwrap_or(Self::Sleep)
    }

    /// Returns whether the turn came. If not, it is time to sleep.
    #[inline]
    pub fn stay_awake(self, word: &AtomicU32, side: u32) -> bool {
        let has_come = || turn::has_come(word, side);
        let spin = || spin_briefly(word, side);
        match self {
            Self::Sleep => false,
            Self::Spin => spin() || repeat(u32::MAX, LONGEST_SPIN, spin),
            Self::Yield => {
                has_come()
                    || repeat(MOST_YIELDS, SLOW_YIELD, || {
                        rustix::thread::sched_yield();
                        has_come()
                    })
            }
        }
    }
}

/// Takes a microsecond or two at most, and returns whether the turn came.
#[inline]
pub fn spin_briefly(word: &AtomicU32, side: u32) -> bool {
    (0..BRIEF_SPINS).any(|_| {
        turn::has_come(word, side) || {
            std::hint::spin_loop();
            false
        }
    })
}

fn repeat(most: u32, limit: Duration, attempt: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    (0..most).take_while(|done| *done == 0 || start.elapsed() < limit).any(|_| attempt())
}
