//! The arguments that give a guest a right: handles, shared buffers, callbacks, descriptors and
//! directories.

use sandgate_core::fault::Outcome;
use sandgate_core::os::fd::BorrowedFd;
use sandgate_core::protocol::cursor::{Reader, Writer, invalid};
use sandgate_core::protocol::{CallFlags, Mailbox, Payload};
use serde_fast::Error;

use super::{DirLocation, HandleLocation, SharedBuffer};

/// Runs a callback on the arguments in a payload. It writes the result over them, and returns the
/// length of that.
pub type RunCallback<'a> = &'a dyn Fn(&Mailbox, Payload, CallFlags) -> Outcome<usize>;

/// An argument that gives the guest a right, which only the host can grant.
#[derive(Clone, Copy)]
pub enum Capability<'a> {
    Handle {
        location: &'a HandleLocation,
        is_moved: bool,
    },
    Shared {
        buffer: &'a SharedBuffer,
        is_written: bool,
    },
    Callback(RunCallback<'a>),
    Descriptor {
        file: BorrowedFd<'a>,
        is_given: bool,
    },
    Dir(&'a DirLocation),
    /// Keeps the place of one in an `Option` that is `None`, since a function has a fixed number.
    Absent,
}

/// Is shown each capability of a call, in order.
pub type Visitor<'v> = &'v mut dyn FnMut(Capability<'_>) -> Outcome<()>;

/// Shows a visitor each capability of a call.
pub type Capabilities<'a> = &'a dyn Fn(Visitor<'_>) -> Outcome<()>;

/// Runs `use_it` on the capability at `position`.
#[inline]
pub fn with_capability<R>(
    capabilities: Capabilities<'_>,
    position: usize,
    mut use_it: impl FnMut(Capability<'_>) -> Option<R>,
) -> Option<R> {
    let (mut seen, mut result) = (0, None);
    let visited = capabilities(&mut |capability| {
        if seen == position {
            result = use_it(capability);
        }
        seen += 1;
        Ok(())
    });
    visited.ok().and(result)
}

/// A capability as a guest gets it, and as it asks the host to pass one on in a nested call.
#[derive(Clone, Copy)]
pub struct Grant {
    pub kind: GrantKind,
    /// An object's id, a buffer's address, or the number of a callback, descriptor or directory.
    pub id: usize,
    /// A buffer's length.
    pub len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GrantKind {
    Handle,
    MovedHandle,
    Shared,
    WrittenShared,
    Callback,
    Descriptor,
    GivenDescriptor,
    Dir,
    Absent,
}

impl Capability<'_> {
    #[inline]
    pub fn kind(&self) -> GrantKind {
        match self {
            Self::Handle { is_moved: false, .. } => GrantKind::Handle,
            Self::Handle { is_moved: true, .. } => GrantKind::MovedHandle,
            Self::Shared { is_written: false, .. } => GrantKind::Shared,
            Self::Shared { is_written: true, .. } => GrantKind::WrittenShared,
            Self::Callback(_) => GrantKind::Callback,
            Self::Descriptor { is_given: false, .. } => GrantKind::Descriptor,
            Self::Descriptor { is_given: true, .. } => GrantKind::GivenDescriptor,
            Self::Dir(_) => GrantKind::Dir,
            Self::Absent => GrantKind::Absent,
        }
    }
}

impl Grant {
    pub const SIZE: usize = 2 * size_of::<usize>();

    #[inline]
    pub fn write(self, writer: &mut Writer<'_>) -> Result<(), Error> {
        writer.word(self.id)?;
        writer.word(self.len << 4 | self.kind as usize)
    }

    #[inline]
    pub fn read(reader: &mut Reader<'_>) -> Result<Self, Error> {
        let (id, rest) = (reader.word()?, reader.word()?);
        const KINDS: [GrantKind; 9] = sandgate_core::every_variant!(GrantKind:
            Handle, MovedHandle, Shared, WrittenShared, Callback, Descriptor, GivenDescriptor, Dir, Absent,
        );
        let kind = KINDS.get(rest & 15).copied();
        Ok(Self {
            kind: kind.ok_or_else(|| invalid("a capability of no known kind"))?,
            id,
            len: rest >> 4,
        })
    }
}
