//! A guest that is a thread of the host leaves its backtrace to the host's panic hook.

/// Does nothing.
pub fn record(_from_signal: bool) {}
