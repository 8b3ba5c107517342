//! Shares the process's few protection keys between tests that run in parallel.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Condvar, LazyLock, Mutex};
use std::{env, process, thread};

use super::{Backend, FaultKind, PATIENCE, Sandbox, child_case, test_name};

/// There are 14 keys to spare at most, and a sandbox's shared buffers may need one too.
const CONCURRENT_MPK_SANDBOXES: usize = 6;

static FREE_SLOTS: Mutex<usize> = Mutex::new(CONCURRENT_MPK_SANDBOXES);
static SLOT_FREED: Condvar = Condvar::new();

static WHY_NO_MPK: LazyLock<Option<String>> = LazyLock::new(|| {
    // Under strict overcommit, `mpk` runs only with a small mailbox.
    static PROBE: Sandbox = Sandbox::named("probe").backend(Backend::Mpk).max_message(1 << 20);
    let started = PROBE.warm_up();
    PROBE.shutdown();
    let fault = started.err()?;
    assert_eq!(fault.kind(), FaultKind::Unavailable, "{fault}");
    announce(&format!("skipping the mpk tests: {fault}"));
    Some(fault.to_string())
});

/// Whether this machine can run the backend. Panics if it cannot but is required to.
pub fn can_run(backend: Backend) -> bool {
    // A child's parent has asked already, and the child may need a process that sandgate has not
    // touched yet.
    if backend != Backend::Mpk || child_case().is_some() {
        return true;
    }
    let Some(reason) = &*WHY_NO_MPK else { return true };
    let required = env::var_os("SANDGATE_REQUIRE_MPK").is_some_and(|value| value == "1");
    assert!(!required, "SANDGATE_REQUIRE_MPK is set, but {reason}");
    false
}

/// A test's right to run its sandboxes. Dropping it shuts them down.
pub struct Lease {
    sandboxes: Vec<&'static Sandbox>,
    slots: usize,
    _watchdog: Option<Sender<()>>,
}

impl Lease {
    /// Waits for room. A test with more sandboxes than there are slots runs by itself.
    pub fn new(backend: Backend, sandboxes: &[&'static Sandbox]) -> Self {
        let mut lease = Self::for_builders(backend, sandboxes.len());
        lease.sandboxes = sandboxes.to_vec();
        lease
    }

    /// Waits for room for `count` sandboxes that the test makes and drops.
    pub fn for_builders(backend: Backend, count: usize) -> Self {
        let keys = if backend == Backend::Mpk { count } else { 0 };
        let slots = keys.min(CONCURRENT_MPK_SANDBOXES);
        *SLOT_FREED.wait_while(FREE_SLOTS.lock().unwrap(), |free| *free < slots).unwrap() -= slots;
        // A child is watched by its parent.
        let watchdog = child_case().is_none().then(watchdog);
        Self { sandboxes: Vec::new(), slots, _watchdog: watchdog }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.sandboxes.iter().for_each(|sandbox| sandbox.shutdown());
        *FREE_SLOTS.lock().unwrap() += self.slots;
        SLOT_FREED.notify_all();
    }
}

/// Ends the whole run, naming the test, unless the sender is dropped in time.
fn watchdog() -> Sender<()> {
    let (sender, receiver) = mpsc::channel();
    let test = test_name();
    thread::spawn(move || {
        if receiver.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            announce(&format!("{test} hangs"));
            process::abort();
        }
    });
    sender
}

/// Unlike `eprintln!`, this is not captured by the test harness.
pub fn announce(message: &str) {
    _ = writeln!(io::stderr(), "{message}");
}
