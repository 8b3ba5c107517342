//! What a slot's calls tell the `watchdog`, and why it has stopped them.
//!
//! A call only announces its start and end in an atomic. The watchdog times a call from when it
//! first sees it, so a timeout is never early, and is late by at most two ticks.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::host::Control;
use sandgate_core::os::lock;

use super::watchdog;
use crate::settings::Settings;

/// Set in [`Watch::call`] once the call has been stopped.
const STOPPED: u64 = 1 << 63;
/// In nanoseconds. What a shorter call has allocated is left for the next tick to see.
const SHORT_CALL: u64 = 250_000;
/// How many ticks a slot stays in use after a call, so that the next need not wake the watchdog.
const LINGERING_TICKS: u8 = 16;

/// The means to stop whatever runs in one slot.
#[derive(Default)]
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
    nanoseconds_in_callbacks: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    control: Option<Arc<dyn Control>>,
    stop_cause: Option<Box<Cause>>,
    /// The nested call that this one waits for.
    inner: Option<&'static Watch>,
    /// The call that the watchdog last saw, and since when.
    seen: Option<(u64, Instant)>,
}

impl Watch {
    /// Names the slot's guest, or lets go of it.
    pub fn attach(&self, control: Option<Arc<dyn Control>>) {
        // The old one is dropped outside the lock, which the watchdog needs.
        let _old = std::mem::replace(&mut lock(&self.state).control, control);
        self.clear();
    }

    /// Forgets why a guest that has been discarded was stopped.
    fn clear(&self) {
        let mut state = lock(&self.state);
        (state.stop_cause, state.inner) = (None, None);
        self.call.store(0, SeqCst);
        self.in_callback.store(false, SeqCst);
    }

    #[inline]
    pub fn begin(&'static self, call: u64, settings: &'static Settings) -> Outcome<()> {
        self.nanoseconds_in_callbacks.store(0, Relaxed);
        self.was_used.store(true, Relaxed);
        // Also the fence between announcing the call and looking whether it is ticked.
        self.call.fetch_or(call, SeqCst);
        if self.is_ticked.load(SeqCst) { Ok(()) } else { self.ask_for_ticks(settings) }
    }

    #[cold]
    pub fn ask_for_ticks(&'static self, settings: &'static Settings) -> Outcome<()> {
        if !settings.has_limits() || self.is_ticked.swap(true, SeqCst) {
            return Ok(());
        }
        watchdog::add(self, settings).inspect_err(|_| self.is_ticked.store(false, SeqCst))
    }

    /// Ends the call, and returns the cause if it was stopped.
    #[inline]
    pub fn end(&self) -> Option<Box<Cause>> {
        (self.call.swap(0, SeqCst) & STOPPED != 0).then(|| lock(&self.state).stop_cause.take())?
    }

    pub fn is_stopped(&self) -> bool {
        self.call.load(SeqCst) & STOPPED != 0
    }

    /// Stops the clock while `callback` runs.
    pub fn pause<R>(&self, callback: impl FnOnce() -> R) -> R {
        let start = Instant::now();
        self.in_callback.store(true, Release);
        let result = callback();
        self.nanoseconds_in_callbacks.store(
            self.nanoseconds_in_callbacks.load(Relaxed) + start.elapsed().as_nanos() as u64,
            Release,
        );
        self.in_callback.store(false, Release);
        result
    }

    /// Makes a stop of this call reach `inner` too, until it is set again. Returns the one before.
    pub fn set_inner(&self, inner: Option<&'static Watch>) -> Option<&'static Watch> {
        std::mem::replace(&mut lock(&self.state).inner, inner)
    }

    /// Stops the running call and those nested in it. Repeat it until that has ended.
    pub fn stop(&self, cause: &Cause) {
        self.stop_if(self.call.load(SeqCst), &mut lock(&self.state), cause);
    }

    fn stop_if(&self, call: u64, state: &mut State, cause: &Cause) {
        if self.call.compare_exchange(call, call | STOPPED, SeqCst, SeqCst).is_ok() {
            state.stop_cause.get_or_insert_with(|| Box::new(cause.clone()));
            state.control.as_ref().inspect(|control| control.stop());
            state.inner.inspect(|inner| inner.stop(cause));
        }
    }

    /// Enforces the limits. Returns false if the slot is out of use; its next call asks for ticks again.
    pub(super) fn tick(&self, settings: &Settings) -> bool {
        let was_used = self.was_used.swap(false, SeqCst);
        let left = self.ticks_left.load(Relaxed);
        // The first tick after a call has seen all of it, so later ones have nothing to measure.
        let is_lingering =
            !was_used && (1..LINGERING_TICKS).contains(&left) && self.call.load(SeqCst) == 0;
        let is_active = (!is_lingering && self.enforce(settings)) || was_used;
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

    /// Enforces the memory limit between calls. Returns false if there is no longer an idle guest.
    pub(super) fn tick_idle(&self, settings: &Settings) -> bool {
        let control = lock(&self.state).control.as_deref().map(Control::may_have_run);
        let Some(may_have_run) = control.filter(|_| !self.is_ticked.load(SeqCst)) else {
            return false;
        };
        if may_have_run {
            self.enforce(settings);
        }
        true
    }

    /// Returns whether a call is running.
    fn enforce(&self, settings: &Settings) -> bool {
        let mut state = lock(&self.state);
        let (call, now) = (self.call.load(SeqCst), Instant::now());
        let is_running = call & !STOPPED != 0;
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
            _ => state.control.as_deref().and_then(|control| over_memory_limit(control, settings)),
        };
        if let Some(cause) = stop_cause {
            self.stop_if(call, &mut state, &cause);
        }
        is_running
    }

    /// Samples the memory of a call that has just ended, unless it `took` only a moment.
    #[inline]
    pub fn check_memory(&self, took: Option<u64>, settings: &Settings) -> Option<Box<Cause>> {
        took.filter(|took| *took >= SHORT_CALL)?;
        let mut state = lock(&self.state);
        // A tick may have come first, and a guest that it has ended has no memory left to measure.
        state.stop_cause.take().or_else(|| over_memory_limit(state.control.as_deref()?, settings))
    }
}

fn over_memory_limit(control: &dyn Control, settings: &Settings) -> Option<Box<Cause>> {
    let limit = settings.memory_limit?;
    let used = match control.resident_bytes() {
        Ok(used) => Some(used).filter(|used| *used > limit)?,
        // A guest that cannot be measured must not run on unchecked.
        Err(cause) => return Some(cause),
    };
    Some(Cause::new(
        FaultKind::OutOfMemory,
        format!("it used {used} bytes, and the memory limit is {limit}"),
    ))
}

#[cfg(test)]
mod tests {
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
        let watch = Watch::default();
        watch.attach(Some(Arc::new(Greedy::default())));
        watch.tick(&settings);
        let cause = watch.check_memory(Some(SHORT_CALL), &settings);
        assert_eq!(cause.map(|cause| cause.kind), Some(FaultKind::OutOfMemory));
    }
}
