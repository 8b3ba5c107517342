//! What a sandbox's settings ask for.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::List;
use crate::fault::{Cause, FaultKind, Outcome};

/// The most bytes that the kernel takes for one `name=value`, with its zero.
const LONGEST_VARIABLE: usize = 128 << 10;

/// The settings that are either on or off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Switches(u8);

bitflags::bitflags! {
    impl Switches: u8 {
        /// `allow_network`.
        const NETWORK = 1;
        /// `allow_links`.
        const LINKS = 1 << 1;
        /// `allow_jit`.
        const JIT = 1 << 2;
        /// `allow_fault_handlers`.
        const FAULT_HANDLERS = 1 << 3;
        /// `allow_system_data`.
        const SYSTEM_DATA = 1 << 4;
    }
}

/// What a sandbox's settings add to the defaults.
#[derive(Clone, Debug)]
pub struct Grants {
    /// Paths that may be read.
    pub read: List<&'static str, PathBuf>,
    /// Paths that may be read and written.
    pub write: List<&'static str, PathBuf>,
    /// What else is allowed.
    pub switches: Switches,
    /// Names of environment variables. `*` at the end of one matches anything.
    pub environment: List<&'static str, String>,
    /// Variables that only guests have, with their values.
    pub variables: List<(&'static str, &'static str), (OsString, OsString)>,
    /// The size of each guest's own `/tmp`, if it has one.
    pub temp_bytes: Option<usize>,
    /// Whether being refused a file that exists ends the guest.
    pub faults_on_refusal: bool,
}

impl Grants {
    /// Nothing beyond the defaults.
    pub const NONE: Self = Self {
        read: List::EMPTY,
        write: List::EMPTY,
        switches: Switches::empty(),
        environment: List::EMPTY,
        variables: List::EMPTY,
        temp_bytes: None,
        faults_on_refusal: false,
    };

    /// The names and values of [`Self::variables`].
    pub fn own_variables(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.variables.view(
            |(name, value)| (name.as_ref(), value.as_ref()),
            |(name, value)| (&**name, &**value),
        )
    }

    /// Fails if the setting `env` has a variable that no environment can hold.
    pub fn check_variables(&self) -> Outcome<()> {
        for (name, value) in self.own_variables() {
            let flaw = match () {
                _ if name.is_empty() => "its name is empty",
                _ if name.as_encoded_bytes().contains(&b'=') => "its name contains '='",
                _ if name.as_encoded_bytes().contains(&0) => "its name contains a NUL",
                _ if value.as_encoded_bytes().contains(&0) => "its value contains a NUL",
                _ if name.len() + value.len() + 2 > LONGEST_VARIABLE => "it is longer than 128 KiB",
                _ => continue,
            };
            let text = format!("env cannot set the variable {name:?}: {flaw}");
            return Err(Cause::new(FaultKind::Unavailable, text));
        }
        Ok(())
    }
}
