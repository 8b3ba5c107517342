//! A function as the host sees it.

use sandgate_core::fault::{Cause, FaultKind, FunctionName, Outcome};
use sandgate_core::guest::Entry;
use sandgate_core::os::image;

#[derive(Clone)]
pub struct Function {
    pub name: FunctionName,
    pub entry: Entry,
    /// How many of its arguments are capabilities.
    pub capabilities: usize,
    /// Whether its codec validates replies.
    pub validates: bool,
    pub placement: Placement,
}

/// What decides a function's sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    /// An expression.
    Named,
    /// One of its arguments.
    Argument,
    /// Its handles, and without any an expression.
    Handles,
    /// Its [`Target`], which the calling guest's settings must list.
    #[cfg_attr(not(has_backends), allow(dead_code, reason = "only the C API has such calls"))]
    Address,
}

/// A function that a call names by its address, in one word.
#[derive(Clone, Copy)]
pub struct Target {
    pub offset: usize,
    /// How many this call passes.
    pub capabilities: u8,
}

impl Target {
    /// The host holds each descriptor of a nested call while that waits, so a guest gets few.
    pub const MOST_CAPABILITIES: u8 = 16;
}

impl From<Target> for usize {
    #[inline(always)]
    fn from(target: Target) -> Self {
        target.offset << u8::BITS | Self::from(target.capabilities)
    }
}

impl From<usize> for Target {
    #[inline(always)]
    fn from(word: usize) -> Self {
        Self { offset: word >> u8::BITS, capabilities: word as u8 }
    }
}

impl Function {
    #[inline]
    pub const fn new(name: FunctionName, entry: Entry) -> Self {
        Self { name, entry, capabilities: 0, validates: true, placement: Placement::Named }
    }
}

/// Names code of the program in a way that its guests understand.
#[inline]
pub fn offset_of(address: usize) -> Outcome<usize> {
    let offset = address.wrapping_sub(image::base());
    if offset < image::size() {
        Ok(offset)
    } else {
        Err(Cause::new(FaultKind::Unavailable, "the function is in another library than sandgate"))
    }
}
