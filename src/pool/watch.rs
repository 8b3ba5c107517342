//! What a slot's calls tell the `watchdog`, and why it has stopped them.
//!
//! A call only announces its start and end in an atomic. The watchdog times a call from when it
//! first sees it, so a timeout is never early, and is late by at most two ticks.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::*};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::Control;
use sandgate_core::os::lock;

use super::{Moment, PoolOwner, Slot, out_of_time, watchdog};
use crate::settings::Settings;

/// Set in [`Watch::call`] once the call has been stopped.
const STOPPED: u64 = 1 << 63;
/// Calls are numbered below this, and work of the host's own from here on.
pub const FIRST_MAINTENANCE: u64 = 1 << 62;
/// In nanoseconds. What a shorter call has allocated is left for the next tick to see.
const SHORT_CALL: u64 = 250_000;
/// How many ticks a slot stays in use after a call, so that the next need not wake the watchdog.
const LINGERING_TICKS: u8 = 16;

/// The means to stop whatever runs in one slot.
pub struct Watch {
    /// The number of the running call, or 0.
    call: AtomicU64,
    /// Whether the watchdog is ticking for this slot.
    is_ticked: AtomicBool,
    /// Whether a call has begun since the last tick.
    was_used: AtomicBool,
    /// Counts down from the last tick that saw a call.
    ticks_left: AtomicU8,
    in_callback: AtomicBool,
    /// Whether the running call has a timeout, from which callbacks are taken off.
    is_timed: AtomicBool,
    nanoseconds_in_callbacks: AtomicU64,
    /// The [`Moment`] at which the running call must end.
    deadline: AtomicU64,
    /// The bytes that the guest had left below its memory limit at the last sample.
    pub(super) headroom: AtomicUsize,
    /// Empty for the watch of a caller that has no slot.
    slot: Weak<Slot>,
    state: Mutex<State>,
}

/// A slot that stands in for a stuck call's. Dropping it frees it, which wakes callers, and so must
/// come after the locks are released.
struct Vacancy(Arc<Slot>, Arc<dyn PoolOwner>);

impl Drop for Vacancy {
    fn drop(&mut self) {
        self.1.guest_has_gone();
        self.1.pool().free(&self.0);
    }
}

impl Default for Watch {
    fn default() -> Self {
        Self::of(Weak::new())
    }
}

#[derive(Default)]
struct State {
    control: Option<Arc<dyn Control>>,
    stop_cause: Option<Box<Cause>>,
    /// The nested call that this one waits for.
    inner: Weak<Slot>,
    /// The call that the watchdog last saw, and since when.
    seen: Option<(u64, Instant)>,
    /// Whether another slot has taken this one's place.
    is_left_behind: bool,
}

impl Watch {
    pub(super) fn of(slot: Weak<Slot>) -> Self {
        let (call, is_ticked, was_used, ticks_left, in_callback) = Default::default();
        let (is_timed, nanoseconds_in_callbacks, state) = Default::default();
        Self {
            call,
            is_ticked,
            was_used,
            ticks_left,
            in_callback,
            is_timed,
            nanoseconds_in_callbacks,
            deadline: u64::MAX.into(),
            headroom: 0.into(),
            slot,
            state,
        }
    }

    pub(super) fn slot(&self) -> Option<Arc<Slot>> {
        self.slot.upgrade()
    }

    pub fn has_guest(&self) -> bool {
        lock(&self.state).control.is_some()
    }

    /// Names the slot's guest, or lets go of it, and forgets why the one before was stopped.
    pub fn attach(&self, control: Option<Arc<dyn Control>>) {
        // In one step, or a stop could reach the new guest and then lose its cause.
        let mut state = lock(&self.state);
        let old = std::mem::replace(&mut state.control, control);
        (state.stop_cause, state.inner) = (None, Weak::new());
        self.call.store(0, SeqCst);
        self.in_callback.store(false, SeqCst);
        self.headroom.store(0, Relaxed);
        // The old one is dropped outside the lock, which the watchdog needs.
        drop(state);
        drop(old);
    }

    #[inline]
    pub fn begin(&self, call: u64, deadline: Moment, settings: &Settings) -> Outcome<()> {
        self.deadline.store(deadline.0, Relaxed);
        self.is_timed.store(settings.timeout.is_some(), Relaxed);
        self.nanoseconds_in_callbacks.store(0, Relaxed);
        self.was_used.store(true, Relaxed);
        // Also the fence between announcing the call and looking whether it is ticked.
        self.call.fetch_or(call, SeqCst);
        let is_seen_to = self.is_ticked.load(SeqCst) || !settings.has_limits();
        if is_seen_to { Ok(()) } else { self.ask_for_ticks(settings) }
    }

