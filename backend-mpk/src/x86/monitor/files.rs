//! Serves the calls on paths. The monitor is both beside the guest and the trusted side.

use std::sync::Arc;

use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::Policy;
use sandgate_core::policy::action::PathCall;
use sandgate_core::policy::files::{self, Answer, FileCall, FileClient, FileState, Lent, Request};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;
use super::numbers::{Real, reserve_stdio};

struct Client<'a> {
    monitor: &'a Monitor<'a>,
    state: Arc<FileState>,
}

impl Monitor<'_> {
    #[inline(never)]
    pub(super) fn serve_file_call(&self, which: PathCall, call: &Syscall) -> SyscallResult {
        let call = FileCall::decode(which, call)?;
        if let Some(result) = call.stat_descriptor(self) {
            return Ok(result?);
        }
        let mut message = vec![0; call.room()];
        let len = call.gather(self, &mut message)?;
        let request = Request::parse(&message[..len]).ok_or(libc::EINVAL)?;
        let _in_progress = self.domain.files.begin_request();
        let client = Client { monitor: self, state: self.domain.file_state() };
        let closes = call.closes_on_exec();
        let _reserved = reserve_stdio()?;
        Ok(match files::serve(&request, &client)? {
            Answer::Value(value, bytes) => call.deliver(&bytes, self).map(|()| value),
            Answer::File(file) => self.adopt(file, closes),
            Answer::Duplicate(number) => self.duplicate(number, closes),
            Answer::Waiting(fifo) => self.uninterrupted(|| self.adopt(fifo.open()?, closes)),
        }?)
    }
}

impl FileClient for Client<'_> {
    fn file_policy(&self) -> Option<&Policy> {
        self.monitor.policy()
    }

    fn state(&self) -> &FileState {
        &self.state
    }

    fn lend(&self, number: i32) -> Result<Lent, Errno> {
        Ok(match self.monitor.hold(number)? {
            Real::Own(real) => Lent::Own(real),
            Real::Output(_) => Lent::HostStream,
        })
    }

    fn maps(&self) -> Result<Vec<u8>, Errno> {
        Ok(lock(&self.monitor.domain.space).maps_text())
    }

    fn id(&self) -> i32 {
        self.monitor.process_id()
    }

    fn is_stopped(&self) -> bool {
        self.monitor.domain.is_stopped()
    }

    fn fatal_calls(&self) -> &[i64] {
        &self.monitor.domain.sandbox.fatal_calls
    }

    fn report(&self, refused: RefusedCall<'_>) {
        self.monitor.refused(refused);
    }
}
