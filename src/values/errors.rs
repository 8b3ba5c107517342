//! The error types that cross although they are no serde types.

use std::error::Error as StdError;
use std::io::{self, ErrorKind};
use std::{fmt, iter};

use sandgate_core::fault::Fault;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_fast::Error;

use super::{BuiltIn, BuiltInReturn, Receiver, Sender};

/// The kinds that have no `errno`, or that code also makes by hand. Any other crosses as `Other`.
const KINDS: &[ErrorKind] = {
    use ErrorKind::*;
    &[
        Other,
        NotFound,
        PermissionDenied,
        ConnectionRefused,
        ConnectionReset,
        HostUnreachable,
        NetworkUnreachable,
        ConnectionAborted,
        NotConnected,
        AddrInUse,
        AddrNotAvailable,
        NetworkDown,
        BrokenPipe,
        AlreadyExists,
        WouldBlock,
        NotADirectory,
        IsADirectory,
        DirectoryNotEmpty,
        ReadOnlyFilesystem,
        StaleNetworkFileHandle,
        InvalidInput,
        InvalidData,
        TimedOut,
        WriteZero,
        StorageFull,
        NotSeekable,
        QuotaExceeded,
        FileTooLarge,
        ResourceBusy,
        ExecutableFileBusy,
        Deadlock,
        CrossesDevices,
        TooManyLinks,
        InvalidFilename,
        ArgumentListTooLong,
        Interrupted,
        Unsupported,
        UnexpectedEof,
        OutOfMemory,
    ]
};

/// The most errors in a chain that crosses. Dropping a chain recurses once for each.
const MAX_CHAIN: usize = 128;
/// How far a longer chain is followed in search of its root cause. It may be a cycle.
const MAX_SEARCH: usize = 1 << 16;

type DynError = dyn StdError + 'static;
type BoxedError = Box<dyn StdError + Send + Sync>;

/// An error and its sources as they cross. It is flat, so a long chain needs no deep message.
#[derive(Serialize, Deserialize)]
pub struct WireError {
    /// Those that have a source, outermost first.
    #[serde(deserialize_with = "bounded")]
    wrappers: Vec<Described>,
    root: Root,
}

/// An error that crosses as its message.
#[derive(Serialize, Deserialize)]
struct Described {
    /// Present for an `io::Error`.
    kind: Option<Kind>,
    message: String,
}

/// The error that has no source.
#[derive(Serialize, Deserialize)]
enum Root {
    Errno(i32),
    Fault(Fault),
    Described(Described),
}

/// An index into [`KINDS`].
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Kind(u8);

impl Kind {
    fn of(error: &io::Error) -> Self {
        Self(KINDS.iter().position(|kind| *kind == error.kind()).unwrap_or(0) as u8)
    }

    fn get(self) -> ErrorKind {
        KINDS.get(usize::from(self.0)).copied().unwrap_or(ErrorKind::Other)
    }
}

fn bounded<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Described>, D::Error> {
    let wrappers = Vec::deserialize(deserializer)?;
    if wrappers.len() >= MAX_CHAIN {
        return Err(de::Error::custom(format_args!("a chain of more than {MAX_CHAIN} errors")));
    }
    Ok(wrappers)
}

impl Described {
    fn of(error: &DynError) -> Self {
        Self { kind: error.downcast_ref().map(Kind::of), message: error.to_string() }
    }

    fn note(message: String) -> Self {
        Self { kind: None, message }
    }

    fn into_boxed(self, source: Option<BoxedError>) -> BoxedError {
        let error = match source {
            Some(source) => Box::new(Chained { message: self.message, source }),
            None => BoxedError::from(self.message),
        };
        match self.kind {
            Some(kind) => Box::new(io::Error::new(kind.get(), error)),
            None => error,
        }
    }
}

impl Root {
    fn of(error: &DynError) -> Self {
        let io = error.downcast_ref::<io::Error>();
        let fault = error.downcast_ref::<Fault>().or_else(|| io?.get_ref()?.downcast_ref());
        match (io.and_then(io::Error::raw_os_error), fault) {
            (Some(errno), _) => Self::Errno(errno),
            (_, Some(fault)) => Self::Fault(fault.clone()),
            _ => Self::Described(Described::of(error)),
        }
    }

    fn into_boxed(self) -> BoxedError {
        match self {
            Self::Errno(errno) => io::Error::from_raw_os_error(errno).into(),
            Self::Fault(fault) => fault.into(),
            Self::Described(described) => described.into_boxed(None),
        }
    }
}

