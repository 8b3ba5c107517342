//! Turns the bytes of `OsStr::as_encoded_bytes` back into a string.
//!
//! Any bytes are one on Unix. Elsewhere the functions return `None` for those that no string has.
#![allow(unsafe_code, reason = "views bytes that have been checked as a string")]

pub use imp::{from_bytes, from_vec};

#[cfg(unix)]
mod imp {
    use std::ffi::{OsStr, OsString};
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    /// The string with these bytes.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<&OsStr> {
        Some(OsStr::from_bytes(bytes))
    }

    /// The string with these bytes.
    #[inline]
    pub fn from_vec(bytes: Vec<u8>) -> Option<OsString> {
        Some(OsString::from_vec(bytes))
    }
}

#[cfg(not(unix))]
mod imp {
    use std::ffi::{OsStr, OsString};

    /// The string with these bytes.
    pub fn from_bytes(bytes: &[u8]) -> Option<&OsStr> {
        if let Ok(text) = str::from_utf8(bytes) {
            return Some(text.as_ref());
        }
        // std does not promise its encoding, so its own bytes for the guess decide.
        let is_same = with_surrogates(bytes)?.as_encoded_bytes() == bytes;
        // SAFETY: the bytes are those of a string that this program has just made.
        is_same.then(|| unsafe { OsStr::from_encoded_bytes_unchecked(bytes) })
    }

    /// The string with these bytes.
    pub fn from_vec(bytes: Vec<u8>) -> Option<OsString> {
        String::from_utf8(bytes)
            .map(OsString::from)
            .map_or_else(|error| from_bytes(error.as_bytes()).map(OsString::from), Some)
    }

    /// Reads UTF-8 that also has the three-byte forms of lone surrogates.
    #[cfg(windows)]
    fn with_surrogates(mut bytes: &[u8]) -> Option<OsString> {
        let mut units = Vec::new();
        while let Some(chunk) = bytes.utf8_chunks().next() {
            units.extend(chunk.valid().encode_utf16());
            bytes = match bytes[chunk.valid().len()..] {
                [] => break,
                [0xed, high, low, ref rest @ ..] => {
                    units.push(0xd000 | u16::from(high & 0x3f) << 6 | u16::from(low & 0x3f));
                    rest
                }
                _ => return None,
            };
        }
        Some(std::os::windows::ffi::OsStringExt::from_wide(&units))
    }

    #[cfg(not(windows))]
    fn with_surrogates(_: &[u8]) -> Option<OsString> {
        None
    }
}
