//! What a guest may ask of the kernel. Both backends enforce this one policy.
//!
//! `table` lists the system calls, and `defaults` the paths and variables. [`supervise`] and
//! [`files`] carry out the calls that need more than a yes or no.

pub mod action;
mod defaults;
pub mod environment;
pub mod files;
mod grants;
mod list;
mod path_rules;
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

pub use grants::{Grants, Switches};
pub use list::List;
pub use path_rules::{PathAccess, PathRules};
pub use table::call_name;

/// The most descriptors that a guest may hold.
pub const MAX_DESCRIPTORS: usize = 256;

/// A sandbox's policy, with its paths and variables as they were when it started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// Where files may be used.
    pub paths: PathRules,
    /// Granted paths that did not exist then, which may be mistakes.
    pub missing: Vec<PathBuf>,
    /// The host's umask, with which each guest starts.
    pub umask: u32,
    /// What else is allowed.
    pub switches: Switches,
    /// The size of each guest's own `/tmp`, if it has one.
    pub temp_bytes: Option<usize>,
    /// Whether being refused a file that exists ends the guest.
    pub faults_on_refusal: bool,
    /// Whether guests have a memory limit, which no file may get round.
    pub counts_memory: bool,
    /// The guest's environment.
    #[serde(skip)]
    pub environment: Vec<(OsString, OsString)>,
}

impl Policy {
    /// Joins the defaults and `grants`.
    pub fn new(grants: &Grants) -> Self {
        let Grants { switches, temp_bytes, faults_on_refusal, .. } = *grants;
        let with = |paths: &'static [&'static str], access| {
            paths.iter().map(move |path| (Path::new(path), access))
        };
        let granted = (grants.write.iter::<Path>().map(|path| (path, PathAccess::Write)))
            .chain(grants.read.iter().map(|path| (path, PathAccess::Read)));
        let writes_all = grants.write.iter::<Path>().any(|path| path == Path::new("/"));
        let given = defaults::PATHS
            .iter()
            .filter(|group| switches.contains(group.needs))
            // Following these paths is a good part of a one-call fork's start.
            .filter(|group| !(writes_all && group.access == PathAccess::Read))
            .flat_map(|group| with(group.paths, group.access))
            .filter(|(path, _)| path.exists());
        let start = (Path::new("."), PathAccess::Look);
        let rules = granted.clone().chain(given).chain([start]);
        Self {
            paths: PathRules::new(rules, switches.contains(Switches::LINKS)),
            missing: granted.filter(|(path, _)| !path.exists()).map(|it| it.0.into()).collect(),
            umask: crate::os::process::umask(),
            switches,
            temp_bytes,
            faults_on_refusal,
            counts_memory: false,
            environment: environment::of_guests(grants),
        }
    }

    /// Whether the sandbox has this setting.
    #[inline]
    pub fn allows(&self, switch: Switches) -> bool {
        self.switches.contains(switch)
    }

    /// Whether guests could change the file that the kernel shows at `real`.
    pub fn lets_guests_change(&self, real: &Path) -> bool {
        real.iter().any(|name| temp_dir::TempDir::is_private_name(name.as_encoded_bytes()))
            || self.paths.permits(real.as_os_str().as_encoded_bytes(), PathAccess::Write)
    }
}
