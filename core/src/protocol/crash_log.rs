//! What a guest leaves behind when it ends.
//!
//! Writing it neither allocates nor locks, so a signal handler may. The host takes whatever it
//! reads here as hostile.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Ring;
use crate::fault::FaultKind;
use crate::os::mapping::Atomics;

/// The most frames in a guest's backtrace.
const FRAMES: usize = 48;
const TEXT_SIZE: usize = 1536;

/// The failures that a guest may declare itself.
const DECLARABLE: [FaultKind; 9] = [
    FaultKind::Panic,
    FaultKind::Abort,
    FaultKind::TooLarge,
    FaultKind::Encode,
    FaultKind::StaleHandle,
    FaultKind::Reentrant,
    FaultKind::BadReply,
    FaultKind::Stream,
    FaultKind::Exit,
];

/// The reason that a guest gives for its end, and its backtrace.
#[repr(C)]
pub struct CrashLog {
    /// One more than an index into `DECLARABLE`, or 0.
    declared: AtomicUsize,
    /// The text of the declared failure, or of a panic that is unwinding.
    pub text: Ring<TEXT_SIZE>,
    frame_count: AtomicUsize,
    frames: [AtomicUsize; FRAMES],
}

// SAFETY: its fields, and those of a `Ring`, are atomic integers.
unsafe impl Atomics for CrashLog {}

impl CrashLog {
    /// Replaces the text, keeping its start if it is too long.
    pub fn set_text(&self, text: &str) {
        self.text.clear();
        self.text.push(&text.as_bytes()[..text.len().min(TEXT_SIZE)]);
    }

    /// Says that the guest is about to end itself for this reason.
    pub fn declare(&self, kind: FaultKind) {
        let index = DECLARABLE.iter().position(|declarable| *declarable == kind).unwrap_or(0);
        self.declared.store(index + 1, Relaxed);
    }

    /// The reason that the guest gave for its end.
    pub fn declared(&self) -> Option<FaultKind> {
        DECLARABLE.get(self.declared.load(Relaxed).wrapping_sub(1)).copied()
    }

    /// Empties the backtrace.
    pub fn clear_frames(&self) {
        self.frame_count.store(0, Relaxed);
    }

    /// Appends to the backtrace. Returns false when it is full.
    pub fn push_frame(&self, address: usize) -> bool {
        let count = self.frame_count.load(Relaxed);
        let Some(slot) = self.frames.get(count) else { return false };
        slot.store(address, Relaxed);
        // A host that has given up waiting may be reading already.
        self.frame_count.store(count + 1, Release);
        true
    }

    /// The backtrace, innermost frame first.
    pub fn frames(&self) -> impl Iterator<Item = usize> {
        self.frames.iter().take(self.frame_count.load(Acquire)).map(|frame| frame.load(Relaxed))
    }
}
