//! What a worker knows about itself.

use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use sandgate_core::policy::Policy;
use sandgate_core::policy::process::ProcessState;
use sandgate_core::protocol::{CrashLog, GuestConfig};

use crate::protocol::WorkerStatus;
use crate::protocol::server::FileEnforcement;

/// Large enough that no single frame is likely to step over it.
pub const STACK_GUARD: usize = 1 << 20;

/// What the server works out once for all its workers.
pub struct WorkerConfig {
    pub guest: GuestConfig,
    pub policy: Policy,
    pub files: FileEnforcement,
    /// The number of the server's socket, at which each worker gets its own.
    pub socket: RawFd,
    pub server_id: u32,
    /// Where the guard below the main thread's stack starts.
    pub guard_start: usize,
    /// Each worker changes its own copy.
    pub process: ProcessState,
    pub filter: Vec<libc::sock_filter>,
}

impl WorkerConfig {
    /// Whether an access to `address` failed because the main thread's stack, at `sp`, had run out.
    pub(super) fn is_stack_overflow(&self, address: usize, sp: usize) -> bool {
        /// A push or a stack probe lands no further below the stack pointer.
        const REACH: usize = 32 << 10;
        let is_guard = |at: usize| at.wrapping_sub(self.guard_start) < STACK_GUARD;
        is_guard(sp) || (is_guard(address) && sp.wrapping_sub(address) < REACH)
    }
}

/// What a worker's signal handler needs.
pub struct WorkerGlobals {
    pub config: &'static WorkerConfig,
    pub crash_log: &'static CrashLog,
    pub status: &'static WorkerStatus,
    pub turn: &'static AtomicU32,
    pub id: i32,
}

/// Never set in the server.
pub static WORKER: OnceLock<WorkerGlobals> = OnceLock::new();
