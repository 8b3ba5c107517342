//! What core's handlers for the calls on a process need of the monitor.

use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::process::{GuestProcess, ProcessState, ThreadHints};

use super::Monitor;

impl GuestProcess for Monitor<'_> {
    fn state(&self) -> &ProcessState {
        &self.domain.process.state
    }

    fn thread_hints(&self) -> &[ThreadHints] {
        self.domain.process.hints()
    }

    fn thread_id(&self) -> i32 {
        if self.is_main { self.domain.process_id.get() } else { self.block.thread_id }
    }

    fn has_other_thread(&self, id: i32) -> bool {
        lock(&self.domain.threads).iter().any(|(its, thread)| *its == id && !thread.is_finished())
    }

    /// The kernel would hold the whole host to any other.
    fn enforce_limit(&self, resource: u32, soft: u64) -> bool {
        let is_kept_here = resource == libc::RLIMIT_NOFILE;
        if is_kept_here {
            lock(&self.domain.descriptors).limit = soft as usize;
        }
        is_kept_here
    }

    fn may_issue(&self, number: i64) -> Result<(), Errno> {
        self.check_host_filter(number)
    }
}
