//! What a guest may ask of the kernel. Both backends enforce this one policy.
//!
//! `table` lists the system calls, and `defaults` the paths and variables. [`supervise`] and
//! [`files`] carry out the calls that need more than a yes or no.

pub mod action;
mod defaults;
pub mod environment;
pub mod files;
pub mod process;
pub mod refusal;
pub mod shared_memory;
pub mod sockets;
pub mod supervise;
pub mod table;
pub mod temp_dir;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use table::call_name;

/// The most descriptors that a guest may hold.
pub const MAX_DESCRIPTORS: usize = 256;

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
#[derive(Clone, Copy, Debug, Default)]
pub struct Grants {
    /// Paths that may be read.
    pub read: &'static [&'static str],
    /// Paths that may be read and written.
    pub write: &'static [&'static str],
    /// What else is allowed.
    pub switches: Switches,
    /// Names of environment variables. `*` at the end of one matches anything.
    pub environment: &'static [&'static str],
    /// Variables that only guests have, with their values.
    pub variables: &'static [(&'static str, &'static str)],
    /// The size of each guest's own `/tmp`, if it has one.
    pub temp_bytes: Option<usize>,
    /// Whether being refused a file that exists ends the guest.
    pub faults_on_refusal: bool,
}

impl Grants {
    /// Nothing beyond the defaults.
    pub const NONE: Self = Self {
        read: &[],
        write: &[],
        switches: Switches::empty(),
        environment: &[],
        variables: &[],
        temp_bytes: None,
        faults_on_refusal: false,
    };
}

/// A file or a tree that a guest may use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathRule {
    /// The path as it was given, made absolute. A guest may look at the links along it.
    pub given: PathBuf,
    /// The path with its links resolved. Access is decided by this.
    pub real: PathBuf,
    /// Whether the guest may also create, change and delete there.
    pub writable: bool,
}

/// A sandbox's policy, with its paths and variables as they were when it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// Where files may be used.
    pub paths: Vec<PathRule>,
    /// Granted paths that did not exist, and so grant nothing.
    pub missing: Vec<PathBuf>,
    /// What else is allowed.
    pub switches: Switches,
    /// The size of each guest's own `/tmp`, if it has one.
    pub temp_bytes: Option<usize>,
    /// Whether being refused a file that exists ends the guest.
    pub faults_on_refusal: bool,
    /// The guest's environment.
    #[serde(skip)]
    pub environment: Vec<(OsString, OsString)>,
}

/// What a guest wants with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathAccess {
    /// To see that it exists, and what it is.
    Look,
    /// To read it.
    Read,
    /// To change it, or what it holds.
    Write,
}

impl Policy {
    /// Resolves the defaults and `grants`.
    pub fn new(grants: &Grants) -> Self {
        let Grants { switches, temp_bytes, faults_on_refusal, .. } = *grants;
        let mut policy = Self { switches, temp_bytes, faults_on_refusal, ..Self::default() };
        let network = policy.allows(Switches::NETWORK);
        for group in defaults::PATHS.iter().filter(|group| network || !group.needs_network) {
            policy
                .paths
                .extend(group.paths.iter().filter_map(|path| PathRule::new(path, group.writable)));
        }
        for (paths, writable) in [(grants.read, false), (grants.write, true)] {
            for path in paths {
                match PathRule::new(path, writable) {
                    Some(rule) => policy.paths.push(rule),
                    None => policy.missing.push(path.into()),
                }
            }
        }
        policy.environment = environment::of_guests(grants);
        policy
    }

    /// Whether the sandbox has this setting.
    #[inline]
    pub fn allows(&self, switch: Switches) -> bool {
        self.switches.contains(switch)
    }

    /// Whether a guest may use the file at `real`, a path with no links in it.
    pub fn permits(&self, real: &Path, need: PathAccess) -> bool {
        self.paths.iter().any(|rule| match need {
            PathAccess::Write => rule.writable && real.starts_with(&rule.real),
            PathAccess::Read => real.starts_with(&rule.real),
            // `realpath` and SQLite look at every directory on the way to their file.
            PathAccess::Look => {
                real.starts_with(&rule.real)
                    || rule.real.starts_with(real)
                    || rule.given.starts_with(real)
            }
        })
    }
}

impl PathRule {
    fn new(path: &str, writable: bool) -> Option<Self> {
        Some(Self {
            given: std::path::absolute(path).ok()?,
            real: std::fs::canonicalize(path).ok()?,
            writable,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_whole_components_only() {
        let rule =
            PathRule { given: "/link/data".into(), real: "/srv/data".into(), writable: false };
        let policy = Policy { paths: vec![rule], ..Policy::default() };
        let permits = |path: &str, need| policy.permits(Path::new(path), need);
        assert!(permits("/srv/data/a", PathAccess::Read));
        assert!(!permits("/srv/data/a", PathAccess::Write));
        assert!(!permits("/srv/database", PathAccess::Look));
        assert!(permits("/srv", PathAccess::Look) && permits("/link", PathAccess::Look));
        assert!(!permits("/srv", PathAccess::Read));
    }
}
