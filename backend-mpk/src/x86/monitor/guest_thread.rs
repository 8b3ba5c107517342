//! What the policy's own handlers, which both backends share, need of the monitor.

use std::sync::atomic::Ordering::Relaxed;

use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::Policy;
use sandgate_core::policy::action::MemoryCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};
use sandgate_core::protocol::StderrTail;

use super::Monitor;
use super::numbers::Real;
use crate::x86::signals;

impl GuestThread for Monitor<'_> {
    fn policy(&self) -> Option<&Policy> {
        (!self.domain.loading.load(Relaxed)).then_some(&self.domain.sandbox.config.policy)
    }

    fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
        if self.domain.memory.holds(address, bytes.len()) || !self.domain.sandbox.host_readable {
            return self.domain.memory.read(address, bytes);
        }
        // An argument that the guest borrows from the host. As the local side, the kernel reads it
        // with the guest's rights; as the remote side, it writes `bytes` regardless of them.
        let (local, remote) = ([address, bytes.len()], [bytes.as_mut_ptr() as usize, bytes.len()]);
        let args = [
            self.block.thread_id as usize,
            local.as_ptr() as usize,
            1,
            remote.as_ptr() as usize,
            1,
            0,
        ];
        match self.forward_once(&Syscall { number: libc::SYS_process_vm_writev, args }) {
            Ok(count) if count == bytes.len() => Ok(()),
            _ => Err(libc::EFAULT),
        }
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Result<(), Errno> {
        self.domain.memory.write(address, bytes)
    }

    #[inline]
    fn forward(&self, call: &Syscall) -> Result<usize, Errno> {
        let mut call = *call;
        match call.number {
            libc::SYS_sendto | libc::SYS_sendmmsg => call.args[3] |= libc::MSG_NOSIGNAL as usize,
            libc::SYS_sendmsg => call.args[2] |= libc::MSG_NOSIGNAL as usize,
            _ => {}
        }
        signals::without_write_signals(self.block, || {
            if self.domain.has_sockets.load(Relaxed) {
                self.forward_with_socket_timeout(&call)
            } else {
                self.uninterrupted(|| self.forward_once(&call))
            }
        })
    }

    fn advise(&self, call: &Syscall) -> SyscallResult {
        self.serve_memory_call(MemoryCall::SYS_madvise, call)
    }

    fn descriptor(&self, number: i32) -> Result<usize, Errno> {
        self.hold_own(number)
    }

    fn output_stream(&self, number: i32) -> Option<usize> {
        match self.hold(number) {
            Ok(Real::Output(stream)) => Some(stream),
            _ => None,
        }
    }

    fn adopt(&self, descriptor: Descriptor, close_on_exec: bool) -> Result<usize, Errno> {
        self.install(descriptor, close_on_exec)
    }

    fn duplicate(&self, number: i32, close_on_exec: bool) -> Result<usize, Errno> {
        self.duplicate_from(number, 0, close_on_exec)
    }

    fn is_open(&self, number: i32) -> bool {
        lock(&self.domain.descriptors).get(number).is_ok()
    }

    fn process_id(&self) -> i32 {
        self.domain.process_id.get()
    }

    fn is_main_thread(&self) -> bool {
        self.is_main
    }

    fn stderr(&self) -> &StderrTail {
        &self.domain.stderr
    }

    fn refused(&self, refused: RefusedCall<'_>) {
        if !self.domain.loading.load(Relaxed) {
            self.domain.refusals.record(refused);
        }
    }
}
