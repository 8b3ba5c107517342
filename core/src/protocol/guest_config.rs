//! What a guest is told at its start.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a guest must know about its sandbox. It cannot read the host's copy.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct GuestConfig {
    /// Tells the guest which functions are its own.
    pub identity: u64,
    /// The most bytes in one message.
    pub max_message: usize,
    /// The deepest nesting of a value in one.
    pub max_depth: usize,
    /// The most memory that the guest may use.
    pub memory_limit: Option<usize>,
    /// Whether faults come with a backtrace.
    pub backtraces: bool,
    /// The bits of the [`CallFlags`](super::CallFlags) for sandboxes that name no codec.
    pub default_codec: u16,
    /// Whether its log records and stderr become events of the host.
    pub forwards_logs: bool,
}

/// A [`GuestConfig`] as it lies in the mailbox.
#[repr(transparent)]
pub(super) struct ConfigWords([AtomicU64; 7]);

impl ConfigWords {
    pub fn store(&self, config: &GuestConfig) {
        let GuestConfig {
            identity,
            max_message,
            max_depth,
            memory_limit,
            backtraces,
            default_codec,
            forwards_logs,
        } = *config;
        let memory_limit = memory_limit.map_or(u64::MAX, |limit| limit as u64);
        let words = [
            identity,
            max_message as u64,
            max_depth as u64,
            memory_limit,
            backtraces.into(),
            default_codec.into(),
            forwards_logs.into(),
        ];
        for (slot, word) in self.0.iter().zip(words) {
            slot.store(word, Relaxed);
        }
    }

    pub fn load(&self) -> GuestConfig {
        let [identity, max_message, max_depth, memory_limit, backtraces, codec, logs] =
            self.0.each_ref().map(|word| word.load(Relaxed));
        GuestConfig {
            identity,
            max_message: max_message as usize,
            max_depth: max_depth as usize,
            memory_limit: (memory_limit != u64::MAX).then_some(memory_limit as usize),
            backtraces: backtraces != 0,
            default_codec: codec as u16,
            forwards_logs: logs != 0,
        }
    }
}
