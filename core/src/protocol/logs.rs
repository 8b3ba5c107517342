//! How a guest's log records reach its host.
//!
//! Any thread submits one at any time, with a system call that both backends serve themselves. So
//! the host has it when that call returns, in order with what is written to stderr.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::Level;
use tracing::level_filters::LevelFilter;

/// A `write` to this submits a [`LogRecord`]. A worker's filter traps it, since the lower half is 2.
#[cfg(has_backends)]
pub const LOG_DESCRIPTOR: usize = 0x4c6f_6773 << 32 | 2;

/// What that call returns if the caller's subscriber has no use for the record's target and level.
pub const MUTED: usize = 1;

/// The most bytes that are shown of a message, or of a record's fields together.
pub const TEXT_LIMIT: usize = 4096;
/// The same for a target.
pub const TARGET_LIMIT: usize = 256;
/// The size of the largest encoded record. Each text may pass its limit by two characters.
pub const LARGEST_RECORD: usize = 2 * TEXT_LIMIT + TARGET_LIMIT + 64;

/// The levels, most verbose first.
pub const LEVELS: [Level; 5] = [Level::TRACE, Level::DEBUG, Level::INFO, Level::WARN, Level::ERROR];

/// An index into [`LEVELS`].
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[expect(missing_docs)]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

/// A `log` record or a `tracing` event. serde-fast encodes it.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct LogRecord {
    /// How much it matters.
    pub level: LogLevel,
    /// What filters know it by.
    pub target: String,
    /// Its text.
    pub message: String,
    /// Its other fields, as `name=value` with spaces between them.
    pub fields: String,
}

/// What the host says with each call about the records that it wants. Zeros ask for all.
#[repr(C)]
pub struct LogInterest {
    unwanted_levels: AtomicU64,
    call: AtomicU64,
}

impl LogInterest {
    /// In the host: begins a call.
    pub fn announce(&self, most_verbose: LevelFilter) {
        // Not a count for each guest: one from a snapshot remembers another's.
        static CALLS: AtomicU64 = AtomicU64::new(1);
        let unwanted = LEVELS.iter().take_while(|level| **level > most_verbose).count();
        self.unwanted_levels.store(unwanted as u64, Relaxed);
        self.call.store(CALLS.fetch_add(1, Relaxed), Relaxed);
    }

    /// Whether any subscriber of the host's may want `level`.
    #[inline]
    pub fn wants(&self, level: LogLevel) -> bool {
        level as u64 >= self.unwanted_levels.load(Relaxed)
    }

    /// [`MUTED`] holds until this changes.
    pub fn call(&self) -> u64 {
        self.call.load(Relaxed)
    }
}
