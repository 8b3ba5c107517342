//! What all of a host's callers have learnt about how busy its CPUs are.
//!
//! Times are nanoseconds on the monotonic clock. Threads race here, and at worst wait the slower way.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::available_parallelism;

use nix::time::{ClockId, clock_gettime};
use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::cpus;

pub const MICROSECOND: u64 = 1000;
pub const MILLISECOND: u64 = 1000 * MICROSECOND;

/// A made-up time would make every turn look too short for its memory to be measured.
#[inline]
pub fn now() -> Outcome<u64> {
    time_on(ClockId::CLOCK_MONOTONIC)
}

#[inline]
fn time_on(clock: ClockId) -> Outcome<u64> {
    let time = clock_gettime(clock).map_err(|error| Cause::unavailable("read the clock", error))?;
    Ok(std::time::Duration::from(time).as_nanos() as u64)
}

/// The one that this thread is on, or one that no machine has.
#[inline]
pub fn cpu() -> usize {
    nix::sched::sched_getcpu().unwrap_or(usize::MAX)
}

/// Suspends a way of waiting that has failed, and for longer if it fails again at once.
pub struct Ban {
    until: AtomicU64,
    length: AtomicU64,
}

impl Ban {
    const SHORTEST: u64 = MILLISECOND;
    /// A failure can cost a time slice, which is then about a hundredth of the time.
    const LONGEST: u64 = 256 * MILLISECOND;
    const AT_ONCE: u64 = 8 * MILLISECOND;

    pub const fn new() -> Self {
        Self { until: AtomicU64::new(0), length: AtomicU64::new(0) }
    }

    #[inline]
    pub fn holds(&self, now: u64) -> bool {
        now < self.until.load(Relaxed)
    }

    /// For a failure that lasted from `start` until `now`.
    pub fn impose(&self, start: u64, now: u64) {
        // Otherwise another thread has reported this one.
        if let Some(peace) = start.checked_sub(self.until.load(Relaxed)) {
            let longer = if peace < Self::AT_ONCE { 4 * self.length.load(Relaxed) } else { 0 };
            let length = longer.clamp(Self::SHORTEST, Self::LONGEST);
            self.length.store(length, Relaxed);
            self.until.store(now + length, Relaxed);
        }
    }
}

pub struct Crowding {
    /// 0 until it is needed.
    usable_cpus: AtomicUsize,
    /// Counts the workers that are being called back to back. From the top, its bits hold the
    /// number of a period, the count in the period before, and the count so far.
    census: AtomicU64,
    bans_on_yielding: [Ban; 256],
}

pub static CROWDING: Crowding = Crowding::new(0);

impl Crowding {
    pub const fn new(usable_cpus: usize) -> Self {
        let (usable_cpus, census) = (AtomicUsize::new(usable_cpus), AtomicU64::new(0));
        Self { usable_cpus, census, bans_on_yielding: [const { Ban::new() }; 256] }
    }

    /// A thread that never yields gets a whole time slice from each one that does. All callers on a
    /// CPU stop and resume together, or those that have stopped would be such threads to the rest.
    pub fn ban_on_yielding(&self, cpu: usize) -> &Ban {
        &self.bans_on_yielding[cpu % self.bans_on_yielding.len()]
    }

    /// How many CPUs the host can keep busy, within its cgroup's quota.
    pub fn usable_cpus(&self) -> usize {
        if self.usable_cpus.load(Relaxed) == 0 {
            let count = cpus::unpinned(available_parallelism).map_or(1, usize::from);
            self.usable_cpus.store(count, Relaxed);
        }
        self.usable_cpus.load(Relaxed)
    }

    /// About 130 µs each.
    #[inline]
    pub fn period(now: u64) -> u32 {
        (now >> 17) as u32
    }

    /// Adds a worker, which must do so once in a period at most. Returns how many there are.
    pub fn attend(&self, period: u32) -> usize {
        let add = |word: u64| {
            let (latest, before, count) = ((word >> 32) as u32, (word >> 16) as u16, word as u16);
            match period.wrapping_sub(latest) {
                // The caller may have read the clock just before the period changed.
                0 | u32::MAX => (latest, before, count.saturating_add(1)),
                1 => (period, count, 1),
                _ => (period, 0, 1),
            }
        };
        let update = |word| {
            let (period, before, count) = add(word);
            Some(u64::from(period) << 32 | u64::from(before) << 16 | u64::from(count))
        };
        let (Ok(word) | Err(word)) = self.census.fetch_update(Relaxed, Relaxed, update);
        let (_, before, count) = add(word);
        before.max(count).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_fails_is_an_error() {
        let cause = time_on(ClockId::from_raw(i32::MAX)).unwrap_err();
        assert!(cause.text.contains("cannot read the clock"), "{cause}");
    }

    #[test]
    fn a_ban_grows_only_while_each_new_try_fails() {
        let (ban, mut now) = (Ban::new(), 1000 * MILLISECOND);
        let mut fail_after = |peace| {
            now += peace;
            ban.impose(now, now);
            ban.impose(now, now);
            let length = (0..).find(|length| !ban.holds(now + length * MILLISECOND)).unwrap();
            now += length * MILLISECOND;
            length
        };
        assert_eq!([0; 6].map(&mut fail_after), [1, 4, 16, 64, 256, 256]);
        assert_eq!(fail_after(Ban::AT_ONCE), 1);
    }

    #[test]
    fn a_worker_counts_until_it_has_missed_a_whole_period() {
        let census = Crowding::new(1);
        let counts = [7, 7, 7, 8, 7, 9, 10, 10, 12].map(|period| census.attend(period));
        assert_eq!(counts, [1, 2, 3, 3, 3, 2, 1, 2, 1]);
    }
}
