//! Keeps a slow start from holding a caller past its deadline.
//!
//! Loading the program cannot be stopped half way, and a snapshot that was stopped each time would
//! never be made. So another thread does that, and a start that a caller has left goes to the next.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::os::{lock, threads};

use super::{Lease, Runtime};
use crate::backends::RunningGuest;
use crate::pool::{Watch, cancelled};

/// How often a waiting caller looks whether it has been stopped.
const LOOK: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Start {
    guest: Mutex<Option<Outcome<RunningGuest>>>,
    is_done: Condvar,
    watch: Watch,
}

/// The starts that no caller waits for.
#[derive(Default)]
pub struct LeftStarts(Mutex<Vec<Arc<Start>>>);

impl LeftStarts {
    /// Stops them where that can be done. No caller gets their guests.
    pub fn abandon(&self) {
        let starts = std::mem::take(&mut *lock(&self.0));
        for start in starts {
            start.watch.stop(&cancelled());
        }
    }
}

impl Start {
    fn begin(runtime: &Runtime) -> Outcome<Arc<Self>> {
        let (start, runtime) = (Arc::<Self>::default(), runtime.root().share());
        let theirs = Arc::clone(&start);
        let make = move || {
            let guest = runtime.fresh_guest(Some(&theirs.watch));
            drop(runtime);
            *lock(&theirs.guest) = Some(guest);
            theirs.is_done.notify_all();
        };
        threads::spawn(c"sandgate start", make)
            .map_err(|error| Cause::unavailable("start the thread that starts a guest", error))?;
        Ok(start)
    }

    fn wait(&self, longest: Duration) -> Option<Outcome<RunningGuest>> {
        let waited = self.is_done.wait_timeout_while(lock(&self.guest), longest, |it| it.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.take()
    }
}

impl Lease<'_> {
    /// A guest for this slot, whose `watch` stops the start.
    pub(super) fn start_guest(&self, watch: &Watch) -> Outcome<RunningGuest> {
        let runtime = self.owner();
        if self.ticket.end().is_none() {
            return runtime.fresh_guest(Some(watch));
        }
        let has_left_start = !lock(&runtime.source.left_starts.0).is_empty();
        if !has_left_start && let Some(guest) = runtime.forked_guest()? {
            return Ok(guest);
        }
        loop {
            let left = lock(&runtime.source.left_starts.0).pop();
            let is_own = left.is_none();
            let start = left.map_or_else(|| Start::begin(runtime), Ok)?;
            match self.wait_for(start, watch)? {
                Ok(guest) if is_own || guest.snapshot == runtime.source.snapshots.number() => {
                    return Ok(guest);
                }
                Err(cause) if is_own => return Err(cause),
                // It is old news by now.
                _ => {}
            }
        }
    }

    /// The outer error is the caller's, and the inner one the start's.
    fn wait_for(&self, start: Arc<Start>, watch: &Watch) -> Outcome<Outcome<RunningGuest>> {
        loop {
            if let Some(guest) = start.wait(self.ticket.time_left().unwrap_or(LOOK).min(LOOK)) {
                return Ok(guest);
            }
            if let Some(cause) = self.ticket.check(self.owner()).err().or(watch.stop_cause()) {
                lock(&self.owner().source.left_starts.0).push(start);
                let text = format!("before the call, while a guest started: {}", cause.text);
                return Err(Cause::new(cause.kind, text));
            }
        }
    }
}
