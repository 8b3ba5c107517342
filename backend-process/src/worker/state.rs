//! What a worker knows about itself.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use sandgate_core::policy::Policy;
use sandgate_core::policy::process::ProcessState;
use sandgate_core::protocol::{CrashLog, GuestConfig};

use super::hidden::DescriptorLayout;
use crate::protocol::WorkerStatus;
use crate::sys::signal_frame::SignalStack;

/// Large enough that no single frame is likely to step over it.
pub const STACK_GUARD: usize = 1 << 20;

/// No process has this id, and no rule of the policy this value.
pub const OWN_ID: i32 = 0x7f1d_1d1d;

/// What the server works out once for all its workers.
pub struct WorkerConfig {
    pub guest: GuestConfig,
    pub policy: Policy,
    pub descriptors: DescriptorLayout,
    pub server_id: u32,
    /// Where the guard below the main thread's stack starts.
    pub guard_start: usize,
    /// Each worker changes its own copy.
    pub process: ProcessState,
    pub stack_top: usize,
    /// The main thread's, while the guest gives it none.
    pub signal_stack: SignalStack,
    /// It has [`OWN_ID`] in the place of a worker's process id.
    pub filter: Vec<libc::sock_filter>,
}

impl WorkerConfig {
    /// Whether `sp` is in the main thread's stack, with `size` bytes left below it.
    pub(super) fn has_room(&self, sp: usize, size: usize) -> bool {
        (self.guard_start + STACK_GUARD + size..self.stack_top).contains(&sp)
    }

    /// Whether an access to `address` failed because the main thread's stack, at `sp`, had run out.
    /// The kernel gives no address when it finds no room for a signal frame.
    pub(super) fn is_stack_overflow(&self, address: Option<usize>, sp: usize) -> bool {
        /// A push, a stack probe or a signal frame lands no further below the stack pointer.
        const REACH: usize = 32 << 10;
        let is_guard = |at: usize| at.wrapping_sub(self.guard_start) < STACK_GUARD;
        let address = address.unwrap_or(sp.wrapping_sub(REACH - 1));
        is_guard(sp) || (is_guard(address) && sp.wrapping_sub(address) < REACH)
    }
}

/// What a worker's signal handler needs.
pub struct WorkerGlobals {
    pub config: &'static WorkerConfig,
    pub crash_log: &'static CrashLog,
    pub status: &'static WorkerStatus,
    pub turn: &'static AtomicU32,
    /// A fork from a template changes it.
    pub id: AtomicI32,
}

impl WorkerGlobals {
    pub fn id(&self) -> i32 {
        self.id.load(Relaxed)
    }
}

/// Puts a worker's process `id` in the place of [`OWN_ID`].
pub fn insert_id(filter: &mut [libc::sock_filter], id: i32) {
    filter.iter_mut().filter(|it| it.k == OWN_ID as u32).for_each(|it| it.k = id as u32);
}

/// Never set in the server.
pub static WORKER: OnceLock<WorkerGlobals> = OnceLock::new();
