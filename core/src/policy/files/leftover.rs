//! What a guest may still hold when its loans end.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::threads;

/// Why a loan cannot be taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Leftover {
    /// The guest has a descriptor for it.
    Descriptor,
    /// The guest has it mapped.
    Mapping,
    /// An `epoll` or `inotify` instance watches it.
    Watch,
    /// A system call or a socket's queue may hold it. That may pass.
    InUse,
}

impl fmt::Display for Leftover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Descriptor => "the guest has kept a descriptor for a file that it was lent",
            Self::Mapping => "the guest has kept a mapping of a file that it was lent",
            Self::Watch => "the guest still watches a file that it was lent",
            Self::InUse => {
                "a thread or a socket of the guest may still hold a file that it was lent"
            }
        })
    }
}

impl Leftover {
    /// Repeats `look` while it finds [`Self::InUse`], for a quarter of a second: on a busy machine, a
    /// thread may wait long for its next turn.
    pub fn once_settled<E>(
        mut look: impl FnMut() -> Result<Option<Self>, E>,
    ) -> Result<Option<Self>, E> {
        for attempt in 1..32 {
            match look()? {
                Some(Self::InUse) => threads::sleep(attempt * attempt * Duration::from_micros(25)),
                found => return Ok(found),
            }
        }
        look()
    }
}
