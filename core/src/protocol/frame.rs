//! The wire form of a message: a tag and four numbers. Only this file gives them a meaning.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};

use super::{CallFlags, Payload, Request, ToGuest, ToHost};
use crate::os::mapping::Atomics;

macro_rules! kinds {
    ($($name:ident = $value:literal,)*) => {
        /// A message's tag. Each is named after its variant of [`ToGuest`] or [`ToHost`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u16)]
        #[allow(missing_docs)]
        pub enum Kind { $($name = $value,)* }

        impl Frame {
            /// The kind, if the sender wrote a known one.
            #[inline(always)]
            pub fn kind(&self) -> Option<Kind> {
                match self.kind { $($value => Some(Kind::$name),)* _ => None }
            }
        }
    };
}

kinds! {
    Call = 1, Reply = 2, Ready = 3, Continue = 4,
    Map = 5, Unmap = 6, Mapped = 7,
    Callback = 8, CallbackReturned = 9, CallbackFailed = 10,
    Nested = 11, NestedReturned = 12, NestedFailed = 13, RejectReply = 14,
    Locate = 15, RunsHere = 16, RunsElsewhere = 17,
    Run = 18, ExportObject = 19, ExportImported = 20, Import = 21, Imported = 22, Release = 23,
    Keep = 24, Kept = 25, Fork = 26, Forked = 27,
    RunTable = 28,
    TakeDescriptor = 29, OfferDescriptor = 30, Expose = 31, Descriptor = 32,
    ExportDescriptor = 33, ImportDescriptor = 34, CloseGiven = 35,
}

/// A message as it lies in the mailbox.
#[derive(Default)]
#[repr(C)]
pub struct Header {
    pub(super) turn: AtomicU32,
    /// The kind, and above it the flags.
    tag: AtomicU32,
    word: AtomicUsize,
    offset: AtomicUsize,
    len: AtomicUsize,
}

// SAFETY: every field is an atomic integer.
unsafe impl Atomics for Header {}

impl Header {
    #[inline(always)]
    pub(super) fn store(&self, frame: Frame) {
        self.tag.store(u32::from(frame.kind) | u32::from(frame.flags) << 16, Relaxed);
        self.word.store(frame.word, Relaxed);
        self.offset.store(frame.offset, Relaxed);
        self.len.store(frame.len, Relaxed);
    }

    #[inline(always)]
    pub(super) fn load(&self) -> Frame {
        let tag = self.tag.load(Relaxed);
        let (word, offset, len) =
            (self.word.load(Relaxed), self.offset.load(Relaxed), self.len.load(Relaxed));
        Frame { kind: tag as u16, flags: (tag >> 16) as u16, word, offset, len }
    }
}

/// Fast paths for the three frequent messages. Each reads only its own fields.
impl Header {
    /// The fields of a [`ToGuest::Call`].
    #[inline(always)]
    pub fn call(&self) -> Option<(usize, Request)> {
        let flags = CallFlags::from_bits_retain(self.flags_of(Kind::Call)?);
        Some((self.word.load(Relaxed), Request { flags, len: self.len.load(Relaxed) }))
    }

    /// The length of a [`ToHost::Reply`].
    #[inline(always)]
    pub fn reply(&self) -> Option<usize> {
        self.flags_of(Kind::Reply).map(|_| self.len.load(Relaxed))
    }

    /// The fields of a [`ToHost::Callback`].
    #[inline(always)]
    pub fn callback(&self) -> Option<(usize, Payload)> {
        self.flags_of(Kind::Callback)?;
        let arguments = Payload { offset: self.offset.load(Relaxed), len: self.len.load(Relaxed) };
        Some((self.word.load(Relaxed), arguments))
    }

    #[inline(always)]
    fn flags_of(&self, kind: Kind) -> Option<u16> {
        let tag = self.tag.load(Relaxed);
        (tag as u16 == kind as u16).then_some((tag >> 16) as u16)
    }
}

/// A copy of a [`Header`], which may hold anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    /// A [`Kind`].
    pub kind: u16,
    /// A small operand.
    pub flags: u16,
    /// The main operand.
    pub word: usize,
    /// Where the payload starts.
    pub offset: usize,
    /// The length of the payload, or of the memory that `word` names.
    pub len: usize,
}

impl Frame {
    #[inline(always)]
    fn new(kind: Kind, word: usize, Payload { offset, len }: Payload) -> Self {
        Self { kind: kind as u16, flags: 0, word, offset, len }
    }

    #[inline(always)]
    fn bare(kind: Kind, word: usize) -> Self {
        Self::new(kind, word, Payload::default())
    }

