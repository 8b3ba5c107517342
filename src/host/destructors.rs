//! Runs the destructors of the objects whose handles have been dropped.
//!
//! Whoever holds the slot next runs them, in order: a call, `reset`, `shutdown`, or the slot's
//! *sweeper*. That is a thread which exists only while handles are being dropped.

use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use sandgate_core::fault::{Cause, FaultKind, FunctionName, Outcome};
use sandgate_core::guest;
use sandgate_core::os::fork::{self, PerProcess};
use sandgate_core::os::{lock, process, threads};

use super::call::maintenance_call;
use super::{Function, Lease, Runtime};
use crate::guest::entries;
use crate::pool::{Slot, Watch, this_thread};
use crate::values::{Home, ObjectOwner, Token};

/// How often a sweeper looks. A sandbox in use mostly gets there first, and keeps its slot.
const PERIOD: Duration = Duration::from_millis(10);
/// A sweeper ends after this many looks that found nothing.
const IDLE_LOOKS: u32 = 20;
/// How long the host's exit waits for destructors.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

const DROP: Function =
    Function::new(FunctionName::Named("the drop of a handle"), entries::drop_object);

impl Runtime {
    /// The slot of a guest that has not been discarded. In a forked child, the guest is the parent's.
    fn slot_of(&self, home: &Home) -> Option<&Slot> {
        let slot = &self.pool.slots[home.slot];
        (home.epoch == slot.epoch() && self.generation == fork::generation()).then_some(slot)
    }
}

impl ObjectOwner for Runtime {
    fn drop_later(&self, token: &Token) {
        let Some(slot) = self.slot_of(&token.home) else { return };
        slot.drops.push(token.home.epoch, token.id);
        slot.request_maintenance();
        if !slot.drops.has_sweeper.swap(true, SeqCst) {
            start_sweeper(self, slot);
        }
    }

    fn last_handle_has_gone(&self, home: &Home) {
        if let Some(slot) = self.slot_of(home) {
            slot.epoch_with_handles.store(0, Relaxed);
            self.settings.max_calls.inspect(|_| slot.request_maintenance());
            self.watch_for_idle();
        }
    }
}

#[cold]
fn start_sweeper(runtime: &Runtime, slot: &Slot) {
    let sweeper = Arc::new(Sweeper { runtime: runtime.share(), slot: slot.share() });
    SWEEPERS.get_or(Sweepers::new).add(&sweeper);
    if let Err(error) = threads::spawn(c"sandgate drops", move || sweeper.run()) {
        slot.drops.has_sweeper.store(false, SeqCst);
        tracing::warn!(target: "sandgate", sandbox = &*runtime.settings.name, %error, "destructor waits for the next call");
    }
}

struct Sweeper {
    runtime: Arc<Runtime>,
    slot: Arc<Slot>,
}

impl Sweeper {
    fn run(&self) {
        let drops = &self.slot.drops;
        loop {
            drops.sweeper.store(this_thread(), Relaxed);
            let mut idle_looks = 0;
            while idle_looks < IDLE_LOOKS && !self.runtime.is_closed.load(Relaxed) {
                threads::sleep(PERIOD);
                idle_looks = if drops.is_empty() { idle_looks + 1 } else { 0 };
                if idle_looks == 0 {
                    self.sweep();
                }
            }
            drops.sweeper.store(0, Relaxed);
            // A swap, so that it sees what a dropper pushed before finding the flag set.
            drops.has_sweeper.swap(false, SeqCst);
            let is_done = drops.is_empty() || self.runtime.is_closed.load(Relaxed);
            if is_done || drops.has_sweeper.swap(true, SeqCst) {
                return;
            }
        }
    }

    /// Runs destructors for as long as no caller wants the slot.
    fn sweep(&self) {
        let (pool, index) = (&self.runtime.pool, self.slot.index);
        if !std::ptr::eq(&*self.slot, &pool.slots[index]) {
            // Another slot stands in for this one, whose objects have gone with its guest.
            let pending = &self.slot.drops;
            return (0..pending.len()).for_each(|_| _ = pending.pop());
        }
        let is_unwanted = || !pool.is_wanted(index);
        let Some(mut lease) = Lease::try_acquire(&*self.runtime, index) else { return };
        lease.discard_if_due(None);
        if let Err(cause) = lease.run_destructors(None, is_unwanted) {
            lease.report_lost(&cause);
            *lock(&lease.slot().drops.fault) = Some(cause);
        }
    }

