//! The error that a sandboxed call returns.

mod location;
#[cfg_attr(not(has_backends), path = "../unsupported/symbols.rs")]
#[allow(unsafe_code)] // maps program files
mod symbols;
mod termination;

use std::borrow::Cow;
use std::{fmt, io};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::location::{CodeRange, Location};
pub use self::symbols::loaded_code;
pub use self::termination::{Access, Crash, Termination};
use crate::text::printable;

/// The longest message that is taken from a guest.
const MESSAGE_LIMIT: usize = 8192;

/// The cause of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// An invalid memory access. [`Fault::address`] says where.
    Memory,
    /// The guest's stack ran out.
    StackOverflow,
    /// Another fatal signal. [`Fault::signal`] says which.
    Signal,
    /// `abort`, a stack canary, a failed malloc check or an uncaught C++ exception.
    Abort,
    /// The guest called `exit`. [`Fault::exit_code`] has the code.
    Exit,
    /// A Rust panic. The message holds its text.
    Panic,
    /// The call ran past the sandbox's timeout or deadline, or past the end of its session.
    Timeout,
    /// The guest passed the sandbox's memory limit, or an allocation failed.
    OutOfMemory,
    /// A system call that could only serve an escape, or a call or buffer that was not granted.
    Denied,
    /// The reply failed validation.
    BadReply,
    /// A message passed the size or nesting limit.
    TooLarge,
    /// The codec cannot carry this value.
    Encode,
    /// A callback or nested call needs the instance that is waiting for it.
    Reentrant,
    /// The handle's instance has been discarded, or a handle, callback or stream is not this call's.
    StaleHandle,
    /// The sandbox cannot start. The message says why and what to do.
    Unavailable,
    /// A stream failed as its buffer was emptied after the body, and the result has no place for an
    /// `io::Error`. The message holds the error's text.
    Stream,
    /// As many callers as `max_queue` allows were waiting already. The call has not begun.
    Busy,
    /// `cancel` has ended the call.
    Cancelled,
}

/// Every kind, each at the index that `as usize` gives it.
pub const FAULT_KINDS: [FaultKind; 18] = every_variant!(FaultKind:
    Memory, StackOverflow, Signal, Abort, Exit, Panic, Timeout, OutOfMemory, Denied, BadReply, TooLarge,
    Encode, Reentrant, StaleHandle, Unavailable, Stream, Busy, Cancelled,
);

/// What went wrong, before it is known in which sandbox and function.
#[derive(Clone, Debug)]
pub struct Cause {
    /// The class of the failure.
    pub kind: FaultKind,
    /// One printable line.
    pub text: Cow<'static, str>,
    /// The address of an invalid access.
    pub address: Option<usize>,
    /// The fatal signal.
    pub signal: Option<i32>,
    /// The code passed to `exit`.
    pub exit_code: Option<i32>,
    /// The faulting instruction.
    pub origin: Option<Location>,
    /// The guest's stack, innermost frame first.
    pub backtrace: Vec<Location>,
    /// The last lines that the guest wrote to stderr, made printable.
    pub stderr: Vec<String>,
    /// What the guest was last refused in this call, as printable lines.
    pub refusals: Vec<String>,
    /// Whether a guest could not start only because others have all the room for one.
    pub lacks_room: bool,
}

/// A result whose error is one pointer wide, so that it costs nothing on the call path.
pub type Outcome<T> = Result<T, Box<Cause>>;

impl Cause {
    /// A cause with no detail but its text, which must be printable.
    #[cold]
    pub fn new(kind: FaultKind, text: impl Into<Cow<'static, str>>) -> Box<Self> {
        Box::new(Self {
            kind,
            text: text.into(),
            address: None,
            signal: None,
            exit_code: None,
            origin: None,
            backtrace: Vec::new(),
            stderr: Vec::new(),
            refusals: Vec::new(),
            lacks_room: false,
        })
    }

    /// A step of starting a sandbox failed.
    #[cold]
    pub fn unavailable(step: &str, error: impl fmt::Display) -> Box<Self> {
        Self::new(FaultKind::Unavailable, format!("cannot {step}: {error}"))
    }

    /// A guest broke the protocol.
    #[cold]
    pub fn bad_reply(text: impl fmt::Display) -> Box<Self> {
        Self::new(FaultKind::BadReply, format!("invalid reply: {text}"))
    }

    /// Names the place where this happened.
    #[cold]
    pub fn at(self, sandbox: &str, function: Option<FunctionName>) -> Fault {
        Fault(Box::new(Details {
            cause: self,
            place: Some((sandbox.into(), function)),
            from_guest: false,
        }))
    }
}

