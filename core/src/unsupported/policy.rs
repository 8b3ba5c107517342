//! A target without backends enforces nothing. It keeps the settings, for a report to show.
#![allow(missing_docs, reason = "the namesakes in `policy` have them")]

#[path = "../policy/list.rs"]
mod list;
#[path = "../policy/grants.rs"]
mod grants;
#[path = "../policy/refusal.rs"]
pub mod refusal;
#[path = "../policy/files/leftover.rs"]
mod leftover;

use std::path::{Path, PathBuf};

pub use grants::{Grants, Switches};
pub use list::List;

#[derive(Clone, Debug)]
pub struct Policy {
    pub missing: Vec<PathBuf>,
    pub switches: Switches,
    pub counts_memory: bool,
}

impl Policy {
    pub fn new(grants: &Grants) -> Self {
        let granted = grants.write.iter::<Path>().chain(grants.read.iter());
        let missing = granted.filter(|path| !path.exists()).map(PathBuf::from).collect();
        Self { missing, switches: grants.switches, counts_memory: false }
    }

    pub fn allows(&self, switch: Switches) -> bool {
        self.switches.contains(switch)
    }
}

pub fn call_name(number: i64) -> String {
    format!("number {number}")
}

pub mod files {
    pub use super::leftover::Leftover;

    pub fn lent_dir_path(_: usize) -> String {
        unreachable!("only a guest that is a copy of the program has such paths")
    }
}

pub mod temp_dir {
    pub enum TempStorage {
        Tmpfs,
        Sampled,
    }

    /// No guest gets one.
    pub enum TempDir {}

    impl TempDir {
        pub fn storage() -> TempStorage {
            TempStorage::Sampled
        }

        pub fn most_files(_: usize) -> usize {
            0
        }
    }
}