    fn has_work(&self) -> bool {
        let slot = &self.slot;
        // In this order: the sweeper takes the slot before it takes an object.
        let is_pending = !slot.drops.is_empty();
        match slot.holder() {
            0 => is_pending,
            // This is an exit from a callback, whose instance will never be free.
            holder if holder == this_thread() => false,
            holder => is_pending || slot.drops.is_sweeper(holder),
        }
    }
}

/// The sweepers that the host's exit waits for. The end of `main` drops many a handle.
struct Sweepers(Mutex<Vec<Weak<Sweeper>>>);

static SWEEPERS: PerProcess<Sweepers> = PerProcess::new();

impl Sweepers {
    fn new() -> Self {
        process::at_exit(Self::wait_at_exit);
        Self(Mutex::default())
    }

    fn add(&self, sweeper: &Arc<Sweeper>) {
        let mut all = lock(&self.0);
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(sweeper));
    }

    extern "C" fn wait_at_exit() {
        // Racing threads and forked children each register the handler.
        static HAS_WAITED: AtomicBool = AtomicBool::new(false);
        let Some(all) = SWEEPERS.existing().filter(|_| !guest::in_guest()) else { return };
        let has_work = || lock(&all.0).iter().filter_map(Weak::upgrade).any(|one| one.has_work());
        let start = Instant::now();
        if !HAS_WAITED.swap(true, Relaxed) {
            while has_work() && start.elapsed() < EXIT_TIMEOUT {
                threads::sleep(Duration::from_millis(1));
            }
        }
    }
}

impl Lease<'_> {
    fn run_destructors(
        &mut self,
        outer: Option<&Watch>,
        mut may_go_on: impl FnMut() -> bool,
    ) -> Outcome<()> {
        let slot = self.slot();
        while may_go_on()
            && let Some((epoch, id)) = slot.drops.pop()
        {
            if epoch == slot.epoch() {
                maintenance_call(self, outer, &DROP, &id.to_ne_bytes())?;
            }
        }
        Ok(())
    }

    /// Runs the destructors that come before a call. Its timeout bounds how long they hold it up.
    /// The call may rely on the end of a borrow, as on a transaction's rollback, so it never overtakes one.
    pub(super) fn run_destructors_before_call(&mut self, outer: Option<&Watch>) -> Outcome<()> {
        let (runtime, slot) = (self.owner(), self.slot());
        if slot.drops.is_empty() {
            return Ok(());
        }
        let (start, timeout) = (
            Instant::now(),
            runtime.settings.timeout.into_iter().chain(self.ticket.time_left()).min(),
        );
        let is_within = |part| timeout.is_none_or(|timeout| start.elapsed() < timeout / part);
        let mut is_late = false;
        let done = self.run_destructors(outer, || {
            let must_wait = slot.drops.has_borrowers();
            let has_time = is_within(if must_wait { 1 } else { 4 });
            is_late = must_wait && !has_time;
            has_time
        });
        runtime.counters.add_time_queued(start.elapsed());
        if !slot.drops.is_empty() {
            slot.request_maintenance();
        }
        if is_late {
            let text = "before the call, the drops of proxies that borrow took all of its time";
            return Err(Cause::new(FaultKind::Timeout, text));
        }
        done
    }

    /// Runs all destructors in a guest that is about to be discarded.
    pub fn run_last_destructors(&mut self, outer: Option<&Watch>) {
        if !self.slot().is_corrupt()
            && let Err(cause) = self.run_destructors(outer, || true)
        {
            self.report_lost(&cause);
        }
        self.slot().drops.take_fault();
    }

    /// There may be no later call to fail with it.
    fn report_lost(&self, cause: &Cause) {
        let name = &*self.owner().settings.name;
        let fault = cause.clone().at(name, None);
        tracing::warn!(target: "sandgate", sandbox = name, kind = ?fault.kind(), %fault, "destructor faulted");
    }
}