impl From<serde_fast::Error> for Box<Cause> {
    #[cold]
    fn from(error: serde_fast::Error) -> Self {
        let text = printable(error.to_string().as_bytes(), 1024);
        match error.kind() {
            serde_fast::ErrorKind::TooLarge => Cause::new(FaultKind::TooLarge, text),
            serde_fast::ErrorKind::Unsupported => Cause::new(FaultKind::Encode, text),
            _ => Cause::bad_reply(text),
        }
    }
}

/// The function that a fault ended.
#[derive(Clone, Debug)]
pub enum FunctionName {
    /// One that a macro named.
    Named(&'static str),
    /// A function pointer, by its address in the host. Its symbol is looked up for display.
    Pointer(usize),
}

impl fmt::Display for FunctionName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::Pointer(address) => match symbols::host_symbol(*address) {
                Some(name) => f.write_str(&name),
                None => write!(f, "{address:#x}"),
            },
        }
    }
}

/// Why a sandboxed call did not return a value.
///
/// The message names the sandbox, the function and the cause. Text that came from the guest is
/// escaped and bounded. The serde form is not stable: do not store it.
#[derive(Clone)]
pub struct Fault(Box<Details>);

#[derive(Clone)]
struct Details {
    cause: Cause,
    /// Absent when the cause's text is a whole message that has crossed a boundary.
    place: Option<(String, Option<FunctionName>)>,
    from_guest: bool,
}

impl Fault {
    /// The class of the cause.
    pub fn kind(&self) -> FaultKind {
        self.0.cause.kind
    }

    /// The address of an invalid access, if the processor gave one.
    pub fn address(&self) -> Option<usize> {
        self.0.cause.address
    }

    /// The signal that ended the guest.
    pub fn signal(&self) -> Option<i32> {
        self.0.cause.signal
    }

    /// The code that the guest passed to `exit`.
    pub fn exit_code(&self) -> Option<i32> {
        self.0.cause.exit_code
    }

    /// Whether this fault was deserialized, as one is that the body itself returned.
    ///
    /// Such a fault is only the guest's word, and its instance has not been discarded.
    pub fn is_from_guest(&self) -> bool {
        self.0.from_guest
    }
}

/// Clears the mark on a fault that a guest received from its host.
pub fn clear_guest_mark(mut fault: Fault) -> Fault {
    fault.0.from_guest = false;
    fault
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        if let Some(origin) = &self.origin {
            write!(f, " in {origin}")?;
        }
        if !self.refusals.is_empty() {
            write!(f, "; in this call: {}", self.refusals.join(" | "))?;
        }
        if !self.stderr.is_empty() {
            write!(f, "; last on stderr: {}", self.stderr.join(" | "))?;
        }
        if !self.backtrace.is_empty() {
            f.write_str("\nguest backtrace:")?;
        }
        for (depth, frame) in self.backtrace.iter().enumerate() {
            write!(f, "\n{depth:4}: {frame}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Details {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((sandbox, function)) = &self.place {
            write!(f, "sandbox {sandbox:?}")?;
            if let Some(function) = function {
                write!(f, ", function {function}")?;
            }
            f.write_str(": ")?;
        }
        self.cause.fmt(f)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.from_guest {
            f.write_str("the guest reports: ")?;
        }
        self.0.fmt(f)
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fault({:?}: {self})", self.kind())
    }
}

impl std::error::Error for Fault {}

impl From<Fault> for String {
    fn from(fault: Fault) -> Self {
        fault.to_string()
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        let kind = match fault.kind() {
            FaultKind::Timeout => io::ErrorKind::TimedOut,
            FaultKind::OutOfMemory => io::ErrorKind::OutOfMemory,
            FaultKind::Denied => io::ErrorKind::PermissionDenied,
            FaultKind::Busy => io::ErrorKind::ResourceBusy,
            _ => io::ErrorKind::Other,
        };
        io::Error::new(kind, fault)
    }
}

type WireForm = (FaultKind, String, Option<usize>, Option<i32>, Option<i32>);

impl Serialize for Fault {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form: WireForm =
            (self.kind(), self.0.to_string(), self.address(), self.signal(), self.exit_code());
        form.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Fault {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (kind, message, address, signal, exit_code) = WireForm::deserialize(deserializer)?;
        let cause = *Cause::new(kind, printable(message.as_bytes(), MESSAGE_LIMIT));
        let cause = Cause { address, signal, exit_code, ..cause };
        Ok(Self(Box::new(Details { cause, place: None, from_guest: true })))
    }
}
