//! The state of writing or reading one message's values.

use std::collections::VecDeque;

use sandgate_core::host::guest_files::Fetched;
use sandgate_core::protocol::CallFlags;
use sandgate_core::protocol::cursor::{Reader, Writer, invalid};
use serde_fast::{Budget, Error, Source};

use super::{Grant, GrantKind, OwnedToken};

/// Runs a rare step on a copy of a cursor, so that the original can live in registers.
#[cfg(any(feature = "bincode", feature = "cbor"))]
#[inline(always)]
pub fn on_a_copy<T, R>(cursor: &mut T, step: impl FnOnce(&mut T) -> R) -> R {
    const { assert!(!std::mem::needs_drop::<T>()) };
    // SAFETY: the original is not used until the copy has replaced it. If `step` panics, the
    // original is still a valid value, and neither has a destructor.
    unsafe {
        let mut copy = std::ptr::read(cursor);
        let result = step(&mut copy);
        std::ptr::write(cursor, copy);
        result
    }
}

/// Writes a message's values.
pub struct Sender<'a> {
    pub(crate) writer: Writer<'a>,
    pub(crate) flags: CallFlags,
    /// How much of a request the guest changes in place, so that the reply must leave it.
    pub(crate) kept: usize,
}

impl<'a> Sender<'a> {
    #[inline]
    pub(crate) fn new(writer: Writer<'a>, flags: CallFlags) -> Self {
        Self { writer, flags, kept: 0 }
    }
}

/// Reads a message's values.
pub struct Receiver<'a> {
    pub(crate) reader: Reader<'a>,
    pub(crate) flags: CallFlags,
    pub(crate) budget: Budget,
    pub(crate) kept: usize,
    /// In a guest, the grants at the head of the request.
    pub(crate) grants: Option<Reader<'a>>,
    /// In the host, the handles that came with the reply.
    pub(crate) handles: Option<&'a mut VecDeque<OwnedToken>>,
    /// Likewise its descriptors.
    pub(crate) descriptors: Option<&'a mut VecDeque<Fetched>>,
}

impl<'a> Receiver<'a> {
    #[inline]
    pub(crate) fn new(reader: Reader<'a>, flags: CallFlags) -> Self {
        let (grants, handles, descriptors) = (None, None, None);
        Self { budget: reader.budget(), reader, flags, kept: 0, grants, handles, descriptors }
    }

    /// Checks that nothing of a reply is left.
    #[inline]
    pub(crate) fn end(&self) -> Result<(), Error> {
        match &self.handles {
            Some(handles) if !handles.is_empty() => {
                Err(invalid("a handle that the reply does not hold"))
            }
            _ if self.descriptors.as_ref().is_some_and(|left| !left.is_empty()) => {
                Err(invalid("a descriptor that the reply does not hold"))
            }
            _ => self.reader.end(),
        }
    }

    /// The next grant, which must be of `kind`.
    #[inline]
    pub(crate) fn grant(&mut self, kind: GrantKind) -> Result<Grant, Error> {
        let grant =
            Grant::read(self.grants.as_mut().ok_or_else(|| invalid("a capability is missing"))?)?;
        if grant.kind == kind { Ok(grant) } else { Err(invalid("a capability of the wrong kind")) }
    }

    /// Reads a tag that tells two cases apart.
    #[inline]
    pub(super) fn flag(&mut self) -> Result<bool, Error> {
        match self.reader.read_array()? {
            [tag @ (0 | 1)] => Ok(tag == 1),
            _ => Err(invalid("an invalid enum tag")),
        }
    }
}
