//! The callers that wait for an instance, first come, first served.
//!
//! There is one queue for all pools, so that it can see threads that wait for each other.

use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_utils::Backoff;
use crossbeam_utils::sync::{Parker, Unparker};
use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::lock;

use super::slot::RESERVED;
use super::{Pool, PoolOwner, SlotChoice, Ticket, Watch, this_thread};

const NONE_YET: usize = usize::MAX;

pub struct Waiter {
    pub owner: Arc<dyn PoolOwner>,
    wanted: SlotChoice,
    pub ticket: Ticket,
    /// The holder that its slot gets.
    id: usize,
    pub waker: Mutex<Waker>,
    granted: AtomicUsize,
    since: Instant,
}

type Queue = Vec<Arc<Waiter>>;

static QUEUE: PerProcess<Mutex<Queue>> = PerProcess::new();

impl Waiter {
    pub fn new(
        owner: Arc<dyn PoolOwner>,
        wanted: SlotChoice,
        ticket: Ticket,
        (id, waker): (usize, Waker),
    ) -> Arc<Self> {
        let (waker, granted, since) = (waker.into(), NONE_YET.into(), Instant::now());
        Arc::new(Self { owner, wanted, ticket, id, waker, granted, since })
    }

    fn pool(&self) -> &Pool {
        self.owner.pool()
    }

    fn can_use(&self, pool: &Pool, index: usize) -> bool {
        std::ptr::eq(self.pool(), pool) && pool.is_candidate(self.wanted, index)
    }

    /// The index of the slot that it has been given.
    pub fn granted(&self) -> Option<usize> {
        Some(self.granted.load(Acquire)).filter(|index| *index != NONE_YET)
    }

    pub fn wake(&self) {
        let waker = lock(&self.waker).clone();
        // This may be the watchdog, which a waker's panic must not end.
        let _ = std::panic::catch_unwind(|| waker.wake());
    }

    /// Takes a place at the end of the queue, unless that is full.
    pub fn join(self: &Arc<Self>) -> Outcome<()> {
        let (pool, limit) = (self.pool(), self.owner.settings().max_queue);
        let mut refusal = Ok(());
        grant_after(|queue| {
            pool.waiting.fetch_add(1, SeqCst);
            queue.push(Arc::clone(self));
            let woken = grant_free_slots(queue);
            // A slot that a sweeper has, or that has just been freed, is about to go to a waiter.
            let usable = match self.wanted {
                SlotChoice::Slot(_) | SlotChoice::WithRoom => self.wanted,
                _ => SlotChoice::Any,
            };
            let soon = pool.candidates(usable).filter(|index| !pool.slots[*index].is_busy());
            if let Some(limit) = limit.filter(|_| self.ticket.may_be_refused())
                && self.granted().is_none()
                && pool.queued() > limit.saturating_add(soon.count())
            {
                self.remove_from(queue);
                refusal = Err(busy(limit));
            }
            woken
        });
        refusal
    }

    /// Leaves the queue. Returns the slot that it holds, if it has been given one.
    pub fn leave(&self) -> Option<usize> {
        self.withdraw();
        self.owner.counters().add_time_queued(self.since.elapsed());
        self.granted()
    }

    /// Makes sure that it is given no slot from now on.
    pub fn withdraw(&self) {
        if self.granted().is_none() {
            self.remove_from(&mut lock(QUEUE.get()));
        }
    }

    fn remove_from(&self, queue: &mut Queue) {
        if let Some(place) = queue.iter().position(|other| std::ptr::eq(&**other, self)) {
            queue.remove(place);
            self.pool().waiting.fetch_sub(1, SeqCst);
        }
    }
}

/// Wakes those that `work` returns once the lock is free, since a waker is the user's code.
fn grant_after(work: impl FnOnce(&mut Queue) -> Queue) {
    let woken = work(&mut lock(QUEUE.get()));
    woken.iter().for_each(|waiter| waiter.wake());
}

