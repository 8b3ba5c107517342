//! A guest that is a thread of the host has no stdout of its own to flush.

pub(super) struct Buffers;

impl Buffers {
    pub(super) fn new() -> Self {
        Self
    }

    pub(super) fn flush(&self) {}
}
