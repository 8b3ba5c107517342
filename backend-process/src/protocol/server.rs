//! The messages between a host and its fork server.
//!
//! The server runs no sandboxed function, so the host trusts it. Workers never hold the socket
//! between the two.

use sandgate_core::fault::CodeRange;
use sandgate_core::os::Errno;
use sandgate_core::policy::Policy;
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
    pub files: FileEnforcement,
}

/// How the path rules are held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileEnforcement {
    Landlock,
    OldLandlock,
    #[default]
    Refused,
}

impl FileEnforcement {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Landlock => "held by Landlock",
            Self::OldLandlock => {
                "held by Landlock, which before Linux 6.2 lets hijacked code truncate the files that it may read"
            }
            Self::Refused => "all refused, because the kernel or the container has no Landlock",
        }
    }
}

/// What the host may ask afterwards. It names a worker by its [`WorkerId::key`].
#[derive(Serialize, Deserialize)]
pub enum ServerRequest {
    /// Fork a worker. It comes with the worker's mailbox, its socket and its output. The answer is
    /// a [`SpawnReply`], with a pidfd if the server could make one.
    Spawn {
        mailbox_size: usize,
        /// Where the worker connects to, with ipc-channel.
        ipc_name: Option<String>,
    },
    /// The answer is this worker's wait status, if it has ended.
    Status(u64),
    /// Kill this worker. There is no answer.
    Kill(u64),
    /// Kill this worker, and forget its status. There is no answer.
    Forget(u64),
}

pub type SpawnReply = Result<WorkerId, Errno>;

/// Names a new worker.
#[derive(Serialize, Deserialize)]
pub struct WorkerId {
    /// Unlike the process id, it is never used again.
    pub key: u64,
    pub pid: i32,
}