/// Gives free slots to the callers that have waited longest.
#[cold]
pub fn hand_out() {
    grant_after(grant_free_slots);
}

/// Has each that waits for `pool` look at its ticket again.
pub fn wake_all(pool: &Pool) {
    let is_ours = |waiter: &&Arc<Waiter>| std::ptr::eq(waiter.pool(), pool);
    grant_after(|queue| queue.iter().filter(is_ours).cloned().collect());
}

/// Whether a caller waits that could use this slot.
pub fn is_wanted(pool: &Pool, index: usize) -> bool {
    pool.waiting.load(Relaxed) != 0
        && lock(QUEUE.get()).iter().any(|waiter| waiter.can_use(pool, index))
}

/// Returns those that have got one.
fn grant_free_slots(queue: &mut Queue) -> Queue {
    let (mut next, mut served) = (0, Vec::new());
    // Thousands may wait for the few of as many slots that have room. One search serves them all.
    let mut crowded: Option<*const Pool> = None;
    while let Some(waiter) = queue.get(next) {
        let pool = waiter.pool();
        let wants_room = (waiter.wanted == SlotChoice::WithRoom).then_some(&raw const *pool);
        let is_hopeless = wants_room.is_some() && wants_room == crowded;
        let Some(index) = (!is_hopeless).then(|| pool.take(waiter.wanted, waiter.id)).flatten()
        else {
            crowded = wants_room.or(crowded);
            next += 1;
            continue;
        };
        // Slots are freed without the lock, so this one may have been busy for an earlier caller.
        next = queue[..next].iter().position(|other| other.can_use(pool, index)).unwrap_or(next);
        let first = queue.remove(next);
        first.pool().slots[index].holder.store(first.id, Relaxed);
        first.pool().waiting.fetch_sub(1, SeqCst);
        first.granted.store(index, Release);
        served.push(first);
    }
    served
}

/// Whether every slot that `me` could use is held by a thread that cannot go on before `me` does.
fn is_deadlocked(queue: &Queue, me: &Waiter) -> bool {
    let (mut blocked, mut next, mut needs_me) = (vec![me], 0, false);
    while let Some(waiter) = blocked.get(next).copied() {
        next += 1;
        let pool = waiter.pool();
        for holder in pool.candidates(waiter.wanted).map(|index| pool.slots[index].holder()) {
            needs_me |= holder == me.id;
            // Any thread may end a session.
            match queue.iter().find(|other| other.id == holder && holder != RESERVED) {
                None => return false,
                Some(other) if blocked.iter().all(|known| known.id != holder) => {
                    blocked.push(other)
                }
                Some(_) => {}
            }
        }
    }
    needs_me
}

pub fn busy(limit: usize) -> Box<Cause> {
    Cause::new(FaultKind::Busy, format!("no instance is free, and the queue of {limit} is full"))
}

pub fn reentrant() -> Box<Cause> {
    Cause::new(FaultKind::Reentrant, "the instance is in a call that waits for this one")
}

/// Not a `Thread`, which std cannot give to a thread that is ending.
struct Sleeper(Unparker);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// How long a caller queues before that is worth a warning.
fn far_too_long(timeout: Option<Duration>) -> Duration {
    timeout.map_or(Duration::from_secs(60), |timeout| {
        timeout.saturating_mul(10).max(Duration::from_secs(1))
    })
}

/// Returns the index of a slot that this thread now holds. A stop of `outer` ends the wait.
pub fn wait(
    owner: Arc<dyn PoolOwner>,
    wanted: SlotChoice,
    ticket: Ticket,
    outer: Option<&Watch>,
) -> Outcome<usize> {
    let parker = Parker::new();
    let waker = Arc::new(Sleeper(parker.unparker().clone())).into();
    let me = Waiter::new(owner, wanted, ticket, (this_thread(), waker));
    me.join()?;
    let waited = sleep_until_granted(&me, &parker, outer);
    let index = me.leave();
    // It may have been cancelled just as its turn came.
    let outcome = waited.and_then(|()| ticket.check_in_queue(&*me.owner));
    if let (Some(index), Err(_)) = (index, &outcome) {
        me.pool().free(&me.pool().slots[index]);
    }
    outcome.map(|()| index.expect("only an error ends the wait without a slot"))
}