impl WireError {
    /// A chain that is too long keeps its start and its root cause, and says what it lacks.
    pub fn of(error: &DynError) -> Self {
        let mut chain: Vec<&DynError> =
            iter::successors(Some(error), |&error| error.source()).take(MAX_SEARCH + 1).collect();
        let (len, last) = (chain.len(), chain.pop().unwrap_or(error));
        let kept = if len > MAX_CHAIN { MAX_CHAIN - 2 } else { chain.len() };
        let mut wrappers: Vec<_> = chain[..kept].iter().copied().map(Described::of).collect();
        if len > MAX_SEARCH {
            let note = "further causes are left out: the chain seems to have no end";
            return Self { wrappers, root: Root::Described(Described::note(note.into())) };
        }
        if len > MAX_CHAIN {
            wrappers.push(Described::note(format!("{} causes are left out", chain.len() - kept)));
        }
        Self { wrappers, root: Root::of(last) }
    }

    /// The outermost error as an `io::Error`, or inside one.
    pub fn into_io(self) -> io::Error {
        match self.into_boxed().downcast::<io::Error>() {
            Ok(error) => *error,
            Err(other) => {
                other.downcast::<Fault>().map_or_else(io::Error::other, |it| (*it).into())
            }
        }
    }

    fn into_boxed(self) -> BoxedError {
        let wrap = |source, wrapper: Described| wrapper.into_boxed(Some(source));
        self.wrappers.into_iter().rfold(self.root.into_boxed(), wrap)
    }

    /// anyhow downcasts to the error that it was made from and to each context, but not to their
    /// sources. So it is made from the fault, or else from the outermost `io::Error`.
    #[cfg(feature = "anyhow")]
    fn into_anyhow(mut self) -> anyhow::Error {
        let first_io = self.wrappers.iter().position(|wrapper| wrapper.kind.is_some());
        let (contexts, inner) = match (self.root, first_io) {
            (Root::Fault(fault), _) => (self.wrappers, anyhow::Error::new(fault)),
            (Root::Described(Described { kind: None, message }), None) => {
                (self.wrappers, anyhow::Error::msg(message))
            }
            (root, _) => {
                let wrappers = self.wrappers.split_off(first_io.unwrap_or(self.wrappers.len()));
                (self.wrappers, anyhow::Error::new(Self { wrappers, root }.into_io()))
            }
        };
        contexts.into_iter().rfold(inner, |inner, Described { kind, message }| match kind {
            Some(kind) => inner.context(io::Error::new(kind.get(), message)),
            None => inner.context(message),
        })
    }
}

/// Stands for an error whose type has stayed on the other side.
struct Chained {
    message: String,
    source: BoxedError,
}

impl fmt::Display for Chained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

/// As for an error that was made from a `String`.
impl fmt::Debug for Chained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl StdError for Chained {
    fn source(&self) -> Option<&DynError> {
        Some(&*self.source)
    }
}

/// Implements an error type by way of a serde type, whatever the function's codec.
macro_rules! errors {
    ($([$($codec:ident)?] $for:ty, $type:ty: |$error:ident| $send:expr, |$sent:ident: $wire:ty| $receive:expr $(, $from_io:path)?;)*) => {$(
        impl<$($codec)?> BuiltInReturn<$for, BuiltIn> for $type {
            fn send(&self, sender: &mut Sender<'_>) -> Result<(), Error> {
                let $error = self;
                serde_fast::encode($send, &mut sender.writer)
            }

            fn receive(receiver: &mut Receiver<'_>) -> Result<Self, Error> {
                let $sent: $wire = serde_fast::decode(&mut receiver.reader, &mut receiver.budget)?;
                Ok($receive)
            }

            $(fn from_io_error(error: io::Error) -> io::Result<Self> {
                Ok($from_io(error))
            })?
        }
    )*};
}

errors! {
    [C] C, io::Error: |error| &WireError::of(error), |wire: WireError| wire.into_io(), From::from;
    [C] C, Box<dyn StdError + Send + Sync>: |error| &WireError::of(&**error), |wire: WireError| wire.into_boxed(), From::from;
    [C] C, Box<dyn StdError>: |error| &WireError::of(&**error), |wire: WireError| wire.into_boxed(), From::from;
}

#[cfg(feature = "anyhow")]
errors! {
    [C] C, anyhow::Error: |error| &WireError::of(error.as_ref()), |wire: WireError| wire.into_anyhow(), From::from;
}

#[cfg(feature = "abomonation")]
errors! {
    [] super::codec::Abomonation, Fault: |fault| fault, |fault: Fault| fault;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_forged_chain_that_is_too_long_is_refused() {
        let forged = |len| {
            let wrappers = (1..len).map(|_| Described::note("again".into())).collect();
            let bytes = serde_fast::to_vec(&WireError { wrappers, root: Root::Errno(1) });
            serde_fast::from_slice::<WireError>(&bytes.unwrap()).map(WireError::into_io)
        };
        assert_eq!(forged(MAX_CHAIN).unwrap().to_string(), "again");
        let refusal = forged(MAX_CHAIN + 1).unwrap_err().to_string();
        assert!(refusal.contains("more than 128 errors"), "{refusal}");
    }
}