    #[cold]
    pub fn ask_for_ticks(&self, settings: &Settings) -> Outcome<()> {
        if self.is_ticked.swap(true, SeqCst) {
            return Ok(());
        }
        watchdog::add(self.slot.clone(), settings)
            .inspect_err(|_| self.is_ticked.store(false, SeqCst))
    }

    /// Ends the call, and returns the cause if it was stopped.
    #[inline]
    pub fn end(&self) -> Option<Box<Cause>> {
        (self.call.swap(0, SeqCst) & STOPPED != 0).then(|| lock(&self.state).stop_cause.take())?
    }

    pub fn is_stopped(&self) -> bool {
        self.call.load(SeqCst) & STOPPED != 0
    }

    /// Why it has been stopped, if it has.
    pub fn stop_cause(&self) -> Option<Box<Cause>> {
        self.is_stopped().then(|| lock(&self.state).stop_cause.clone())?
    }

    /// Whether another slot has taken this one's place. It answers so once.
    pub(super) fn take_left_behind(&self) -> bool {
        std::mem::take(&mut lock(&self.state).is_left_behind)
    }

    /// Stops the clock while `callback` runs.
    pub fn pause<R>(&self, callback: impl FnOnce() -> R) -> R {
        let start = self.is_timed.load(Relaxed).then(Instant::now);
        self.in_callback.store(true, Release);
        let result = callback();
        let took = start.map_or(0, |start| start.elapsed().as_nanos() as u64);
        self.nanoseconds_in_callbacks
            .store(self.nanoseconds_in_callbacks.load(Relaxed) + took, Release);
        self.in_callback.store(false, Release);
        result
    }

