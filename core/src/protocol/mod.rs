//! What a host and its guest say to each other, and the memory that they say it in.
//!
//! The two sides take turns. Each turn carries one message, [`ToGuest`] or [`ToHost`], which may
//! have a payload in the [`Mailbox`]. The format lives only between a running host and its own guests.

mod messages;
#[allow(unsafe_code)] // promises that the header is all atomics
pub mod frame;
mod guest_config;
mod ring;
pub mod logs;
#[allow(unsafe_code)] // promises that the log is all atomics
mod crash_log;
#[allow(unsafe_code)] // reads and writes memory that the other side shares
pub mod cursor;
#[allow(unsafe_code)] // views a shared mapping
pub mod mailbox;

pub use crash_log::CrashLog;
pub use guest_config::GuestConfig;
pub use mailbox::Mailbox;
pub use messages::{CallFlags, PAYLOAD_ALIGN, Payload, Request, RunPlace, ToGuest, ToHost};
pub use ring::{Ring, StderrTail};
