//! A guest's timers. They are plain data, which the courier watches: the host has only one of each
//! interval timer, and they are its own.

use std::collections::BTreeMap;
use std::time::Duration;

use sandgate_core::os::Errno;

use super::pending::Queued;
use super::state::{SignalState, ThreadKey};
use crate::x86::domain::{Counted, Domain};
use crate::x86::sys::signal::PlainSiginfo;
use crate::x86::sys::wait::time_on;

const MOST_TIMERS: usize = 1024;

#[derive(Clone, Copy)]
pub enum Clock {
    System(i32),
    Processor(Counted),
}

impl Clock {
    fn now(self, domain: &Domain) -> Duration {
        match self {
            Self::System(clock) => time_on(clock).unwrap_or_default(),
            Self::Processor(counted) => domain.processor_time(counted),
        }
    }

    /// How long to sleep before the next look, if `left` remains on this clock.
    pub fn patience(self, left: Duration) -> Duration {
        match self {
            Self::System(libc::CLOCK_MONOTONIC) => left,
            // The others can jump.
            Self::System(_) => left.min(Duration::from_secs(1)),
            // It passes faster than real time if several threads run.
            Self::Processor(_) => (left / 4).max(Duration::from_millis(2)),
        }
    }
}

/// What a timer sends.
#[derive(Clone, Copy)]
pub struct Notice {
    pub signal: i32,
    pub value: u64,
    pub target: Option<ThreadKey>,
}

/// What an `itimerspec` holds.
#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub interval: Duration,
    /// Zero for a timer that is not armed.
    pub first: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerId {
    /// One of `setitimer`'s three.
    Interval(i32),
    Posix(i32),
}

struct Timer {
    clock: Clock,
    notice: Option<Notice>,
    /// The clock that it is armed on, and the time on that.
    due: Option<(Clock, Duration)>,
    interval: Duration,
    /// While its signal is queued, how often it has expired since.
    missed: Option<u128>,
    /// That count for the last signal that was taken.
    overrun: i32,
}

impl Timer {
    fn new(clock: Clock, notice: Option<Notice>) -> Self {
        Self { clock, notice, due: None, interval: Duration::ZERO, missed: None, overrun: 0 }
    }

    /// Moves it past the present. Returns how often it has expired, and the time to its next expiry.
    fn advance(&mut self, domain: &Domain) -> (u128, Option<Duration>) {
        let Some((clock, due)) = self.due.take() else { return (0, None) };
        let now = clock.now(domain);
        let period = self.interval.as_nanos();
        let (count, left) = match now.checked_sub(due).map(|late| late.as_nanos()) {
            None => (0, due - now),
            Some(_) if period == 0 => return (1, None),
            Some(late) => {
                (late / period + 1, self.interval - Duration::from_nanos((late % period) as u64))
            }
        };
        self.due = Some((clock, now.saturating_add(left)));
        (count, Some(left))
    }
}

#[derive(Default)]
pub struct Timers {
    all: BTreeMap<TimerId, Timer>,
    next_id: i32,
}

impl Timers {
    /// Returns the overrun of a POSIX timer whose signal has left its queue.
    pub fn signal_taken(&mut self, id: i32) -> i32 {
        let Some(timer) = self.all.get_mut(&TimerId::Posix(id)) else { return 0 };
        timer.overrun = timer.missed.take().unwrap_or(0).try_into().unwrap_or(i32::MAX);
        timer.overrun
    }
}

impl SignalState {
    fn timer(&mut self, id: TimerId) -> Result<&mut Timer, Errno> {
        let TimerId::Interval(which) = id else {
            return self.timers.all.get_mut(&id).ok_or(libc::EINVAL);
        };
        let (clock, signal) = match which {
            libc::ITIMER_REAL => (Clock::System(libc::CLOCK_MONOTONIC), libc::SIGALRM),
            libc::ITIMER_VIRTUAL => (Clock::Processor(Counted::Guest), libc::SIGVTALRM),
            libc::ITIMER_PROF => (Clock::Processor(Counted::Guest), libc::SIGPROF),
            _ => return Err(libc::EINVAL),
        };
        let notice = Some(Notice { signal, value: 0, target: None });
        Ok(self.timers.all.entry(id).or_insert(Timer::new(clock, notice)))
    }

