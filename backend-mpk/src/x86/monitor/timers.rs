//! Serves `alarm`, the interval timers and POSIX timers.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use sandgate_core::os::Errno;

use super::Monitor;
use crate::x86::domain::signals::{Clock, LAST_SIGNAL, Notice, Schedule, TimerId};

/// The unit of a fraction of a second, in nanoseconds.
type Unit = u32;
const NANOSECONDS: Unit = 1;
const MICROSECONDS: Unit = 1000;

/// An `itimerspec` or an `itimerval`: the interval and the first expiry, as seconds and a fraction.
type RawSchedule = [[i64; 2]; 2];

/// A `struct sigevent`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Event {
    value: u64,
    signal: i32,
    how: i32,
    thread: i32,
    rest: [i32; 11],
}

fn decode(raw: RawSchedule, unit: Unit) -> Result<Schedule, Errno> {
    let [interval, first] = raw.map(|[seconds, fraction]| {
        let nanoseconds = u32::try_from(fraction).ok()?.checked_mul(unit)?;
        let seconds = u64::try_from(seconds).ok()?;
        (nanoseconds < 1_000_000_000).then(|| Duration::new(seconds, nanoseconds))
    });
    Ok(Schedule { interval: interval.ok_or(libc::EINVAL)?, first: first.ok_or(libc::EINVAL)? })
}

/// A timer that is armed never shows zero.
fn encode(Schedule { interval, first }: Schedule, unit: Unit) -> RawSchedule {
    [interval, first].map(|time| {
        let time = if time.is_zero() { time } else { time.max(Duration::new(0, unit)) };
        [time.as_secs() as i64, (time.subsec_nanos() / unit).into()]
    })
}

impl Monitor<'_> {
    fn arm(&self, id: TimerId, schedule: Schedule, is_absolute: bool) -> Result<Schedule, Errno> {
        let mut signals = self.signals();
        if !schedule.first.is_zero() {
            signals.summon_courier()?;
        }
        signals.set_timer(id, schedule, is_absolute, self.domain)
    }

    pub(super) fn alarm(&self, seconds: u32) -> Result<usize, Errno> {
        let schedule =
            Schedule { first: Duration::from_secs(seconds.into()), ..Schedule::default() };
        let left = self.arm(TimerId::Interval(libc::ITIMER_REAL), schedule, false)?.first;
        let rounded = left.saturating_add(Duration::from_millis(500)).as_secs();
        Ok(rounded.max((!left.is_zero()).into()) as usize)
    }

    pub(super) fn set_interval_timer(
        &self,
        which: i32,
        new: usize,
        old: usize,
    ) -> Result<usize, Errno> {
        let schedule = decode(self.read_unless_null(new)?.unwrap_or_default(), MICROSECONDS)?;
        let before = self.arm(TimerId::Interval(which), schedule, false)?;
        self.write_unless_null(old, &encode(before, MICROSECONDS))
    }

    pub(super) fn report_interval_timer(&self, which: i32, address: usize) -> Result<usize, Errno> {
        let schedule = self.signals().timer_schedule(TimerId::Interval(which), self.domain)?;
        self.domain.memory.write_value(address, &encode(schedule, MICROSECONDS)).map(|()| 0)
    }

    pub(super) fn set_timer(
        &self,
        id: i32,
        flags: i32,
        new: usize,
        old: usize,
    ) -> Result<usize, Errno> {
        let schedule = decode(self.read_unless_null(new)?.ok_or(libc::EINVAL)?, NANOSECONDS)?;
        let before = self.arm(TimerId::Posix(id), schedule, flags & libc::TIMER_ABSTIME != 0)?;
        self.write_unless_null(old, &encode(before, NANOSECONDS))
    }

    pub(super) fn report_timer(&self, id: i32, address: usize) -> Result<usize, Errno> {
        let schedule = self.signals().timer_schedule(TimerId::Posix(id), self.domain)?;
        self.domain.memory.write_value(address, &encode(schedule, NANOSECONDS)).map(|()| 0)
    }

    pub(super) fn create_timer(
        &self,
        clock: i32,
        event: usize,
        id_at: usize,
    ) -> Result<usize, Errno> {
        let clock = self.clock_for_timer(clock)?;
        let chosen =
            self.read_unless_null(event)?.map(|event| self.notice_for(event)).transpose()?;
        let default = |id| Some(Notice { signal: libc::SIGALRM, value: id as u64, target: None });
        let id = self.signals().create_timer(clock, |id| chosen.unwrap_or(default(id)))?;
        if let Err(errno) = self.domain.memory.write_value(id_at, &id) {
            return self.signals().delete_timer(id).and(Err(errno));
        }
        Ok(0)
    }

    fn notice_for(&self, event: Event) -> Result<Option<Notice>, Errno> {
        let Event { value, signal, how, thread, .. } = event;
        let target = match how {
            libc::SIGEV_NONE => return Ok(None),
            libc::SIGEV_SIGNAL | libc::SIGEV_THREAD => None,
            libc::SIGEV_THREAD_ID => Some(self.thread_with(thread).ok_or(libc::EINVAL)?),
            _ => return Err(libc::EINVAL),
        };
        let is_valid = (1..=LAST_SIGNAL).contains(&signal);
        is_valid.then_some(Some(Notice { signal, value, target })).ok_or(libc::EINVAL)
    }

    fn clock_for_timer(&self, clock: i32) -> Result<Clock, Errno> {
        match (self.counted_by(clock)?, clock) {
            (Some(counted), _) => Ok(Clock::Processor(counted)),
            (
                _,
                libc::CLOCK_REALTIME
                | libc::CLOCK_MONOTONIC
                | libc::CLOCK_BOOTTIME
                | libc::CLOCK_TAI,
            ) => Ok(Clock::System(clock)),
            (_, libc::CLOCK_MONOTONIC_RAW..=libc::CLOCK_BOOTTIME_ALARM) => Err(libc::EOPNOTSUPP),
            _ => Err(libc::EINVAL),
        }
    }
}