    /// The bytes that belong to the message, for a transport that has to carry them.
    pub fn payload(&self) -> Payload {
        match self.kind() {
            Some(Kind::Map | Kind::Unmap | Kind::Run | Kind::RunTable) => Payload::default(),
            _ => Payload { offset: self.offset, len: self.len },
        }
    }

    /// The message, if it is one that a host sends.
    #[inline(always)]
    pub fn to_guest(self) -> Option<ToGuest> {
        let Self { flags, word, offset, len, .. } = self;
        let payload = Payload { offset, len };
        Some(match self.kind()? {
            Kind::Call => {
                let request = Request { flags: CallFlags::from_bits_retain(flags), len };
                ToGuest::Call { entry: word, request }
            }
            Kind::Map => ToGuest::Map { size: len, writable: flags != 0 },
            Kind::Unmap => ToGuest::Unmap { address: word, size: len },
            Kind::Keep => ToGuest::Keep,
            Kind::Fork => ToGuest::Fork,
            Kind::TakeDescriptor => ToGuest::TakeDescriptor,
            Kind::OfferDescriptor => ToGuest::OfferDescriptor(word as i32),
            Kind::CloseGiven => ToGuest::CloseGiven,
            Kind::Expose => ToGuest::Expose(word != 0),
            Kind::Continue => ToGuest::Continue,
            Kind::CallbackReturned => ToGuest::CallbackReturned(payload),
            Kind::Callback => ToGuest::Callback { position: word, arguments: payload },
            Kind::NestedReturned => ToGuest::NestedReturned(payload),
            Kind::NestedFailed => ToGuest::NestedFailed(payload),
            Kind::RunsHere => ToGuest::RunsHere,
            Kind::RunsElsewhere => ToGuest::RunsElsewhere(payload),
            Kind::Imported => ToGuest::Imported((flags != 0).then_some(word)),
            _ => return None,
        })
    }

    /// The message, if it is one that a guest sends.
    #[inline(always)]
    pub fn to_host(self) -> Option<ToHost> {
        let Self { flags, word, offset, len, .. } = self;
        let payload = Payload { offset, len };
        Some(match self.kind()? {
            Kind::Ready => ToHost::Ready,
            Kind::Reply => ToHost::Reply { len },
            Kind::Mapped => ToHost::Mapped((word != 0).then_some(word)),
            Kind::Kept => ToHost::Kept(word != 0),
            Kind::Forked if flags == 0 => ToHost::Forked(Ok(word as i32)),
            Kind::Forked => ToHost::Forked(Err(flags.into())),
            Kind::Callback => ToHost::Callback { number: word, arguments: payload },
            Kind::CallbackReturned => ToHost::CallbackReturned(payload),
            Kind::CallbackFailed => ToHost::CallbackFailed,
            Kind::Nested => ToHost::Nested { function: word, request: payload },
            Kind::RejectReply => ToHost::RejectReply,
            Kind::Locate => ToHost::Locate { function: word, answer_at: offset },
            Kind::Run => ToHost::Run { address: word, len, align: flags },
            Kind::RunTable => ToHost::RunTable { address: word, count: len, align: flags },
            Kind::ExportObject => ToHost::ExportObject(word),
            Kind::ExportImported => ToHost::ExportImported(word),
            Kind::Import => ToHost::Import,
            Kind::Descriptor => ToHost::Descriptor((flags != 0).then_some(word as i32)),
            Kind::ExportDescriptor => ToHost::ExportDescriptor(word as i32),
            Kind::ImportDescriptor => ToHost::ImportDescriptor,
            Kind::Release => ToHost::Release(word),
            _ => return None,
        })
    }
}

impl From<ToGuest> for Frame {
    #[inline(always)]
    fn from(message: ToGuest) -> Self {
        match message {
            ToGuest::Call { entry, request } => Self {
                flags: request.flags.bits(),
                ..Self::new(Kind::Call, entry, request.payload())
            },
            ToGuest::Map { size, writable } => {
                Self { flags: writable.into(), len: size, ..Self::bare(Kind::Map, 0) }
            }
            ToGuest::Unmap { address, size } => {
                Self { len: size, ..Self::bare(Kind::Unmap, address) }
            }
            ToGuest::Keep => Self::bare(Kind::Keep, 0),
            ToGuest::Fork => Self::bare(Kind::Fork, 0),
            ToGuest::TakeDescriptor => Self::bare(Kind::TakeDescriptor, 0),
            ToGuest::OfferDescriptor(number) => Self::bare(Kind::OfferDescriptor, number as usize),
            ToGuest::CloseGiven => Self::bare(Kind::CloseGiven, 0),
            ToGuest::Expose(is_exposed) => Self::bare(Kind::Expose, is_exposed.into()),
            ToGuest::Continue => Self::bare(Kind::Continue, 0),
            ToGuest::CallbackReturned(result) => Self::new(Kind::CallbackReturned, 0, result),
            ToGuest::Callback { position, arguments } => {
                Self::new(Kind::Callback, position, arguments)
            }
            ToGuest::NestedReturned(reply) => Self::new(Kind::NestedReturned, 0, reply),
            ToGuest::NestedFailed(fault) => Self::new(Kind::NestedFailed, 0, fault),
            ToGuest::RunsHere => Self::bare(Kind::RunsHere, 0),
            ToGuest::RunsElsewhere(sandbox) => Self::new(Kind::RunsElsewhere, 0, sandbox),
            ToGuest::Imported(number) => Self {
                flags: number.is_some().into(),
                ..Self::bare(Kind::Imported, number.unwrap_or(0))
            },
        }
    }
}