    /// Makes a stop of this call reach `inner` too, until the result is dropped.
    pub fn link<'a>(&'a self, inner: &Watch) -> impl Drop + use<'a> {
        struct Link<'a>(&'a Watch, Weak<Slot>);
        impl Drop for Link<'_> {
            fn drop(&mut self) {
                lock(&self.0.state).inner = std::mem::take(&mut self.1);
            }
        }
        Link(self, std::mem::replace(&mut lock(&self.state).inner, inner.slot.clone()))
    }

    /// Stops the running call and those nested in it. Repeat it until that has ended.
    pub fn stop(&self, cause: &Cause) {
        self.stop_with(cause, &mut Vec::new());
    }

    fn stop_with(&self, cause: &Cause, vacancies: &mut Vec<Vacancy>) {
        let mut state = lock(&self.state);
        // A call that begins or ends just now does not get away.
        while !self.stop_if(self.call.load(SeqCst), &mut state, cause, vacancies) {}
    }

    /// Like [`Self::stop`], and has the watchdog do the repeating.
    pub(super) fn stop_for_good(&self, cause: &Cause) {
        self.stop(cause);
        self.was_used.store(true, SeqCst);
        let Some(owner) = self.slot().and_then(|slot| slot.owner.upgrade()) else { return };
        if let Err(error) = self.ask_for_ticks(owner.settings()) {
            tracing::warn!(target: "sandgate", sandbox = &*owner.settings().name, %error, "a blocked call may miss its stop");
        }
    }

    fn stop_if(
        &self,
        call: u64,
        state: &mut State,
        cause: &Cause,
        vacancies: &mut Vec<Vacancy>,
    ) -> bool {
        if self.call.compare_exchange(call, call | STOPPED, SeqCst, SeqCst).is_err() {
            return false;
        }
        state.stop_cause.get_or_insert_with(|| Box::new(cause.clone()));
        state.control.as_ref().inspect(|control| control.stop());
        state.inner.upgrade().inspect(|inner| inner.watch.stop_with(cause, vacancies));
        // Such a call cannot succeed any more, so its lease will look here before it frees the slot.
        let is_stuck = (STOPPED + 1..STOPPED + FIRST_MAINTENANCE).contains(&call)
            && self.in_callback.load(Acquire);
        if is_stuck
            && !state.is_left_behind
            && let Some(slot) = self.slot()
            && let Some(owner) = slot.owner.upgrade()
        {
            state.is_left_behind = true;
            vacancies.push(Vacancy(owner.pool().slots.stand_in_for(&slot).share(), owner));
        }
        true
    }

    /// Enforces the limits. Returns false if the slot is out of use; its next call asks for ticks again.
    pub(super) fn tick(&self, owner: &dyn PoolOwner) -> bool {
        let was_used = self.was_used.swap(false, SeqCst);
        let left = self.ticks_left.load(Relaxed);
        // The first tick after a call has seen all of it, so later ones have nothing to measure.
        let is_lingering =
            !was_used && (1..LINGERING_TICKS).contains(&left) && self.call.load(SeqCst) == 0;
        let is_active = (!is_lingering && self.enforce(owner)) || was_used;
        let left = if is_active { LINGERING_TICKS } else { left.saturating_sub(1) };
        self.ticks_left.store(left, Relaxed);
        if left != 0 {
            return true;
        }
        self.is_ticked.store(false, SeqCst);
        // A call that began before the flag fell has not asked. It may even have ended.
        let is_missed = self.call.load(SeqCst) & !STOPPED != 0 || self.was_used.load(SeqCst);
        is_missed && !self.is_ticked.swap(true, SeqCst)
    }

    /// Enforces the memory limit between calls. Returns false if there is no longer an idle guest
    /// that could pass it.
    pub(super) fn tick_idle(&self, owner: &dyn PoolOwner) -> bool {
        let control = lock(&self.state).control.clone();
        let Some(control) = control.filter(|_| !self.is_ticked.load(SeqCst)) else { return false };
        // Asked first, so that the last sample comes after its last thread.
        let can_work = control.can_work_while_idle();
        if control.may_have_run() {
            self.enforce(owner);
        }
        can_work || control.can_work_while_idle()
    }

    /// Returns whether a call is running.
    fn enforce(&self, owner: &dyn PoolOwner) -> bool {
        let (settings, mut vacancies) = (owner.settings(), Vec::new());
        let mut state = lock(&self.state);
        let (call, now) = (self.call.load(SeqCst), Instant::now());
        // A call without limits does not announce itself, but can be cancelled.
        let is_running = call & !STOPPED != 0
            || (call == STOPPED && self.slot().is_some_and(|slot| slot.is_in_call()));
        let since = state.seen.filter(|(seen, _)| *seen == call).map_or(now, |(_, since)| since);
        state.seen = Some((call, since));
        // In this order: a callback adds its time before it clears the flag.
        let is_paused = self.in_callback.load(Acquire);
        let used = (now - since)
            .saturating_sub(Duration::from_nanos(self.nanoseconds_in_callbacks.load(Acquire)));

        let stop_cause = match (&state.stop_cause, settings.timeout) {
            (Some(stop_cause), _) => is_running.then(|| stop_cause.clone()),
            (_, Some(timeout)) if is_running && !is_paused && used >= timeout => Some(Cause::new(
                FaultKind::Timeout,
                format!("no answer within the timeout of {timeout:?}"),
            )),
            _ if is_running && Moment::of(Some(now)).0 >= self.deadline.load(Relaxed) => {
                Some(out_of_time(settings))
            }
            _ => {
                state.control.as_deref().and_then(|control| self.over_memory_limit(control, owner))
            }
        };
        if let Some(cause) = stop_cause {
            self.stop_if(call, &mut state, &cause, &mut vacancies);
        }
        is_running
    }

    /// Samples the memory of a call that has just ended, unless it `took` only a moment.
    #[inline]
    pub fn check_memory(&self, took: Option<u64>, owner: &dyn PoolOwner) -> Option<Box<Cause>> {
        took.filter(|took| *took >= SHORT_CALL)?;
        let mut state = lock(&self.state);
        // A tick may have come first, and a guest that it has ended has no memory left to measure.
        state.stop_cause.take().or_else(|| self.over_memory_limit(state.control.as_deref()?, owner))
    }

    fn over_memory_limit(
        &self,
        control: &dyn Control,
        owner: &dyn PoolOwner,
    ) -> Option<Box<Cause>> {
        let limit = owner.settings().memory_limit?;
        let used = match control.resident_bytes() {
            Ok(used) => used,
            // A guest that cannot be measured must not run on unchecked.
            Err(cause) => return Some(cause),
        };
        owner.counters().peak_memory.fetch_max(used, Relaxed);
        self.headroom.store(limit.saturating_sub(used), Relaxed);
        let text = || format!("it used {used} bytes, and the memory limit is {limit}");
        (used > limit).then(|| Cause::new(FaultKind::OutOfMemory, text()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::testing::BareOwner;
    use super::*;

    /// Has too much memory until it is stopped, and none after that, as a dead worker has.
    #[derive(Default)]
    struct Greedy {
        is_stopped: AtomicBool,
    }

    impl Control for Greedy {
        fn stop(&self) {
            self.is_stopped.store(true, SeqCst);
        }

        fn resident_bytes(&self) -> Outcome<usize> {
            Ok(if self.is_stopped.load(SeqCst) { 0 } else { usize::MAX })
        }

        fn may_have_run(&self) -> bool {
            true
        }
    }

    #[test]
    fn a_call_fails_if_the_watchdog_ends_its_guest_just_before_the_last_sample() {
        let settings = Settings { memory_limit: Some(1 << 20), ..Settings::new("greedy") };
        let owner = BareOwner::new(settings);
        let watch = &owner.pool().slots[0].watch;
        watch.attach(Some(Arc::new(Greedy::default())));
        watch.tick(&*owner);
        let cause = watch.check_memory(Some(SHORT_CALL), &*owner);
        assert_eq!(cause.map(|cause| cause.kind), Some(FaultKind::OutOfMemory));
    }
}
