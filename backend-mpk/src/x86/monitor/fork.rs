//! Makes a fresh guest look like a forked process, as a worker is.
//!
//! Every guest of an instance starts from one snapshot, with the state of any generator of random
//! numbers that was seeded before. Libraries seed again when they notice a fork. So before its
//! first call a guest runs libc's `fork`, handlers and all, and is told that it is the child.

use sandgate_core::os::lock;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;

impl Monitor<'_> {
    /// Answers `call`, which the policy refuses, if it is the one fork that a fresh guest makes.
    pub(super) fn serve_first_fork(&self, call: &Syscall) -> Option<SyscallResult> {
        let [flags, _, _, id_for_child, ..] = call.args;
        let is_first = call.number == libc::SYS_clone
            && self.is_main
            && self.domain.process_id.take_awaited_fork();
        is_first.then(|| {
            lock(&self.domain.space).wipe_for_fork()?;
            let (parent, id) = (self.domain.process_id.get(), self.domain.process_id.renew());
            self.domain.process.renumber(parent, id);
            if flags as i32 & libc::CLONE_CHILD_SETTID != 0 {
                self.write(id_for_child, &id.to_ne_bytes())?;
            }
            Ok(0)
        })
    }
}
