//! What the trusted side needs of a backend, and what it gives back.

use super::state::FileState;
use crate::os::descriptor::Descriptor;
use crate::os::{Errno, paths};
use crate::policy::Policy;
use crate::policy::refusal::RefusedCall;
use crate::policy::supervise::SyscallError;

/// The calls that only some requests lead to. One that a seccomp filter kills for is not made.
pub const OPTIONAL_CALLS: &[i64] = &[
    libc::SYS_openat2,
    libc::SYS_statx,
    libc::SYS_faccessat2,
    libc::SYS_mknodat,
    libc::SYS_symlinkat,
    libc::SYS_linkat,
    libc::SYS_fchmodat,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_truncate,
    libc::SYS_getxattr,
    libc::SYS_setxattr,
    libc::SYS_removexattr,
    libc::SYS_listxattr,
    libc::SYS_inotify_add_watch,
    libc::SYS_memfd_create,
];

/// What is behind one of a guest's descriptor numbers.
#[derive(Clone, Copy, Debug)]
pub enum Lent {
    /// This descriptor of the trusted side's, which stays open until the call ends.
    Own(usize),
    /// The host's stdout or stderr.
    HostStream,
}

/// The guest that made a request, as the trusted side sees it.
pub trait FileClient {
    /// Its policy, or `None` while the program is being loaded and may read any file.
    fn file_policy(&self) -> Option<&Policy>;
    /// Its working directory and the like.
    fn state(&self) -> &FileState;
    /// What it has at `number`.
    fn lend(&self, number: i32) -> Result<Lent, Errno>;
    /// Its mappings, as `/proc/self/maps` lists them. It may stop once it has more than
    /// [`MOST_VIEW_BYTES`](super::MOST_VIEW_BYTES).
    fn maps(&self) -> Result<Vec<u8>, Errno>;
    /// The process id that it sees.
    fn id(&self) -> i32;
    /// Whether it is being ended, and that has to wait for this request.
    fn is_stopped(&self) -> bool;
    /// Those of [`OPTIONAL_CALLS`] that must not be made, and perhaps others.
    fn fatal_calls(&self) -> &[i64];
    /// Tells the user that a call was refused.
    fn report(&self, refused: RefusedCall<'_>);
}

/// The result of a request that has succeeded.
pub enum Answer {
    /// The call returns this value, and these bytes go to its buffer.
    Value(usize, Vec<u8>),
    /// It returns this file.
    File(Descriptor),
    /// It returns a copy of the guest's descriptor with this number.
    Duplicate(i32),
    /// It returns a file that may take any time to open.
    Waiting(WaitingOpen),
}

impl Answer {
    pub(super) const DONE: Self = Self::Value(0, Vec::new());

    /// The call returns the number of bytes.
    pub(super) fn counted(bytes: Vec<u8>) -> Self {
        Self::Value(bytes.len(), bytes)
    }
}

/// An `open` that has been allowed, of a FIFO whose other end may not be open yet.
pub struct WaitingOpen {
    pub(super) fifo: Descriptor,
    pub(super) flags: i32,
}

impl WaitingOpen {
    /// Waits for the other end, or for a signal.
    pub fn open(&self) -> Result<Descriptor, Errno> {
        paths::reopen(self.fifo.number(), self.flags)
    }
}

pub(super) type Served<T = Answer> = Result<T, SyscallError>;

impl From<rustix::io::Errno> for SyscallError {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Errno(errno.raw_os_error())
    }
}

/// One request in progress.
pub(super) struct Server<'a> {
    pub client: &'a dyn FileClient,
    /// The guest's system call, for refusals.
    pub number: i64,
}

impl Server<'_> {
    pub fn may_call(&self, number: i64) -> bool {
        debug_assert!(OPTIONAL_CALLS.contains(&number));
        !self.client.fatal_calls().contains(&number)
    }

    /// Refuses the request if serving it would take a fatal call.
    pub fn needs(&self, number: i64) -> Served<()> {
        if self.may_call(number) {
            return Ok(());
        }
        self.client.report(RefusedCall::new(self.number, libc::EPERM, None));
        Err(libc::EPERM.into())
    }
}
