//! One entry in the list of refusals.

use std::fmt;
use std::path::{Path, PathBuf};

use serde_fast::os_str;

use super::setting::Setting;
use crate::policy::call_name;
use crate::policy::refusal::{RefusedCall, Remedy};

/// The most bytes of a path that an event or a fault shows.
const BRIEF_PATH_SIZE: usize = 200;

/// One distinct thing that a sandbox's guests were refused, from `Sandbox::refusals`.
///
/// Its `Display` text names the setting that would allow it, as Rust code. That text is one line
/// with the path escaped. It is for people, and may change.
///
/// A guest chooses what it asks for, and a hijacked worker also what it reports. So judge a
/// setting before you add it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Absent in the entry that stands for those that were not kept.
    number: Option<i64>,
    call: String,
    path: PathBuf,
    remedy: Remedy,
    count: u64,
}

impl Refusal {
    /// The system call's name, such as `openat`. It is empty if [`is_overflow`](Self::is_overflow).
    pub fn call(&self) -> &str {
        &self.call
    }

    /// Where the call's path really leads, if it has one. These are the guest's bytes, unescaped.
    pub fn path(&self) -> Option<&Path> {
        (!self.path.as_os_str().is_empty()).then_some(&self.path)
    }

    /// How often it was refused.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether this is the last entry of a list that was cut, which counts all that were not kept.
    pub fn is_overflow(&self) -> bool {
        self.number.is_none()
    }

    pub(super) fn new(&RefusedCall { number, path, remedy, .. }: &RefusedCall<'_>) -> Self {
        let path = os_str::from_bytes(path).unwrap_or_default().into();
        Self { number: Some(number), call: call_name(number), path, remedy, count: 1 }
    }

    pub(super) fn overflow(count: u64) -> Self {
        Self {
            number: None,
            call: String::new(),
            path: PathBuf::new(),
            remedy: Remedy::None,
            count,
        }
    }

    pub(super) fn is(&self, refused: &RefusedCall<'_>) -> bool {
        (self.number, self.remedy, self.path_bytes())
            == (Some(refused.number), refused.remedy, refused.path)
    }

    pub(super) fn count_again(&mut self) {
        self.count = self.count.saturating_add(1);
    }

    pub(super) fn setting(&self) -> Option<Setting> {
        Setting::new(self.remedy, &self.path)
    }

    /// Like `Display`, but of a long path it shows only the end.
    pub(super) fn in_brief(&self) -> String {
        let end = tail(self.path_bytes());
        if end.len() == self.path_bytes().len() {
            return self.to_string();
        }
        let advice = self.setting().map_or(String::new(), |it| format!(" (see {})", it.name()));
        format!(
            "refused {} ...{:?}{advice}",
            self.call,
            os_str::from_bytes(end).unwrap_or_default()
        )
    }

    fn path_bytes(&self) -> &[u8] {
        self.path.as_os_str().as_encoded_bytes()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_overflow() {
            return write!(f, "the list was cut: {} more refusals were not kept", self.count);
        }
        write!(f, "refused {}", self.call)?;
        if let Some(path) = self.path() {
            write!(f, " {path:?}")?;
        }
        match self.setting() {
            // A second call of these would replace the first.
            Some(it @ (Setting::Read(_) | Setting::Write(_))) => {
                write!(f, " (to allow it, add {it} or extend that list)")
            }
            Some(it) => write!(f, " (to allow it, add {it})"),
            None => f.write_str(" (no setting allows it)"),
        }
    }
}

/// The end of a long path, which says more than its start.
pub fn tail(path: &[u8]) -> &[u8] {
    &path[path.len().saturating_sub(BRIEF_PATH_SIZE)..]
}
