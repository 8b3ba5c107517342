//! The messages between a host and one worker's broker. Both are trusted, and the worker never holds
//! their socket.

use sandgate_core::os::opening::Opening;
use sandgate_core::policy::files::Leftover;
use serde::{Deserialize, Serialize};

/// What the host asks. The broker takes it before any later request of the worker's, and ends when
/// the host closes its side.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Let the worker use the directory that comes with this. There is no answer.
    LendDir { number: usize, is_writable: bool },
    /// Send the descriptor that the worker has just offered, if it has. The answer says whether
    /// that was opened in a lent directory.
    Fetch,
    /// Take the directories back, and look for these files too. The answer is a [`Finding`].
    TakeBack(Vec<Opening>),
}

/// An error says why the worker could not be examined.
pub type Finding = Result<Option<Leftover>, String>;
