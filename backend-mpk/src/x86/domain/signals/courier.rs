//! Gets the attention of the threads that have signals, and runs the timers.
//!
//! A nudge is lost if it lands in the gate, or just before a call that blocks. So a thread of the
//! host's, the courier, repeats it until the bell has been answered. A guest gets one when it first
//! arms a timer or signals another thread.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use sandgate_core::os::process::thread_id;
use sandgate_core::os::threads::spawn_with_stack;
use sandgate_core::os::{Errno, lock};

use super::state::{MAIN_THREAD, SignalState, ThreadKey};
use crate::x86::domain::Domain;
use crate::x86::signals::nudge;

const NUDGE_INTERVAL: Duration = Duration::from_micros(500);
/// However fast a guest's timers are, the courier leaves the lock to others for this long.
const SHORTEST_REST: Duration = Duration::from_micros(50);
const STACK: usize = 128 << 10;

/// A guest's signals, locked. The threads whose bells are rung meanwhile are nudged as it is dropped.
pub struct LockedSignals<'a> {
    state: MutexGuard<'a, SignalState>,
    domain: &'a Arc<Domain>,
    /// It looks at its bell by itself, as it leaves the monitor.
    caller: ThreadKey,
}

impl Deref for LockedSignals<'_> {
    type Target = SignalState;

    fn deref(&self) -> &SignalState {
        &self.state
    }
}

impl DerefMut for LockedSignals<'_> {
    fn deref_mut(&mut self) -> &mut SignalState {
        &mut self.state
    }
}

impl LockedSignals<'_> {
    /// Has the courier look at the timers and the bells.
    pub fn summon_courier(&self) -> Result<(), Errno> {
        let signals = &self.domain.signals;
        let mut courier = lock(&signals.courier);
        if courier.is_none() {
            signals.has_courier.store(true, SeqCst);
            let domain = Arc::clone(self.domain);
            let thread = spawn_with_stack(c"sandgate signal", STACK, move || domain.run_courier());
            *courier = Some(thread.map_err(|_| libc::EAGAIN)?);
        }
        signals.changed.notify_one();
        Ok(())
    }
}

impl Drop for LockedSignals<'_> {
    fn drop(&mut self) {
        self.state.rung.retain(|key| *key != self.caller);
        if !self.state.rung.is_empty() {
            // Without a courier a signal still arrives, at its thread's next system call at the latest.
            let _ = self.summon_courier();
            for key in self.state.rung.drain(..) {
                self.domain.nudge(key);
            }
        }
    }
}

impl Domain {
    pub fn lock_signals(self: &Arc<Self>, caller: ThreadKey) -> LockedSignals<'_> {
        LockedSignals { state: lock(&self.signals.state), domain: self, caller }
    }

    /// Returns false for a main thread that is between calls. The state must be locked.
    fn nudge(&self, key: ThreadKey) -> bool {
        let id = if key == MAIN_THREAD { self.calling_thread.load(SeqCst) } else { key };
        if id != 0 {
            self.signals.has_nudged_caller.fetch_or(key == MAIN_THREAD, Relaxed);
            nudge(id);
        }
        id != 0
    }

    fn run_courier(&self) {
        let (signals, mut state) = (&self.signals, lock(&self.signals.state));
        // The threads of a guest that has been stopped need the lock to leave.
        while signals.has_courier.load(SeqCst) && !self.is_stopped() {
            let mut rest = state.expire_timers(self).unwrap_or(Duration::MAX);
            state.rung.clear();
            for (key, thread) in &state.threads {
                if thread.bell.load(SeqCst) && self.nudge(*key) {
                    rest = rest.min(NUDGE_INTERVAL);
                }
            }
            let woken = signals.changed.wait_timeout(state, rest.max(SHORTEST_REST));
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    /// Ends the courier, and waits for it. No thread of the guest may be running.
    pub fn end_courier(&self) {
        let state = lock(&self.signals.state);
        self.signals.has_courier.store(false, SeqCst);
        let Some(courier) = lock(&self.signals.courier).take() else { return };
        drop(state);
        self.signals.changed.notify_one();
        courier.join();
    }

    /// Makes this thread the one that runs the main thread. Returns whether signals wait for it.
    pub fn arrive(&self, thread: i32) -> bool {
        self.process.start_turn(thread);
        // A sender either sees the thread, or has rung the bell before it is read here.
        self.calling_thread.store(thread, SeqCst);
        self.signals.main_bell.load(SeqCst)
    }

    /// Undoes [`arrive`](Self::arrive). No nudge is left to interrupt the host's own system calls.
    #[inline]
    pub fn depart(&self) {
        let thread = self.calling_thread.load(Relaxed);
        self.calling_thread.store(0, Relaxed);
        if self.signals.has_courier() {
            self.process.end_turn(thread);
            let _no_nudge_is_under_way = lock(&self.signals.state);
            if self.signals.has_nudged_caller.load(Relaxed) {
                self.signals.has_nudged_caller.store(false, Relaxed);
                // One that has been sent arrives as any system call returns.
                thread_id();
            }
        }
    }
}
