//! Sandboxes that give each call a fresh guest, with a timeout and a memory limit.

use std::ops::Deref;
use std::sync::Mutex;
use std::time::Duration;

use sandgate::Sandbox;

use super::Route;
use crate::data::MIB;

const PAGE: usize = 4096;
/// What a call writes to.
const DIRTIED: usize = MIB;

static STATE: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// A sandbox that is shut down when this is dropped.
pub struct Limits(&'static Sandbox);

impl Limits {
    pub fn new(route: Route, configure: impl FnOnce(Sandbox) -> Sandbox) -> Self {
        let sandbox = route.sandbox().timeout(Duration::from_secs(10)).memory_limit(256 * MIB);
        Self(Box::leak(Box::new(configure(sandbox.instances(1)))))
    }
}

impl Deref for Limits {
    type Target = &'static Sandbox;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Limits {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

/// Gives this process `len` bytes of state, unless it has them.
pub fn build_state(len: usize) {
    STATE.lock().expect("nothing panics with it").resize(len, 1);
}

/// Writes to pages that are spread over the state. Returns whether all were as they were built.
pub fn dirty_state((): ()) -> bool {
    let mut state = STATE.lock().expect("nothing panics with it");
    let (pages, count) = (state.len() / PAGE, DIRTIED / PAGE);
    let bytes = state.iter_mut().step_by((pages / count).max(1) * PAGE).take(count);
    bytes.map(|byte| usize::from(std::mem::replace(byte, 2))).sum::<usize>() == count
}
