//! The event that ended a guest, as its backend saw it.

#[cfg(all(has_backends, target_arch = "aarch64"))]
#[allow(unsafe_code)] // reads a private field of a signal's context
mod syndrome;

/// What an instruction tried to do with the address that faulted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An instruction fetch.
    Execute,
    /// The processor did not say.
    Unknown,
}

/// A signal that an instruction raised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crash {
    /// The signal.
    pub signal: i32,
    /// The address that was accessed. x86-64 gives none for a non-canonical one, and aarch64 drops
    /// the top byte.
    pub address: Option<usize>,
    /// The kind of access.
    pub access: Access,
    /// The instruction.
    pub instruction: usize,
}

#[cfg(has_backends)]
impl Crash {
    /// Reads what the kernel passed to a signal handler.
    pub fn new(signal: i32, code: i32, address: usize, context: &libc::mcontext_t) -> Self {
        let address = (code != libc::SI_KERNEL).then_some(address);
        #[cfg(target_arch = "x86_64")]
        let (instruction, access) = {
            const PAGE_FAULT: i64 = 14;
            const WRITE: i64 = 2;
            const FETCH: i64 = 16;
            let access = match (
                context.gregs[libc::REG_TRAPNO as usize],
                context.gregs[libc::REG_ERR as usize],
            ) {
                (PAGE_FAULT, error) if error & FETCH != 0 => Access::Execute,
                (PAGE_FAULT, error) if error & WRITE != 0 => Access::Write,
                (PAGE_FAULT, _) => Access::Read,
                _ => Access::Unknown,
            };
            (context.gregs[libc::REG_RIP as usize] as usize, access)
        };
        #[cfg(target_arch = "aarch64")]
        // Without an address, the record is that of an earlier fault.
        let (instruction, access) =
            (context.pc as usize, address.map_or(Access::Unknown, |_| syndrome::access(context)));
        Self { signal, address, access, instruction }
    }
}

/// The event that ended a guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    /// An instruction faulted.
    Crash(Crash),
    /// A stack ran out, at this instruction if that is known.
    StackOverflow(Option<usize>),
    /// The guest raised this signal, or was killed by it.
    Signal(i32),
    /// The guest exited with this code.
    Exit(i32),
    /// The guest made this system call, which could only serve an escape.
    Denied(i64),
    /// Its own `/tmp` was found to be too large, where the kernel does not bound that.
    TempDirOverrun,
    /// The process that serves its calls on paths has ended, or could not be started.
    BrokerLost,
    /// The host stopped it, and knows why.
    Stopped,
}
