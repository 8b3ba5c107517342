//! Turns a guest's log records and stderr into events of the host.
//!
//! Whichever thread serves the guest's `write` puts them in its [`LogInbox`]. The caller's thread
//! emits them when it gets the turn back, since only there are its subscriber and spans current.

mod backlog;
mod events;
mod inbox;
mod instance;

pub use inbox::LogInbox;
pub use instance::with_forwarded_logs;
