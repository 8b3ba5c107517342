//! The choices that a [`Sandbox`](crate::Sandbox) is built from.

pub mod environment;

use std::borrow::Cow;
use std::fmt;
use std::time::{Duration, Instant};

use sandgate_core::policy::Grants;

/// Where a sandbox's guests live.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// In this process, behind an x86 protection key. It is the fastest, and holds a guest's bugs
    /// but not code that an attacker has taken over.
    Mpk,
    /// In worker processes. It also holds hostile code; see [`Threat::HostileCode`].
    Process,
    /// Nowhere: functions run in the host with no protection, for debuggers and baselines.
    /// Needs the feature `none`.
    #[cfg(feature = "none")]
    None,
}

impl fmt::Display for Backend {
    /// The name that `SANDGATE_BACKEND` takes.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Mpk => "mpk",
            Self::Process => "process",
            #[cfg(feature = "none")]
            Self::None => "none",
        })
    }
}

/// What a sandbox must withstand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Threat {
    /// Wild reads and writes, crashes, hangs and leaks.
    Bugs,
    /// Code that an attacker has taken over. This needs the process backend with its whole lockdown.
    HostileCode,
}

/// What an `mpk` guest may do with the host's memory. It can never write it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostMemory {
    /// Nothing.
    Hidden,
    /// Read all of it, so that slices go in without a copy.
    Readable,
}

/// What a guest's memory starts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Start {
    /// The program as it is before `main`.
    Fresh,
    /// A copy of the host as it is when the sandbox starts, secrets and held locks included.
    /// Its descriptors and its writable shared mappings are left out.
    Fork,
}

/// A built-in codec.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// serde-fast, which copies runs of primitives in bulk.
    Fast,
    /// bincode 2. Needs the feature `bincode`.
    #[cfg(feature = "bincode")]
    Bincode,
    /// CBOR, which also carries `flatten`, untagged and internally tagged enums,
    /// `skip_serializing_if` and `serde_json::Value`. Needs the feature `cbor`.
    ///
    /// ```
    /// use sandgate::{Format, Sandbox, sandboxed};
    /// use serde_json::{Value, json};
    ///
    /// static JSON: Sandbox = Sandbox::named("json").codec(Format::Cbor);
    ///
    /// #[sandboxed(in = JSON)]
    /// fn wrap(value: Value) -> Value {
    ///     json!({ "inside": value })
    /// }
    ///
    /// assert_eq!(wrap(json!([1, null])), json!({ "inside": [1, null] }));
    /// ```
    #[cfg(feature = "cbor")]
    Cbor,
}

/// How messages reach a worker process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Through shared memory.
    Memfd,
    /// Through ipc-channel, for comparison. It is not safe against a hostile worker, so
    /// [`Threat::HostileCode`] refuses it. Needs the feature `ipc-channel`.
    #[cfg(feature = "ipc-channel")]
    IpcChannel,
}

/// What happens when a guest is refused a file that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnRefusal {
    /// Its system call fails with `EACCES`.
    Errno,
    /// The call ends with [`Denied`](crate::FaultKind::Denied), so a library cannot go on without
    /// the file.
    Fault,
}

/// The largest value of `max_message`. An `mpk` guest's arena has room for a mailbox of this. A
/// 32-bit process must have addresses for several, each of four times this size.
pub const LARGEST_MESSAGE: usize = 1 << if usize::BITS == 64 { 34 } else { 25 };
const USUAL_MESSAGE: usize = if usize::BITS == 64 { 1 << 30 } else { LARGEST_MESSAGE };
pub const SMALLEST_STACK: usize = 64 << 10;
pub const LARGEST_STACK: usize = 2 << 30;
/// The identity of a one-call fork. The facades' functions are plain calls in it.
pub const ONE_CALL_FORK: u64 = 0;

#[derive(Clone)]
pub struct Settings {
    pub name: Cow<'static, str>,
    pub backend: Option<Backend>,
    pub threat: Threat,
    pub host_memory: HostMemory,
    pub instances: usize,
    pub spares: usize,
    pub transient: bool,
    pub timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    /// When a session ends.
    pub expires: Option<Instant>,
    pub max_queue: Option<usize>,
    pub max_calls: Option<u64>,
    pub idle_timeout: Option<Duration>,
    pub forwards_logs: bool,
    pub memory_limit: Option<usize>,
    pub stack_size: usize,
    pub max_message: usize,
    pub max_depth: usize,
    pub grants: Grants,
    pub start: Start,
    pub format: Option<Format>,
    pub transport: Transport,
    /// The functions that guests may call by address: each one's offset, and its sandbox's identity.
    pub callable: Vec<(usize, u64)>,
    /// Sandboxes of one family may call each other.
    pub family: Option<&'static str>,
    /// `Start::Fork`, unless the environment names the `mpk` backend.
    pub prefers_fork: bool,
    #[cfg(feature = "audit")]
    pub audit: bool,
}

impl Settings {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name: Cow::Borrowed(name),
            backend: None,
            threat: Threat::Bugs,
            host_memory: HostMemory::Hidden,
            instances: 1,
            spares: 0,
            transient: false,
            timeout: None,
            deadline: None,
            expires: None,
            max_queue: None,
            max_calls: None,
            idle_timeout: None,
            forwards_logs: false,
            memory_limit: None,
            stack_size: 8 << 20,
            max_message: USUAL_MESSAGE,
            max_depth: serde_fast::MAX_DEPTH,
            grants: Grants::NONE,
            start: Start::Fresh,
            format: None,
            transport: Transport::Memfd,
            callable: Vec::new(),
            family: None,
            prefers_fork: false,
            #[cfg(feature = "audit")]
            audit: false,
        }
    }

    /// Whether calls need the watchdog.
    #[inline]
    pub fn has_limits(&self) -> bool {
        self.timeout.is_some()
            || self.deadline.is_some()
            || self.expires.is_some()
            || self.memory_limit.is_some()
    }
}
