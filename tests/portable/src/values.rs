//! Functions whose arguments and results are data.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sandgate::{Codec, CodecError, Fault, Sandbox, sandboxed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ran;
use crate::settings::{OUTER, PLAIN};

#[sandboxed]
pub fn add(a: u32, b: u32) -> u32 {
    ran(a + b)
}

#[sandboxed(in = PLAIN, on_fault = panic, crate = sandgate)]
pub fn parse(text: &str) -> Result<u8, String> {
    ran(text.parse().map_err(|_| format!("{text} is no byte")))
}

#[sandboxed(in = sandbox)]
pub fn echo<T: Serialize + DeserializeOwned>(sandbox: &Sandbox, value: T) -> Result<T, Fault> {
    ran(Ok(value))
}

#[sandboxed(in = PLAIN)]
pub fn is_in_guest() -> Result<bool, Fault> {
    ran(Ok(sandgate::in_guest()))
}

#[sandboxed(in = PLAIN)]
pub fn double(numbers: &mut [u64], sizes: &mut [usize], log: &mut String) -> io::Result<()> {
    numbers.iter_mut().for_each(|number| *number *= 2);
    sizes.iter_mut().for_each(|size| *size *= 2);
    log.push_str("doubled");
    ran(Ok(()))
}

#[sandboxed(in = sandbox)]
pub fn write_and_panic(sandbox: &Sandbox, log: &mut String) -> Result<(), Fault> {
    log.push_str("lost");
    panic!("{}", ran("on purpose"))
}

#[derive(Serialize, Deserialize)]
pub struct Query<'a> {
    #[serde(borrow)]
    pub path: &'a Path,
}

#[sandboxed(in = PLAIN)]
pub fn names(name: &OsStr, path: &Path, query: Query<'_>) -> io::Result<[PathBuf; 3]> {
    ran(Ok([name.into(), path.into(), query.path.into()]))
}

#[sandboxed(in = PLAIN)]
pub fn join(
    (first, second): (&CStr, Option<&str>),
    more: &[&str],
    cow: Cow<'_, str>,
    borrowed: impl AsRef<str>,
    owned: impl Into<String>,
    shown: impl ToString,
) -> Result<String, Fault> {
    let (first, second) = (first.to_string_lossy(), second.unwrap_or("-"));
    let rest =
        [more.concat(), cow.into(), borrowed.as_ref().into(), owned.into(), shown.to_string()];
    ran(Ok(format!("{first}{second}{}", rest.concat())))
}

/// # Safety
/// `index` is below 40.
#[sandboxed(in = PLAIN)]
pub unsafe fn pick(array: [u16; 40], index: usize) -> Result<u16, Fault> {
    // SAFETY: the caller's promise.
    ran(Ok(unsafe { *array.get_unchecked(index) }))
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain(pub Option<Box<Chain>>);

pub struct OwnCodec;

impl Codec for OwnCodec {
    fn encode<T: Serialize>(value: &T, mut out: impl Write) -> Result<(), CodecError> {
        Ok(out.write_all(&serde_fast::to_vec(value)?)?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(serde_fast::from_slice(bytes)?)
    }
}

#[sandboxed(in = PLAIN, codec = OwnCodec)]
pub fn swap(pair: (u8, String)) -> Result<(String, u8), Fault> {
    ran(Ok((pair.1, pair.0)))
}

#[sandboxed(in = OUTER)]
pub fn swap_nested(pair: (u8, String)) -> Result<(String, u8), Fault> {
    ran(swap(pair))
}
