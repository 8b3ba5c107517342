//! The thread that acts at set times. It exists only while an alarm is set, and sleeps until then.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::fork::{self, PerProcess};
use sandgate_core::os::{lock, threads};

/// How long the thread waits for another alarm after the last.
const LINGER: Duration = Duration::from_secs(1);

type Key = (Instant, u64);

#[derive(Default)]
struct Clock {
    schedule: Mutex<Schedule>,
    is_earlier: Condvar,
}

#[derive(Default)]
struct Schedule {
    actions: BTreeMap<Key, Box<dyn FnOnce() + Send>>,
    count: u64,
    /// When the thread next looks, if there is one.
    next_look: Option<Instant>,
}

static CLOCK: PerProcess<Clock> = PerProcess::new();

/// Dropping it calls the action off.
pub struct Alarm {
    key: Key,
    generation: u64,
}

impl Alarm {
    /// `action` must not wait, since one thread runs them all.
    pub fn set(time: Instant, action: impl FnOnce() + Send + 'static) -> Outcome<Self> {
        let clock = CLOCK.get();
        let mut schedule = lock(&clock.schedule);
        match schedule.next_look {
            Some(look) if look <= time => {}
            Some(_) => clock.is_earlier.notify_one(),
            None => {
                drop(threads::spawn(c"sandgate alarms", || clock.run()).map_err(|error| {
                    Cause::unavailable("start the thread that keeps time", error)
                })?)
            }
        }
        schedule.next_look = Some(schedule.next_look.map_or(time, |look| look.min(time)));
        schedule.count += 1;
        let key = (time, schedule.count);
        schedule.actions.insert(key, Box::new(action));
        Ok(Self { key, generation: fork::generation() })
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            // The action is dropped outside the lock.
            let _action = lock(&CLOCK.get().schedule).actions.remove(&self.key);
        }
    }
}

impl Clock {
    fn run(&self) {
        let (mut schedule, mut was_empty) = (lock(&self.schedule), false);
        loop {
            let now = Instant::now();
            if let Some(due) = schedule.actions.first_entry().filter(|first| first.key().0 <= now) {
                let action = due.remove();
                drop(schedule);
                action();
                schedule = lock(&self.schedule);
                continue;
            }
            let first = schedule.actions.keys().next().map(|(time, _)| *time);
            if std::mem::replace(&mut was_empty, first.is_none()) && first.is_none() {
                schedule.next_look = None;
                return;
            }
            let look = *schedule.next_look.insert(first.unwrap_or(now + LINGER));
            let woken = self.is_earlier.wait_timeout(schedule, look - now);
            schedule = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
