//! Serves the calls on shared memory that the filter traps. This runs in the signal handler.

use std::ffi::CStr;

use sandgate_core::os::Errno;
use sandgate_core::os::descriptor::Descriptor;
use sandgate_core::os::mapping::page_size;
use sandgate_core::policy::action::SharedMemoryCall;
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::shared_memory::{ANONYMOUS, NAME_SIZE, read_name};
use sandgate_core::policy::supervise::{GuestThread, Syscall};

use super::output::Relay;
use super::state::WorkerGlobals;
use crate::sys::guest_calls;

impl WorkerGlobals {
    pub(super) fn serve_shared_memory_call(
        &self,
        which: SharedMemoryCall,
        call: &Syscall,
    ) -> Result<usize, Errno> {
        let [first, second, ..] = call.args;
        match which {
            SharedMemoryCall::SYS_memfd_create => {
                let (mut room, flags) = ([0; NAME_SIZE], second as u32);
                let file = self.new_file(call, read_name(self, first, &mut room)?, flags, 0)?;
                self.adopt(file, flags & libc::MFD_CLOEXEC != 0)
            }
            SharedMemoryCall::SYS_mmap => {
                let size = second.checked_next_multiple_of(page_size()).ok_or(libc::ENOMEM)?;
                let file = self.new_file(call, ANONYMOUS, 0, size).map_err(|_| libc::ENOMEM)?;
                // SAFETY: the guest has asked for new memory there, and the file holds only zeros.
                unsafe { guest_calls::map_file_instead(call, &file) }
            }
            SharedMemoryCall::SYS_madvise => {
                self.refused(RefusedCall::new(call.number, libc::EINVAL, None));
                Err(libc::EINVAL)
            }
        }
    }

    fn new_file(
        &self,
        call: &Syscall,
        name: &CStr,
        flags: u32,
        size: usize,
    ) -> Result<Descriptor, Errno> {
        let file = Relay::lock(self).create_memory_file(name, flags, size);
        if matches!(file, Err(libc::ENFILE)) {
            self.refused(RefusedCall::new(call.number, libc::ENFILE, None));
        }
        file
    }
}
