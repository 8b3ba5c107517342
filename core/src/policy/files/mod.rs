//! Serves the system calls that name a file, or change what is recorded about one.
//!
//! A call goes through three steps, the same on both backends:
//!
//! 1. Beside the guest, [`FileCall::gather`] copies its paths into a message.
//! 2. The trusted side, which is the `mpk` monitor or a worker's broker, parses that into a
//!    [`Request`] and [`serve`]s it. It walks the path to a descriptor, judges where that really
//!    is, and acts on the descriptor. So neither `..`, nor a link, nor a rename can leave a rule.
//! 3. Beside the guest again, [`FileCall::deliver`] writes the result to its memory.

mod call;
mod request;
mod own_descriptors;
mod state;
mod client;
mod place;
mod lent_dirs;
mod leftover;
mod recall;
mod views;
mod protections;
mod walk;
mod judge;
mod modes;
mod open;
mod entries;
mod changes;
mod queries;
mod dispatch;

pub use call::{FileCall, LARGEST_ANSWER};
pub use client::{Answer, FileClient, Lent, OPTIONAL_CALLS, WaitingOpen};
pub use dispatch::serve;
pub use leftover::Leftover;
pub use lent_dirs::{LentDir, lent_dir_path};
pub use recall::{Recall, number_after};
pub use request::{LARGEST_REQUEST, Request, copy_path};
pub use state::FileState;
pub use views::MOST_VIEW_BYTES;
