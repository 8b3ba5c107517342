//! The messages between a host and its fork server.
//!
//! The server runs no sandboxed function, so the host trusts it. Workers never hold the socket
//! between the two.

use sandgate_core::fault::CodeRange;
use sandgate_core::os::Errno;
use sandgate_core::policy::Policy;
use sandgate_core::policy::temp_dir::TempStorage;
use sandgate_core::protocol::GuestConfig;
use serde::{Deserialize, Serialize};

/// Marks a re-executed program as a fork server. Its value is the number of the server's socket.
pub const SERVER_SOCKET_VARIABLE: &str = "SANDGATE_FORK_SERVER";

/// The host's first message. The answer is a [`HandshakeReply`].
#[derive(Serialize, Deserialize)]
pub struct ServerConfig {
    pub fingerprint: u64,
    pub host_id: i32,
    pub guest: GuestConfig,
    pub stack_size: usize,
    pub policy: Policy,
    pub hostile: bool,
    pub pidfds: bool,
    pub ipc_channel: bool,
    pub is_overcommit_strict: bool,
}

/// An error says why the server cannot run.
pub type HandshakeReply = Result<ServerInfo, String>;

/// What a server knows once it is ready.
#[derive(Serialize, Deserialize, Default)]
pub struct ServerInfo {
    pub code: Vec<CodeRange>,
    /// Whether Landlock stands behind a worker's filter.
    pub has_landlock: bool,
    /// Whether the host may set a worker's affinity.
    pub may_pin: bool,
    /// What holds its guests' own `/tmp`, if they have one.
    pub temp_storage: Option<TempStorage>,
}

/// Stands for the wait status of a worker that was killed for the size of its `/tmp`.
pub const TEMP_DIR_OVERRUN: i32 = -1;

/// What the host may ask afterwards. It names a worker by its [`WorkerId::key`].
#[derive(Serialize, Deserialize)]
pub enum ServerRequest {
    /// Fork a worker. It comes with the worker's mailbox, its socket and its output. The answer is
    /// a [`SpawnReply`], with a pidfd if the server could make one.
    Spawn {
        mailbox_size: usize,
        /// Where the worker connects to, with ipc-channel.
        ipc_name: Option<String>,
        role: Role,
    },
    /// Take on the worker with this process id, which a template has forked. It comes with the
    /// broker's end of their socket. The answer is as for `Spawn`.
    Adopt(i32),
    /// Start this worker's broker if need be. The answer is `()`, the first time with a socket to it.
    Broker(u64),
    /// The answer is this worker's wait status, if it has ended.
    Status(u64),
    /// Kill this worker. There is no answer.
    Kill(u64),
    /// Kill this worker, and forget its status. There is no answer.
    Forget(u64),
}

/// What a new worker is for.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Calls,
    /// It runs a snapshot's function, and may then become a template.
    Snapshot,
    /// It becomes a template at once. The fork handlers wait for its own forks, so that each worker
    /// still sees them run once.
    BlankTemplate,
}

pub type SpawnReply = Result<WorkerId, Errno>;

/// Names a new worker.
#[derive(Serialize, Deserialize)]
pub struct WorkerId {
    /// Unlike the process id, it is never used again.
    pub key: u64,
    pub pid: i32,
}
