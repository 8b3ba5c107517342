//! The files and directories that a guest was passed for writing. None of them may become code.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

/// Several times as many as a guest can keep open.
const MOST_GIVEN: usize = 1024;

#[derive(Default)]
pub struct PassedPaths {
    lent: Vec<PathBuf>,
    /// The latest first.
    given: VecDeque<PathBuf>,
}

impl PassedPaths {
    pub fn add(&mut self, path: PathBuf, is_given: bool) {
        if !is_given {
            self.lent.push(path);
        } else if !self.given.contains(&path) {
            self.given.truncate(MOST_GIVEN - 1);
            self.given.push_front(path);
        }
    }

    pub fn end_loans(&mut self) {
        self.lent.clear();
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.lent.iter().chain(&self.given).any(|top| path.starts_with(top))
    }
}
