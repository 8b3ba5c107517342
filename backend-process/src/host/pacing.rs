//! Chooses, for each turn, where a worker runs and how the two sides wait.
//!
//! A worker usually runs on its caller's CPU: that one is awake, has the message in its cache, and
//! is about to be free. It gets a CPU of its own to spin on only while short turns come back to back,
//! and one is to spare.

use super::affinity::Place;
use super::crowding::{Ban, Crowding, MICROSECOND};
use crate::transport::waiting::{SLOW_YIELD, Waiting};

/// The longest turn, with the pause before it, that is worth a second CPU.
const QUICK: u64 = 25 * MICROSECOND;
/// After so many quick turns, sharing a CPU has cost about as much as moving the worker does.
const STREAK: u32 = 16;
/// Reading the clock would be a large part of the shortest turns.
const TURNS_PER_CLOCK_READ: u64 = 32;
/// About what a turn saves by spinning.
const GAIN: u64 = 3 * MICROSECOND;
/// Covers the move, and the wake-up of an idle CPU.
const FIRST_CREDIT: u64 = 300 * MICROSECOND;
const MOST_CREDIT: u64 = 1000 * MICROSECOND;
const SLOW: u64 = SLOW_YIELD.as_nanos() as u64;

/// Times are nanoseconds.
pub struct Pacer {
    crowding: &'static Crowding,
    /// While both sides spin: what that has saved, less the waits that it did not cover.
    credit: Option<u64>,
    untimed_turns: u64,
    /// When this turn began, and when the last one that did not spin ended.
    started: u64,
    ended: u64,
    time_run: u64,
    /// The caller's, when the worker was last placed.
    cpu: usize,
    quick_turns: u32,
    /// The last period in which this worker was counted, and how many were.
    counted: (u32, usize),
    ban_on_spinning: Ban,
    ban_on_yielding: Ban,
    ban_on_pinning: Ban,
}

impl Pacer {
    pub fn new(crowding: &'static Crowding) -> Self {
        Self {
            crowding,
            credit: None,
            untimed_turns: 0,
            started: 0,
            ended: 0,
            time_run: 0,
            cpu: 0,
            quick_turns: 0,
            counted: (0, 0),
            ban_on_spinning: Ban::new(),
            ban_on_yielding: Ban::new(),
            ban_on_pinning: Ban::new(),
        }
    }

    /// That choice stands until the worker goes to sleep, which shows that there was a pause.
    #[inline]
    pub fn is_spinning(&self) -> bool {
        self.credit.is_some()
    }

    /// Begins a turn, for a caller on `cpu`. `put` moves the worker, and says whether it could.
    pub fn choose(&mut self, now: u64, cpu: usize, mut put: impl FnMut(Place) -> bool) -> Waiting {
        (self.started, self.cpu, self.credit) = (now, cpu, None);
        let may_pin = !self.ban_on_pinning.holds(now);
        let mut put = |place| put(if may_pin { place } else { Place::Anywhere }) && may_pin;
        if now.saturating_sub(self.ended) > QUICK {
            self.quick_turns = 0;
        } else {
            self.attend(now);
        }
        if self.quick_turns >= STREAK && !self.ban_on_spinning.holds(now) && self.is_cpu_spare() {
            put(Place::AwayFrom(cpu));
            (self.credit, self.quick_turns) = (Some(FIRST_CREDIT), 0);
            Waiting::Spin
        } else if put(Place::On(cpu)) && self.may_yield(now) {
            Waiting::Yield
        } else {
            Waiting::Sleep
        }
    }

    /// Begins a further turn that spins. Returns whether it may go untimed, if it is brief.
    #[inline]
    pub fn may_skip_clock(&mut self) -> bool {
        self.untimed_turns += 1;
        self.untimed_turns < TURNS_PER_CLOCK_READ
    }

    /// Times such a turn after all.
    pub fn goes_on_spinning(&mut self, now: u64) {
        let turns = std::mem::take(&mut self.untimed_turns);
        self.started = now;
        self.time_run += turns * MICROSECOND;
        self.credit = self.credit.map(|credit| (credit + turns * GAIN).min(MOST_CREDIT));
        self.attend(now);
        if !self.is_cpu_spare() {
            self.stop_spinning(now);
        }
    }

    /// Ends a timed turn that spinning has covered.
    pub fn has_spun(&mut self, now: u64) {
        self.time_run += now.saturating_sub(self.started);
    }

    /// Ends any other turn. The worker claims that it `took` so long.
    pub fn review(&mut self, waiting: Waiting, took: u64, now: u64, cpu: usize) {
        let whole = now.saturating_sub(self.started);
        if waiting == Waiting::Spin {
            self.time_run += whole;
            match self.credit.and_then(|credit| credit.checked_sub(whole)) {
                // The caller may have been woken on the worker's CPU.
                Some(credit) => self.credit = (cpu == self.cpu).then_some(credit),
                None => self.stop_spinning(now),
            }
            return;
        }
        let is_quick = self.started.saturating_sub(self.ended) + took <= QUICK;
        self.quick_turns = if is_quick { self.quick_turns.saturating_add(1) } else { 0 };
        self.ended = now;
        let queued = whole.saturating_sub(took);
        self.time_run += whole - queued.min(SLOW);
        if waiting == Waiting::Yield && queued >= SLOW {
            self.crowding.ban_on_yielding(self.cpu).impose(self.started, now);
        }
    }

    /// Call it when yielding has not brought the turn. The guest may block, or be in another of the
    /// scheduler's groups. That the caller has been moved, or the turn is long, says nothing.
    pub fn has_yielded_in_vain(&mut self, now: u64, cpu: usize) {
        if cpu == self.cpu && now.saturating_sub(self.started) < SLOW {
            self.ban_on_yielding.impose(self.started, now);
        }
    }

    /// The guest has needed all its CPUs, and one that does so often should keep them.
    pub fn guest_needs_cpus(&mut self, now: u64) {
        self.ban_on_pinning.impose(now, now);
    }

    /// About how long all turns have taken, less their waits for a CPU. A worker that lies can
    /// hide a millisecond of each.
    #[inline]
    pub fn time_run(&self) -> u64 {
        self.time_run
    }

    fn may_yield(&self, now: u64) -> bool {
        !self.ban_on_yielding.holds(now) && !self.crowding.ban_on_yielding(self.cpu).holds(now)
    }

    fn stop_spinning(&mut self, now: u64) {
        self.credit = None;
        self.ban_on_spinning.impose(self.started, now);
    }

    fn attend(&mut self, now: u64) {
        let period = Crowding::period(now);
        if self.counted.0 != period {
            self.counted = (period, self.crowding.attend(period));
        }
    }

    fn is_cpu_spare(&self) -> bool {
        2 * self.counted.1 <= self.crowding.usable_cpus()
    }
}

#[cfg(test)]
mod tests;
