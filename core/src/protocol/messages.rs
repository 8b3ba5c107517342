//! Every message that a host and its guest may send.

/// Payloads start at multiples of this, so that a payload keeps its alignment when it is relayed.
pub const PAYLOAD_ALIGN: usize = 64;

/// Where a message's bytes lie in the mailbox. Opening it checks the range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    /// Where it starts.
    pub offset: usize,
    /// Its length.
    pub len: usize,
}

impl Payload {
    /// The first offset at which another payload leaves this one intact.
    #[inline]
    pub fn next_offset(self) -> usize {
        (self.offset + self.len).next_multiple_of(PAYLOAD_ALIGN)
    }
}

bitflags::bitflags! {
    /// How a call's values travel. Only the host chooses these.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CallFlags: u16 {
        /// Slices among the arguments are pointers into the host, which this guest may read.
        const BORROW = 1;
        /// Long runs in the reply may be sent as [`ToHost::Run`] or [`ToHost::RunTable`].
        const RUNS = 2;
        /// The sandbox's codec is bincode.
        const BINCODE = 4;
        /// The sandbox's codec is CBOR.
        const CBOR = 8;
    }
}

impl CallFlags {
    /// Those that choose the codec. With none of them, it is serde-fast.
    pub const CODEC: Self = Self::BINCODE.union(Self::CBOR);
}

/// A call's arguments, which start at offset 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// How they and the reply travel.
    pub flags: CallFlags,
    /// Their length.
    pub len: usize,
}

impl Request {
    /// Where they lie.
    #[inline]
    pub fn payload(self) -> Payload {
        Payload { offset: 0, len: self.len }
    }
}

/// A message from the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // each variant's text names its fields
pub enum ToGuest {
    /// Between calls: run the code at offset `entry` of the program on `request`.
    Call { entry: usize, request: Request },
    /// Between calls, to a worker: map `size` bytes of the descriptor just sent.
    Map { size: usize, writable: bool },
    /// Between calls, to a worker: unmap the `size` bytes at `address`.
    Unmap { address: usize, size: usize },
    /// Between calls, to a worker: serve no more calls, and become a template.
    Keep,
    /// To a template: fork a worker, with the descriptors just sent.
    Fork,
    /// To a worker: take the descriptor just sent.
    TakeDescriptor,
    /// To a worker: hand the descriptor of this number to the broker.
    OfferDescriptor(i32),
    /// Between calls, to a worker: let the broker see its descriptors and mappings, or no longer.
    Expose(bool),
    /// During a nested call: the host has the descriptors that this guest gives away, so close them.
    CloseGiven,
    /// The guest's last message has been dealt with, and has no result.
    Continue,
    /// The result of [`ToHost::Callback`].
    CallbackReturned(Payload),
    /// During a nested call: run the callback at `position` among its capabilities.
    Callback { position: usize, arguments: Payload },
    /// The nested call's reply.
    NestedReturned(Payload),
    /// The nested call's fault.
    NestedFailed(Payload),
    /// The function of [`ToHost::Locate`] is the guest's own.
    RunsHere,
    /// That function runs in the sandbox whose name and flags are the payload.
    RunsElsewhere(Payload),
    /// The number of the handle that [`ToHost::Import`] asked for, or of the descriptor that
    /// [`ToHost::ImportDescriptor`] did, if one is left.
    Imported(Option<usize>),
}

/// The address and the length of a run.
pub type RunPlace = [usize; 2];

/// A message from a guest. Its numbers are untrusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)] // each variant's text names its fields
pub enum ToHost {
    /// Once: the guest has started.
    Ready,
    /// The call is over, and its reply is the `len` bytes at offset 0.
    Reply { len: usize },
    /// The address that [`ToGuest::Map`] gave, if any. It also answers [`ToGuest::Unmap`].
    Mapped(Option<usize>),
    /// Whether [`ToGuest::Keep`] has succeeded. If not, the crash log says why.
    Kept(bool),
    /// The process id that [`ToGuest::Fork`] gave, or its errno.
    Forked(Result<i32, i32>),
    /// Answers [`ToGuest::TakeDescriptor`] with its number, and [`ToGuest::OfferDescriptor`],
    /// [`ToGuest::Expose`] and [`ToGuest::CloseGiven`] with any. `None` is a failure.
    Descriptor(Option<i32>),
    /// Run callback `number`, which this call must have been given.
    Callback { number: usize, arguments: Payload },
    /// The result of [`ToGuest::Callback`].
    CallbackReturned(Payload),
    /// That callback's arguments were invalid, or its result could not be encoded.
    CallbackFailed,
    /// Call `#[sandboxed]` function number `function` in another sandbox.
    Nested { function: usize, request: Payload },
    /// The last nested call's reply was invalid, so its guest is to be discarded.
    RejectReply,
    /// Say at offset `answer_at` which sandbox `#[sandboxed]` function number `function` runs in.
    Locate { function: usize, answer_at: usize },
    /// Part of the reply: the `len` bytes at `address`, for an allocation aligned to `align`.
    Run { address: usize, len: usize, align: u16 },
    /// Part of the reply: several runs, whose `count` [`RunPlace`]s lie at `address`.
    RunTable { address: usize, count: usize, align: u16 },
    /// Part of the reply: a handle to the guest's object of this id.
    ExportObject(usize),
    /// Part of the reply: the imported handle of this number.
    ExportImported(usize),
    /// Take the next handle that the last nested call returned.
    Import,
    /// Part of the reply: the guest's descriptor of this number.
    ExportDescriptor(i32),
    /// Take the next descriptor that the last nested call returned.
    ImportDescriptor,
    /// Drop the imported handle of this number.
    Release(usize),
}
