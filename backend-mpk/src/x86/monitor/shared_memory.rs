//! Makes a guest's shared memory, so that its memory limit counts it.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::AsRawFd;

use sandgate_core::os::memory_files::memory_file;
use sandgate_core::os::paths;
use sandgate_core::os::{Errno, lock};
use sandgate_core::policy::action::{MemoryCall, SharedMemoryCall};
use sandgate_core::policy::refusal::RefusedCall;
use sandgate_core::policy::shared_memory::{ANONYMOUS, NAME_SIZE, read_name};
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallResult};

use super::Monitor;
use super::numbers::reserve_stdio;
use crate::elf::PAGE;
use crate::x86::memory::is_memory_file;

impl Monitor<'_> {
    pub(super) fn serve_shared_memory_call(
        &self,
        which: SharedMemoryCall,
        call: &Syscall,
    ) -> SyscallResult {
        if which == SharedMemoryCall::SYS_madvise {
            return self.serve_memory_call(MemoryCall::SYS_madvise, call);
        }
        lock(&self.domain.space).has_shared_memory = true;
        let [first, second, third, fourth, ..] = call.args;
        if which == SharedMemoryCall::SYS_memfd_create {
            let (mut room, flags) = ([0; NAME_SIZE], second as u32);
            let file = self.new_file(call, read_name(self, first, &mut room)?, flags, 0)?;
            return Ok(self.adopt(file.into(), flags & libc::MFD_CLOEXEC != 0)?);
        }
        if self.domain.sandbox.config.guest.memory_limit.is_none() {
            return self.serve_memory_call(MemoryCall::SYS_mmap, call);
        }
        let size = second.checked_next_multiple_of(PAGE).ok_or(libc::ENOMEM)?;
        let file = self.new_file(call, ANONYMOUS, 0, size).map_err(|_| libc::ENOMEM)?;
        let flags = fourth & !(libc::MAP_ANONYMOUS as usize);
        let args = [first, second, third, flags, file.as_raw_fd() as usize, 0];
        self.serve_memory_call(MemoryCall::SYS_mmap, &Syscall { args, ..*call })
    }

    fn new_file(
        &self,
        call: &Syscall,
        name: &CStr,
        flags: u32,
        size: usize,
    ) -> Result<File, Errno> {
        self.check_host_filter(libc::SYS_memfd_create)?;
        self.check_host_filter(libc::SYS_ftruncate)?;
        let _reserved = reserve_stdio()?;
        let file = match self.domain.sandbox.config.guest.memory_limit {
            Some(_) => self.domain.memory_files.create(name, flags, size),
            None => memory_file(name, flags, size),
        };
        if matches!(file, Err(libc::ENFILE)) {
            self.refused(RefusedCall::new(call.number, libc::ENFILE, None));
        }
        file
    }

    /// `fallocate`. Only a fatal signal stops it on a memory file, so there it goes in steps.
    pub(super) fn allocate(&self, call: &Syscall) -> Result<usize, Errno> {
        const STEP: usize = 4 << 20;
        let [file, mode, start, len, ..] = call.args;
        let fills = mode as i32 & !libc::FALLOC_FL_KEEP_SIZE == 0 && len > STEP;
        let end = start.checked_add(len).filter(|end| fills && isize::try_from(*end).is_ok());
        let is_in_memory =
            || paths::location(file).is_ok_and(|path| is_memory_file(path.as_path()));
        let Some(end) = end.filter(|_| is_in_memory()) else { return self.forward(call) };
        // The last step goes first, since it fails if the file may not be so large.
        for at in (start..end).step_by(STEP).rev() {
            if self.domain.is_stopped() {
                return Err(libc::EINTR);
            }
            self.forward(&Syscall { args: [file, mode, at, STEP.min(end - at), 0, 0], ..*call })?;
        }
        Ok(0)
    }
}
