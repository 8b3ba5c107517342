//! What core's handlers for the calls on a process need of a worker. This runs in the signal handler.

use sandgate_core::os::attributes;
use sandgate_core::os::process::thread_id;
use sandgate_core::policy::process::{GuestProcess, MOST_THREADS, ProcessState, ThreadHints};
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::output::precedes_a_thread;
use super::state::WorkerGlobals;
use crate::transport::turn;

static HINTS: [ThreadHints; MOST_THREADS] = [const { ThreadHints::free() }; MOST_THREADS];

impl WorkerGlobals {
    /// Gets all its CPUs back before a call that would show or pass on the main thread's affinity.
    pub(super) fn unpin_for(&self, call: &Syscall) {
        let on_affinity = [libc::SYS_sched_getaffinity, libc::SYS_sched_setaffinity];
        if (on_affinity.contains(&call.number) || precedes_a_thread(call))
            && thread_id() == self.process_id()
        {
            self.status.pin.ask(|| turn::wake_host(self.turn));
        }
    }
}

impl GuestProcess for WorkerGlobals {
    fn state(&self) -> &ProcessState {
        &self.config.process
    }

    fn thread_hints(&self) -> &[ThreadHints] {
        &HINTS
    }

    fn thread_id(&self) -> i32 {
        thread_id()
    }

    fn has_other_thread(&self, id: i32) -> bool {
        attributes::has_thread(id)
    }

    fn descriptor_limit(&self) -> usize {
        self.config.descriptors.limit as usize
    }

    fn enforce_limit(&self, resource: u32, soft: u64) -> bool {
        attributes::limits(resource)
            .and_then(|[_, hard]| attributes::set_limits(resource, [soft.min(hard), hard]))
            .is_ok()
    }
}
