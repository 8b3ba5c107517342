//! A worker as core's policy sees it. This runs in the signal handler.

use std::ptr;

use sandgate_core::os::Errno;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::process::thread_id;
use sandgate_core::policy::Policy;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};
use sandgate_core::protocol::StderrTail;

use super::state::WorkerGlobals;
use super::{output, streams};
use crate::sys;
use crate::sys::descriptor::marked_number;
use crate::transport::turn;

/// Probes the guest's `len` bytes at `address`, which are too few to span more than two pages.
fn check_range(address: usize, len: usize, probe: impl Fn(usize) -> bool) -> Result<(), Errno> {
    const SMALLEST_PAGE: usize = 4096;
    let spans = address % SMALLEST_PAGE + len > SMALLEST_PAGE;
    if len != 0 && (!probe(address) || spans && !probe(address.wrapping_add(len - 1))) {
        Err(libc::EFAULT)
    } else {
        Ok(())
    }
}

impl GuestThread for WorkerGlobals {
    fn policy(&self) -> Option<&Policy> {
        Some(&self.config.policy)
    }

    fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno> {
        check_range(address, bytes.len(), sys::guest_calls::try_to_read)?;
        // SAFETY: the kernel could read the bytes. If another thread unmaps them now, the worker
        // ends.
        unsafe { ptr::copy(address as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    fn write(&self, address: usize, bytes: &[u8]) -> Result<(), Errno> {
        // SAFETY: the guest has named these bytes for its call to overwrite, and the probes stay
        // among them. The copy follows only if the kernel could write there, as for `read`.
        unsafe {
            check_range(address, bytes.len(), |byte| sys::guest_calls::try_to_write(byte))?;
            ptr::copy(bytes.as_ptr(), address as *mut u8, bytes.len());
        }
        Ok(())
    }

    fn forward(&self, call: &Syscall) -> Result<usize, Errno> {
        // The guest's own descriptors at those numbers carry the mark.
        if matches!(call.args[0], 1 | 2) {
            return output::forward(self, call);
        }
        // SAFETY: it is the guest's own `fstat` into the buffer that it named, or a socket call that
        // only reads. So it changes no memory but what the guest has asked for.
        unsafe { sys::guest_calls::issue(call) }
    }

    fn advise(&self, call: &Syscall) -> SyscallResult {
        // SAFETY: it is the guest's own advice, or has the effect that that may have.
        Ok(unsafe { sys::guest_calls::issue_marked(call) }?)
    }

    fn descriptor(&self, number: i32) -> Result<usize, Errno> {
        if self.config.descriptors.is_hidden(number) || streams::behind(number).is_some() {
            return Err(libc::EBADF);
        }
        Ok(if matches!(number, 1 | 2) { marked_number(number) } else { number as usize })
    }

    fn output_stream(&self, number: i32) -> Option<usize> {
        streams::behind(number)
    }

    fn adopt(&self, descriptor: Descriptor, close_on_exec: bool) -> Result<usize, Errno> {
        if !close_on_exec {
            sys::descriptor::keep_on_exec(&descriptor)?;
        }
        Ok(descriptor.leak())
    }

    fn duplicate(&self, number: i32, close_on_exec: bool) -> Result<usize, Errno> {
        if !self.is_open(number) {
            return Err(libc::EBADF);
        }
        streams::prepare_copy(self, number)?;
        self.adopt(sys::descriptor::duplicate(number)?, close_on_exec)
    }

    fn is_open(&self, number: i32) -> bool {
        !self.config.descriptors.is_hidden(number) && sys::descriptor::is_open(number)
    }

    fn process_id(&self) -> i32 {
        self.id()
    }

    fn is_main_thread(&self) -> bool {
        thread_id() == self.id()
    }

    fn stderr(&self) -> &StderrTail {
        &self.status.stderr
    }

    fn refused(&self, refused: RefusedCall<'_>) {
        // A handler of the guest's could jump away, and leave the queue locked.
        let mask = sys::signals::change_mask(libc::SIG_BLOCK, u64::MAX);
        self.status.refusals.send(refused, || turn::nudge_host(self.turn));
        sys::signals::change_mask(libc::SIG_SETMASK, mask);
    }
}
