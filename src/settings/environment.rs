//! The variables that fill in what a sandbox's settings leave open.

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest;
use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::process::is_privileged_start;
use sandgate_core::protocol::CallFlags;
use sandgate_core::text::printable;

use super::{Format, Settings};

pub fn unavailable(text: impl Into<String>) -> Box<Cause> {
    Cause::new(FaultKind::Unavailable, text.into())
}

/// A variable's value, in lower case and without surrounding space. Empty means unset.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name).filter(|_| !is_privileged_start())?;
    Some(value.to_string_lossy().trim().to_lowercase()).filter(|value| !value.is_empty())
}

/// Whether each new refusal is to be printed.
pub fn explains_refusals() -> bool {
    variable("SANDGATE_EXPLAIN")
        .is_some_and(|value| !matches!(&*value, "0" | "false" | "no" | "off"))
}

pub fn unknown(name: &str, value: &str, known: &str) -> Box<Cause> {
    unavailable(format!("{name} is \"{}\"; set it to {known}", printable(value.as_bytes(), 64)))
}

/// The flag for sandboxes that name no codec.
pub fn default_codec() -> Outcome<CallFlags> {
    // Read once, because sandboxes that call each other must agree on it.
    static VALUE: PerProcess<Option<String>> = PerProcess::new();
    match VALUE.get_or(|| variable("SANDGATE_CODEC")).as_deref() {
        None | Some("fast") => Ok(CallFlags::empty()),
        Some("bincode") if cfg!(feature = "bincode") => Ok(CallFlags::BINCODE),
        Some("cbor") if cfg!(feature = "cbor") => Ok(CallFlags::CBOR),
        Some(name @ ("bincode" | "cbor")) => Err(unavailable(format!(
            "SANDGATE_CODEC is {name}, but sandgate was built without its {name} feature"
        ))),
        Some(other) => Err(unknown("SANDGATE_CODEC", other, "fast, bincode or cbor")),
    }
}

/// The flag that says which codec a sandbox uses.
pub fn codec_flag(settings: &Settings) -> Outcome<CallFlags> {
    match (settings.format, guest::config()) {
        (Some(format), _) => Ok(format.flag()),
        (None, Some(config)) => Ok(CallFlags::from_bits_retain(config.default_codec)),
        (None, None) => default_codec(),
    }
}

impl Format {
    pub(crate) fn flag(self) -> CallFlags {
        match self {
            Self::Fast => CallFlags::empty(),
            #[cfg(feature = "bincode")]
            Self::Bincode => CallFlags::BINCODE,
            #[cfg(feature = "cbor")]
            Self::Cbor => CallFlags::CBOR,
        }
    }
}