    /// Makes a POSIX timer. `notice` is given its id.
    pub fn create_timer(
        &mut self,
        clock: Clock,
        notice: impl FnOnce(i32) -> Option<Notice>,
    ) -> Result<i32, Errno> {
        let Timers { all, next_id } = &mut self.timers;
        let id = *next_id;
        *next_id = id.wrapping_add(1).max(0);
        if all.len() >= MOST_TIMERS || all.contains_key(&TimerId::Posix(id)) {
            return Err(libc::EAGAIN);
        }
        all.insert(TimerId::Posix(id), Timer::new(clock, notice(id)));
        Ok(id)
    }

    pub fn delete_timer(&mut self, id: i32) -> Result<(), Errno> {
        self.timers.all.remove(&TimerId::Posix(id)).ok_or(libc::EINVAL)?;
        self.withdraw(|queued| queued.timer == Some(id));
        Ok(())
    }

    pub fn timer_overrun(&mut self, id: i32) -> Result<i32, Errno> {
        Ok(self.timer(TimerId::Posix(id))?.overrun)
    }

    /// What is left of a timer's schedule.
    pub fn timer_schedule(&mut self, id: TimerId, domain: &Domain) -> Result<Schedule, Errno> {
        let interval = self.timer(id)?.interval;
        Ok(Schedule { interval, first: self.expire_timer(id, domain).unwrap_or_default() })
    }

    /// Returns what was left of the old schedule.
    pub fn set_timer(
        &mut self,
        id: TimerId,
        schedule: Schedule,
        is_absolute: bool,
        domain: &Domain,
    ) -> Result<Schedule, Errno> {
        let old = self.timer_schedule(id, domain)?;
        if let TimerId::Posix(id) = id {
            self.withdraw(|queued| queued.timer == Some(id));
        }
        let timer = self.timer(id)?;
        (timer.due, timer.interval, timer.overrun) = (None, Duration::ZERO, 0);
        if !schedule.first.is_zero() {
            // Setting the date does not change a length of time.
            let clock = match timer.clock {
                Clock::System(libc::CLOCK_REALTIME) if !is_absolute => {
                    Clock::System(libc::CLOCK_MONOTONIC)
                }
                clock => clock,
            };
            let start = if is_absolute { Duration::ZERO } else { clock.now(domain) };
            timer.due = Some((clock, start.saturating_add(schedule.first)));
            timer.interval = schedule.interval;
        }
        Ok(old)
    }

    /// Sends a timer's signal if it is due. Returns the time to its next expiry.
    fn expire_timer(&mut self, id: TimerId, domain: &Domain) -> Option<Duration> {
        let timer = self.timers.all.get_mut(&id)?;
        let (count, left) = timer.advance(domain);
        let (Some(Notice { signal, value, target }), 1..) = (timer.notice, count) else {
            return left;
        };
        match (id, &mut timer.missed) {
            (TimerId::Interval(_), _) => {
                let _ = self.send(PlainSiginfo::bare(signal, libc::SI_KERNEL), None);
            }
            (TimerId::Posix(_), Some(missed)) => *missed += count,
            (TimerId::Posix(number), None) => {
                let info = PlainSiginfo::from_timer(signal, number, value);
                let is_queued = self.enqueue(Queued { info, timer: Some(number) }, target);
                self.timers.all.get_mut(&id)?.missed = is_queued.then_some(count - 1);
            }
        }
        left
    }

    /// Sends the signals that are due. Returns when to look again.
    pub(super) fn expire_timers(&mut self, domain: &Domain) -> Option<Duration> {
        let all = self.timers.all.iter().filter(|(_, timer)| timer.notice.is_some());
        let armed: Vec<_> = all.filter_map(|(id, timer)| Some((*id, timer.due?.0))).collect();
        let patience =
            |(id, clock): (_, Clock)| Some(clock.patience(self.expire_timer(id, domain)?));
        armed.into_iter().filter_map(patience).min()
    }
}