fn sleep_until_granted(me: &Waiter, parker: &Parker, outer: Option<&Watch>) -> Outcome<()> {
    let settings = me.owner.settings();
    let mut warn_after = Some(far_too_long(settings.timeout));
    let mut sleep = Duration::from_micros(200);
    // A stop wakes nobody.
    let longest_sleep = Duration::from_millis(if outer.is_some() { 20 } else { 1000 });
    while me.granted().is_none() {
        me.ticket.check_in_queue(&*me.owner)?;
        outer.and_then(Watch::stop_cause).map_or(Ok(()), Err)?;
        let mut is_stuck = false;
        grant_after(|queue| {
            let woken = grant_free_slots(queue);
            is_stuck = me.granted().is_none() && is_deadlocked(queue, me);
            // At once, so that the others in the circle do not give up too.
            is_stuck.then(|| me.remove_from(queue));
            woken
        });
        if is_stuck {
            return Err(reentrant());
        }
        let backoff = Backoff::new();
        while me.granted().is_none() && !backoff.is_completed() {
            backoff.snooze();
        }
        if me.granted().is_none() {
            parker.park_timeout(me.ticket.time_left().map_or(sleep, |left| left.min(sleep)));
            sleep = (sleep * 8).min(longest_sleep);
        }
        // The queue cannot see a callback or a session that waits for this thread.
        let waited = me.since.elapsed();
        if me.granted().is_none() && warn_after.take_if(|limit| waited >= *limit).is_some() {
            let hint = "does a callback or a session of this sandbox wait for the thread that makes this call?";
            tracing::warn!(target: "sandgate", sandbox = &*settings.name, ?waited, hint, "caller still queued");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::thread;

    use super::super::testing::BareOwner;
    use super::*;
    use crate::settings::Settings;

    const HOLDER: usize = usize::MAX;

    fn busy_owner(instances: usize) -> Arc<BareOwner> {
        let owner = BareOwner::new(Settings { instances, ..Settings::new("busy") });
        assert!(owner.pool().slots.iter().all(|slot| slot.take(HOLDER)));
        owner
    }

    fn join(queue: &mut Queue, owner: &Arc<BareOwner>, wanted: SlotChoice) -> Arc<Waiter> {
        let sleeper = (queue.len() + 10, Waker::noop().clone());
        let waiter = Waiter::new(owner.clone(), wanted, Ticket::OWN_WORK, sleeper);
        owner.pool().waiting.fetch_add(1, SeqCst);
        queue.push(Arc::clone(&waiter));
        waiter
    }

    #[test]
    fn a_slot_freed_during_a_scan_goes_to_the_first_caller_that_can_use_it() {
        for _ in 0..20 {
            let (owner, mut queue) = (&busy_owner(2), Vec::new());
            let pool = owner.pool();
            join(&mut queue, &busy_owner(2), SlotChoice::Any);
            join(&mut queue, owner, SlotChoice::Slot(0));
            let first = join(&mut queue, owner, SlotChoice::Any);
            (0..1000).for_each(|_| _ = join(&mut queue, owner, SlotChoice::Slot(1)));
            let (length, is_scanning) = (queue.len(), AtomicBool::new(false));
            thread::scope(|scope| {
                scope.spawn(|| {
                    while queue.len() == length {
                        grant_free_slots(&mut queue);
                        is_scanning.store(true, SeqCst);
                    }
                });
                while !is_scanning.load(SeqCst) {
                    thread::yield_now();
                }
                pool.slots[1].holder.store(0, Release);
            });
            assert_eq!(first.granted.load(SeqCst), 1);
            assert_eq!(pool.slots[1].holder.load(SeqCst), first.id);
            assert_eq!((queue.len(), pool.waiting.load(SeqCst)), (length - 1, length - 2));
        }
    }
}