impl From<ToHost> for Frame {
    #[inline(always)]
    fn from(message: ToHost) -> Self {
        match message {
            ToHost::Ready => Self::bare(Kind::Ready, 0),
            ToHost::Reply { len } => Self { len, ..Self::bare(Kind::Reply, 0) },
            ToHost::Mapped(address) => Self::bare(Kind::Mapped, address.unwrap_or(0)),
            ToHost::Kept(is_kept) => Self::bare(Kind::Kept, is_kept.into()),
            ToHost::Forked(Ok(id)) => Self::bare(Kind::Forked, id as usize),
            ToHost::Forked(Err(errno)) => {
                Self { flags: errno as u16, ..Self::bare(Kind::Forked, 0) }
            }
            ToHost::Callback { number, arguments } => Self::new(Kind::Callback, number, arguments),
            ToHost::CallbackReturned(result) => Self::new(Kind::CallbackReturned, 0, result),
            ToHost::CallbackFailed => Self::bare(Kind::CallbackFailed, 0),
            ToHost::Nested { function, request } => Self::new(Kind::Nested, function, request),
            ToHost::RejectReply => Self::bare(Kind::RejectReply, 0),
            ToHost::Locate { function, answer_at } => {
                Self { offset: answer_at, ..Self::bare(Kind::Locate, function) }
            }
            ToHost::Run { address, len, align } => {
                Self { flags: align, len, ..Self::bare(Kind::Run, address) }
            }
            ToHost::RunTable { address, count, align } => {
                Self { flags: align, len: count, ..Self::bare(Kind::RunTable, address) }
            }
            ToHost::ExportObject(id) => Self::bare(Kind::ExportObject, id),
            ToHost::ExportImported(number) => Self::bare(Kind::ExportImported, number),
            ToHost::Import => Self::bare(Kind::Import, 0),
            ToHost::Descriptor(number) => Self {
                flags: number.is_some().into(),
                ..Self::bare(Kind::Descriptor, number.unwrap_or(0) as usize)
            },
            ToHost::ExportDescriptor(number) => Self::bare(Kind::ExportDescriptor, number as usize),
            ToHost::ImportDescriptor => Self::bare(Kind::ImportDescriptor, 0),
            ToHost::Release(number) => Self::bare(Kind::Release, number),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_is_a_message_that_survives_its_wire_form() {
        for (kind, flags) in (0..64).flat_map(|kind| [(kind, 0), (kind, 1)]) {
            let frame = Frame { kind, flags, word: 3, offset: 64, len: 5 };
            let (to_guest, to_host) = (frame.to_guest(), frame.to_host());
            assert_eq!(to_guest.is_some() || to_host.is_some(), frame.kind().is_some(), "{kind}");
            assert_eq!(to_guest.and_then(|message| Frame::from(message).to_guest()), to_guest);
            assert_eq!(to_host.and_then(|message| Frame::from(message).to_host()), to_host);
        }
    }

    #[test]
    fn the_shortcuts_agree_with_the_parser() {
        for kind in 0..64 {
            let (header, frame) =
                (Header::default(), Frame { kind, flags: 1, word: 3, offset: 64, len: 5 });
            header.store(frame);
            assert_eq!(header.load(), frame);
            let call = header.call().map(|(entry, request)| ToGuest::Call { entry, request });
            assert_eq!(call, frame.to_guest().filter(|_| kind == Kind::Call as u16));
            let reply = header.reply().map(|len| ToHost::Reply { len });
            assert_eq!(reply, frame.to_host().filter(|_| kind == Kind::Reply as u16));
            let callback =
                header.callback().map(|(number, arguments)| ToHost::Callback { number, arguments });
            assert_eq!(callback, frame.to_host().filter(|_| kind == Kind::Callback as u16));
        }
    }
}
