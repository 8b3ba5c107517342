//! The one background thread that enforces every sandbox's timeout, deadline and memory limit.
//!
//! It ticks only for the slots that are in use. An idle guest with a memory limit is looked at less
//! often, and measured only if it may have run. One that cannot run is not looked at.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::{cpus, lock, threads};

use super::{PoolOwner, Slot};
use crate::settings::Settings;

const SHORTEST_TICK: Duration = Duration::from_millis(1);
const LONGEST_TICK: Duration = Duration::from_millis(20);
/// Each sample takes a CPU from the guests, so one that is far below its limit gets fewer.
const LONGEST_SAMPLE_GAP: Duration = Duration::from_millis(8);
/// In bytes a nanosecond: about what one CPU can clear of huge pages.
const FASTEST_GROWTH: usize = 16;
/// How often idle guests are looked at. Their other threads may be allocating.
const IDLE_TICK: Duration = Duration::from_millis(100);

/// It does not keep a sandbox alive.
type Watched = Weak<Slot>;

#[derive(Default)]
struct Inbox {
    arrivals: Vec<Watched>,
    is_started: bool,
    /// Set by the thread itself, before it first looks here.
    thread: Option<Thread>,
    /// The longest that the thread sleeps before it looks here, if it will without being woken.
    period: Option<Duration>,
}

static INBOX: PerProcess<Mutex<Inbox>> = PerProcess::new();

/// Has `slot` ticked until it is out of use. A call with a limit must not run if this fails.
pub fn add(slot: Watched, settings: &Settings) -> Outcome<()> {
    let mut inbox = lock(INBOX.get());
    if !inbox.is_started {
        threads::spawn(c"sandgate watchdog", run)
            .map_err(|error| Cause::unavailable("start the thread that enforces limits", error))?;
        inbox.is_started = true;
    }
    inbox.arrivals.push(slot);
    let is_too_slow = inbox.period.is_none_or(|period| period > tick_of(settings, 0));
    let sleeper = inbox.thread.clone().filter(|_| is_too_slow);
    drop(inbox);
    sleeper.inspect(Thread::unpark);
    Ok(())
}

/// `headroom` is what the guest has left below its memory limit.
fn tick_of(settings: &Settings, headroom: usize) -> Duration {
    // An alarm ends a session on time.
    let session = settings.expires.map(|_| Duration::MAX);
    let for_time = [settings.timeout, settings.deadline, session].into_iter().flatten().min();
    let for_memory = settings.memory_limit.map(|_| time_to_fill(headroom).min(LONGEST_SAMPLE_GAP));
    let tick = for_time.map(|limit| limit / 16).into_iter().chain(for_memory).min();
    tick.unwrap_or_default().clamp(SHORTEST_TICK, LONGEST_TICK)
}

/// The least time in which a guest could come to use `bytes` more, with a thread on every CPU.
fn time_to_fill(bytes: usize) -> Duration {
    Duration::from_nanos((bytes / cpus::in_machine().max(1) as usize / FASTEST_GROWTH) as u64)
}

fn run() {
    lock(INBOX.get()).thread = Some(thread::current());
    let (mut rounds, mut idle_due) = (Rounds::default(), Instant::now());
    loop {
        rounds.in_use.append(&mut lock(INBOX.get()).arrivals);
        let period = rounds.tick_those_in_use();
        if Instant::now() >= idle_due {
            rounds.tick_idle();
            idle_due = Instant::now() + IDLE_TICK;
        }
        let mut inbox = lock(INBOX.get());
        inbox.period = period;
        if inbox.arrivals.is_empty() {
            drop(inbox);
            match period.or((!rounds.idle.is_empty()).then_some(IDLE_TICK)) {
                Some(period) => thread::park_timeout(period),
                None => thread::park(),
            }
        }
    }
}

#[derive(Default)]
struct Rounds {
    in_use: Vec<Watched>,
    /// Those with a memory limit that have gone out of use, by their addresses.
    idle: HashMap<*const Slot, Watched>,
}

impl Rounds {
    /// Returns how soon to do it again, if any is left.
    fn tick_those_in_use(&mut self) -> Option<Duration> {
        let mut period = None;
        self.in_use.retain(|watched| {
            visit(watched, |slot, owner| {
                let is_in_use = slot.watch.tick(owner);
                if is_in_use {
                    let tick = tick_of(owner.settings(), slot.watch.headroom.load(Relaxed));
                    period = period.into_iter().chain([tick]).min();
                } else if owner.settings().memory_limit.is_some() {
                    self.idle.insert(watched.as_ptr(), watched.clone());
                }
                is_in_use
            })
        });
        period
    }

    fn tick_idle(&mut self) {
        self.idle.retain(|_, watched| visit(watched, |slot, owner| slot.watch.tick_idle(owner)));
    }
}

/// Returns false if the slot has gone.
fn visit(watched: &Watched, look: impl FnOnce(&Slot, &dyn PoolOwner) -> bool) -> bool {
    let Some(slot) = watched.upgrade() else { return false };
    slot.owner.upgrade().is_some_and(|owner| look(&slot, &*owner))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use sandgate_core::host::Control;

    use super::super::testing::BareOwner;
    use super::*;

    #[derive(Default)]
    struct Counted {
        samples: AtomicUsize,
        has_run: AtomicBool,
    }

    impl Control for Counted {
        fn stop(&self) {}

        fn resident_bytes(&self) -> Outcome<usize> {
            Ok(self.samples.fetch_add(1, SeqCst))
        }

        fn may_have_run(&self) -> bool {
            self.has_run.swap(false, SeqCst)
        }
    }

    #[test]
    fn samples_come_sooner_as_a_guest_nears_its_limit() {
        let settings = Settings { memory_limit: Some(1 << 60), ..Settings::new("roomy") };
        let ticks = [1 << 20, 1 << 50].map(|headroom| tick_of(&settings, headroom));
        assert_eq!(ticks, [SHORTEST_TICK, LONGEST_SAMPLE_GAP]);
        let hurried = Settings { timeout: Some(32 * SHORTEST_TICK), ..settings };
        assert_eq!(tick_of(&hurried, 1 << 50), 2 * SHORTEST_TICK);
    }

    #[test]
    fn an_idle_guest_is_measured_only_when_it_has_run() {
        let settings = Settings { memory_limit: Some(1 << 20), ..Settings::new("idle") };
        let owner = BareOwner::new(settings);
        let slot = owner.pool().slots[0].share();
        let watch = &slot.watch;
        let guest = Arc::new(Counted::default());
        watch.attach(Some(guest.clone()));
        let mut rounds = Rounds { in_use: vec![Arc::downgrade(&slot)], ..Rounds::default() };
        let samples_after_ticks = |rounds: &mut Rounds| {
            for _ in 0..10 {
                assert_eq!(rounds.tick_those_in_use(), None);
                rounds.tick_idle();
            }
            guest.samples.load(SeqCst)
        };
        assert_eq!(samples_after_ticks(&mut rounds), 1);
        guest.has_run.store(true, SeqCst);
        assert_eq!(samples_after_ticks(&mut rounds), 2);
        watch.attach(None);
        rounds.tick_idle();
        assert!(rounds.idle.is_empty());
    }
}
