//! Lets go of the guests that have been idle for the sandbox's `idle_timeout`.
//!
//! Calls never read the clock for this. A timer compares each slot's count of calls with the one that
//! it saw last, and runs only while there is a guest that it could end.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandgate_core::os::{fork, lock, threads};

use super::{Lease, Runtime};
use crate::pool::{Alarm, Slot};
use crate::settings::Backend;

/// A guest goes at most two looks late.
const LOOKS_PER_TIMEOUT: u32 = 8;
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// A slot's count of calls, and its epoch.
type Progress = (u64, u64);

#[derive(Default)]
pub struct IdleTimer {
    alarm: Mutex<Option<Alarm>>,
    /// For each slot: how far it had got, and since when it has been seen there.
    seen: Mutex<Vec<Option<(Progress, Instant)>>>,
}

impl Runtime {
    /// Call it when a guest may have become one that the timer could end.
    pub(super) fn watch_for_idle(&self) {
        let Some(timeout) = self.settings.idle_timeout else { return };
        let period = (timeout / LOOKS_PER_TIMEOUT).max(SHORTEST_PERIOD);
        let Some(time) = Instant::now().checked_add(period) else { return };
        if self.generation != fork::generation() {
            return;
        }
        let mut alarm = lock(&self.idle.alarm);
        if alarm.is_none() {
            let this = Arc::downgrade(&self.share());
            let look = move || this.upgrade().map_or((), |this| this.look_for_idle(timeout));
            *alarm = Alarm::set(time, look).inspect_err(|cause| self.warn_of_idle(cause)).ok();
        }
    }

    fn look_for_idle(self: Arc<Self>, timeout: Duration) {
        *lock(&self.idle.alarm) = None;
        let (mut seen, now) = (lock(&self.idle.seen), Instant::now());
        seen.resize(self.pool.slots.len(), None);
        let (mut due, mut is_any_left) = (Vec::new(), false);
        for (slot, seen) in self.pool.slots.iter().zip(&mut *seen) {
            let (is_busy, progress) = (slot.is_busy(), progress_of(slot));
            let since = seen.filter(|(then, _)| *then == progress).map_or(now, |(_, since)| since);
            let has_guest = slot.watch.has_guest();
            *seen = (has_guest && !is_busy).then_some((progress, since));
            if has_guest {
                match !is_busy && now - since >= timeout {
                    true => due.push((slot.index, progress)),
                    false => is_any_left = true,
                }
            }
        }
        drop(seen);
        if !due.is_empty() {
            // Destructors may take long.
            let this = Arc::clone(&self);
            if let Err(error) = threads::spawn(c"sandgate idle", move || this.let_go(due)) {
                self.warn_of_idle(&error);
                is_any_left = true;
            }
        }
        if is_any_left {
            self.watch_for_idle();
        }
    }

    fn let_go(&self, due: Vec<(usize, Progress)>) {
        for (index, progress) in due {
            let lease =
                Lease::try_acquire(self, index).filter(|it| progress_of(it.slot()) == progress);
            let Some(mut lease) = lease else {
                self.watch_for_idle();
                continue;
            };
            // The drop of its last handle starts the timer again.
            if lease.has_guest() && !lease.guest().has_live_handles() {
                lease.run_last_destructors(None);
                let guest = lease.take_guest();
                lease.end_guest();
                // So that no caller waits for its end, or is turned away.
                drop(lease);
                drop(guest);
            }
        }
        // Protection keys are few. A fork server stays, as it makes the next start quick.
        let is_unused = |active: &Arc<_>| Arc::strong_count(active) == 1;
        self.source.release_backend(|active| is_unused(active) && active.kind == Backend::Mpk);
    }

    fn warn_of_idle(&self, error: &dyn std::fmt::Display) {
        tracing::warn!(target: "sandgate", sandbox = &*self.settings.name, %error, "an idle guest stays");
    }
}

fn progress_of(slot: &Slot) -> Progress {
    (slot.calls.load(std::sync::atomic::Ordering::Relaxed), slot.epoch())
}
