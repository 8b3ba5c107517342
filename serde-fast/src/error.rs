//! The error type, and the wording of each refusal.

use std::fmt::{self, Display, Write};

/// Messages may quote hostile input, so they are cut at this many bytes.
const MAX_MESSAGE: usize = 1024;

/// Why a value could not be encoded or decoded. One pointer wide.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is not an encoding of the requested type.
    Invalid,
    /// The value passed a limit on size, element count or nesting.
    TooLarge,
    /// The format cannot carry this type or value.
    Unsupported,
}

impl Error {
    /// Makes an error. A message longer than 1 KiB is cut short.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::format(kind, &message)
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    fn format(kind: ErrorKind, message: &dyn Display) -> Self {
        let mut text = Bounded(String::new());
        if write!(text, "{message}").is_err() {
            text.0.push_str("...");
        }
        Self(Box::new(Details { kind, message: text.0 }))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn invalid(message: &'static str) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn truncated() -> Self {
        Self::invalid("the input ends inside a value")
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn forged_length() -> Self {
        Self::invalid("a length exceeds the rest of the input")
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn bad_char() -> Self {
        Self::invalid("a char is not a Unicode scalar value")
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn unknown_variant(name: &str) -> Self {
        let hint = "or the variant is skipped or renamed on one side only";
        Self::new(ErrorKind::Invalid, format_args!("a tag names no variant of `{name}`, {hint}"))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn skipped_field(name: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format_args!("field `{name}`: {}", Feature::SkipIf))
    }

    /// After a skipped field the others are read from the wrong bytes, which may well be invalid.
    #[cold]
    pub(crate) fn blame_skip(error: impl Display) -> Self {
        let skip = Feature::OneSided;
        Self::new(ErrorKind::Unsupported, format_args!("{skip} (the likely cause of: {error})"))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn out_of_memory() -> Self {
        Self::too_large("the decoded value does not fit in memory")
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn too_large(message: &'static str) -> Self {
        Self::new(ErrorKind::TooLarge, message)
    }
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = MAX_MESSAGE - self.0.len();
        let kept = (0..=room.min(text.len())).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        self.0.push_str(&text[..kept]);
        if kept == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl serde::ser::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }
}

impl serde::de::Error for Error {
    #[cold]
    fn custom<T: Display>(message: T) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }
}

/// A use of serde that a format without names and types on the wire cannot carry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Feature {
    Any,
    Identifier,
    Flatten,
    SkipIf,
    OneSided,
    IgnoredError,
}

impl Feature {
    #[cold]
    #[inline(never)]
    pub(crate) fn refuse(self) -> Error {
        Error::new(ErrorKind::Unsupported, self)
    }
}

impl Display for Feature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let feature = match self {
            Self::Any => {
                "`deserialize_any` (an `untagged` or internally tagged enum, or a dynamic value \
                 such as `serde_json::Value`)"
            }
            Self::Identifier => "`flatten` or an adjacently tagged enum (`deserialize_identifier`)",
            Self::Flatten => "`flatten` (named fields in a map of unknown length)",
            Self::SkipIf => "`skip_serializing_if`",
            Self::OneSided => {
                "a type that writes other fields than it reads (`skip_serializing_if`, \
                 `skip_serializing`, `skip_deserializing`, `tag`, or a one-sided `rename`)"
            }
            Self::IgnoredError => "a `Deserialize` impl that carries on after an error",
        };
        write!(
            formatter,
            "this codec cannot carry {feature}: use a self-describing codec such as CBOR \
             (in sandgate, `.codec(Format::Cbor)`, with the feature `cbor`)"
        )
    }
}
