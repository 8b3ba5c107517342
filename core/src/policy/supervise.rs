//! Carries out the calls whose rule says [`Supervise`](super::action::Action::Supervise).
//!
//! The `mpk` monitor and a worker's `SIGSYS` handler both run this code, which is why a call means
//! the same on both. It neither allocates nor locks.

use super::Policy;
use super::action::SupervisedCall;
use super::refusal::RefusedCall;
use crate::fault::Termination;
use crate::os::Errno;
use crate::os::descriptor::Descriptor;
use crate::protocol::StderrTail;

/// A guest's system call.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Syscall {
    /// Its number.
    pub number: i64,
    /// Its arguments.
    pub args: [usize; 6],
}

/// Why a call did not succeed.
#[derive(Clone, Copy, Debug)]
pub enum SyscallError {
    /// It fails with this errno.
    Errno(Errno),
    /// It ends the guest.
    Terminate(Termination),
    /// It ends a thread that the guest started.
    ExitThread,
}

impl From<Errno> for SyscallError {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

/// The result of a call.
pub type SyscallResult = Result<usize, SyscallError>;

/// The guest thread that made a call, as its backend sees it.
pub trait GuestThread {
    /// Its policy, or `None` while the program is being loaded and may read any file.
    fn policy(&self) -> Option<&Policy>;
    /// Copies its bytes at `address`.
    fn read(&self, address: usize, bytes: &mut [u8]) -> Result<(), Errno>;
    /// Copies its C string at `address`, as far as `room` goes. What follows the end is arbitrary.
    fn read_string(&self, address: usize, room: &mut [u8]) -> Result<(), Errno> {
        const SMALLEST_PAGE: usize = 4096;
        // It may end just before memory that cannot be read.
        let in_page = (SMALLEST_PAGE - address % SMALLEST_PAGE).min(room.len());
        let (start, rest) = room.split_at_mut(in_page);
        self.read(address, start)?;
        if start.contains(&0) || rest.is_empty() {
            return Ok(());
        }
        self.read_string(address.wrapping_add(in_page), rest)
    }
    /// Overwrites its bytes at `address`.
    fn write(&self, address: usize, bytes: &[u8]) -> Result<(), Errno>;
    /// Issues a call with its rights to memory.
    fn forward(&self, call: &Syscall) -> Result<usize, Errno>;
    /// Carries out an `madvise` on its own memory.
    fn advise(&self, call: &Syscall) -> SyscallResult;
    /// The real descriptor for one that it opened. It stays open until the call ends.
    fn descriptor(&self, number: i32) -> Result<usize, Errno>;
    /// 1 or 2, if `number` leads to the host's stdout or stderr.
    fn output_stream(&self, number: i32) -> Option<usize> {
        matches!(number, 1 | 2).then_some(number as usize)
    }
    /// Gives it `descriptor`, which must close on exec, and returns its number. `close_on_exec` is
    /// what it reads back.
    fn adopt(&self, descriptor: Descriptor, close_on_exec: bool) -> Result<usize, Errno>;
    /// Gives what is behind `number` another one, as `dup` does. A stream of the host's stays one.
    fn duplicate(&self, number: i32, close_on_exec: bool) -> Result<usize, Errno>;
    /// Whether it has `number` open.
    fn is_open(&self, number: i32) -> bool;
    /// The numbers that it has open, lowest first.
    fn open_numbers(&self) -> impl Iterator<Item = i32> {
        (0..super::MAX_DESCRIPTORS as i32).filter(|number| self.is_open(*number))
    }
    /// The process id that it sees.
    fn process_id(&self) -> i32;
    /// Whether it is the thread that serves calls.
    fn is_main_thread(&self) -> bool;
    /// Where its stderr is remembered.
    fn stderr(&self) -> &StderrTail;
    /// Tells the user that a call was refused.
    fn refused(&self, refused: RefusedCall<'_>);
}

/// Carries out `call`.
pub fn supervise(
    which: SupervisedCall,
    call: &Syscall,
    caller: &impl GuestThread,
) -> SyscallResult {
    let [first, second, ..] = call.args;
    match which {
        SupervisedCall::SYS_exit if !caller.is_main_thread() => Err(SyscallError::ExitThread),
        SupervisedCall::SYS_exit | SupervisedCall::SYS_exit_group => {
            Err(SyscallError::Terminate(Termination::Exit(first as i32)))
        }
        SupervisedCall::SYS_madvise => {
            // It fails on files and shared memory, whose pages must then stay.
            caller.advise(call)?;
            let args = [first, second, libc::MADV_DONTNEED as usize, 0, 0, 0];
            caller.advise(&Syscall { args, ..*call })
        }
        SupervisedCall::SYS_write | SupervisedCall::SYS_writev => {
            if first as i32 == libc::STDERR_FILENO {
                remember_stderr(call, caller);
            }
            Ok(caller.forward(call)?)
        }
        SupervisedCall::SYS_fstat | SupervisedCall::SYS_ioctl => Ok(caller.forward(call)?),
    }
}

/// What becomes of a call that sends `signal` to something other than the guest.
pub fn refuse_foreign_signal(
    call: &Syscall,
    signal: i32,
    caller: &impl GuestThread,
) -> SyscallError {
    // Signal 0 only asks whether a process exists, as code with lock files does.
    if signal != 0 {
        return SyscallError::Terminate(Termination::Denied(call.number));
    }
    caller.refused(RefusedCall::new(call.number, libc::EPERM, None));
    libc::EPERM.into()
}

fn remember_stderr(call: &Syscall, caller: &impl GuestThread) {
    const MOST_VECTORS: usize = 16;
    let remember = |address: usize, len: usize| {
        let mut buffer = [0; 512];
        let tail = &mut buffer[..len.min(512)];
        if caller.read(address.wrapping_add(len - tail.len()), tail).is_ok() {
            caller.stderr().push(tail);
        }
    };
    let [_, address, count, ..] = call.args;
    if call.number == libc::SYS_write {
        return remember(address, count);
    }
    for index in count.saturating_sub(MOST_VECTORS)..count {
        let mut vector = [[0; 8]; 2];
        if caller
            .read(address.wrapping_add(index.wrapping_mul(16)), vector.as_flattened_mut())
            .is_ok()
        {
            remember(usize::from_ne_bytes(vector[0]), usize::from_ne_bytes(vector[1]));
        }
    }
}
