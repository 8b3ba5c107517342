//! Serves the calls that a guest may make only while it is being loaded.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use sandgate_core::policy::files::copy_path;
use sandgate_core::policy::supervise::{GuestThread, Syscall, SyscallError, SyscallResult};

use super::Monitor;
use crate::x86::gate::GuestContext;

impl Monitor<'_> {
    /// The calls that only the dynamic loader and glibc's start-up get.
    pub(super) fn serve_while_loading(
        &self,
        call: &Syscall,
        context: &mut GuestContext,
    ) -> Option<SyscallResult> {
        const ARCH_SET_FS: usize = 0x1002;
        let [first, second, third, ..] = call.args;
        match call.number {
            libc::SYS_arch_prctl if first == ARCH_SET_FS && self.domain.memory.holds(second, 0) => {
                context.fs = second;
                Some(Ok(0))
            }
            libc::SYS_openat if third as i32 == libc::O_RDONLY | libc::O_CLOEXEC => {
                let mut room = vec![0; libc::PATH_MAX as usize];
                let path = Path::new(OsStr::from_bytes(copy_path(self, second, &mut room).ok()?));
                let is_library = path.is_absolute()
                    && path.file_name()?.as_bytes().windows(3).any(|part| part == b".so");
                let file = is_library.then(|| self.domain.sandbox.open_library(path))?;
                Some(
                    file.map_err(|error| error.raw_os_error().unwrap_or(libc::ENOENT))
                        .and_then(|file| self.adopt(file.into(), true))
                        .map_err(SyscallError::Errno),
                )
            }
            _ => None,
        }
    }
}
