//! The setting that would allow a refused call, as the code that a user would write.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::os::files::is_public;
use crate::policy::refusal::Remedy;
use crate::policy::{Grants, List, Switches};

const SWITCHES: [(Switches, &str); 5] = [
    (Switches::NETWORK, "allow_network"),
    (Switches::LINKS, "allow_links"),
    (Switches::JIT, "allow_jit"),
    (Switches::FAULT_HANDLERS, "allow_fault_handlers"),
    (Switches::SYSTEM_DATA, "allow_system_data"),
];

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Read(Vec<String>),
    Write(Vec<String>),
    TempDir,
    Switch(&'static str),
}

impl Setting {
    pub fn new(remedy: Remedy, path: &Path) -> Option<Self> {
        // A grant is a `str`, so a name that is not UTF-8 needs the directory above it.
        let list = |path: &Path| {
            let text = path.ancestors().find_map(Path::to_str).filter(|text| !text.is_empty());
            text.map(|text| vec![text.to_owned()])
        };
        match remedy {
            Remedy::None => None,
            Remedy::Read => {
                list(public_package(Path::new("/etc"), path).unwrap_or(path)).map(Self::Read)
            }
            Remedy::Write => list(path).map(Self::Write),
            Remedy::WriteParent => list(path.parent()?).map(Self::Write),
            Remedy::TempDir => Some(Self::TempDir),
            Remedy::Switch(switch) => {
                SWITCHES.iter().find(|(it, _)| *it == switch).map(|(_, name)| Self::Switch(name))
            }
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Read(_) => "allow_read",
            Self::Write(_) => "allow_write",
            Self::TempDir => "temp_dir",
            Self::Switch(name) => name,
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{}", self.name())?;
        match self {
            Self::Read(paths) | Self::Write(paths) => write!(f, "(&{paths:?})"),
            Self::TempDir => f.write_str("(256 << 20)"),
            Self::Switch(_) => f.write_str("()"),
        }
    }
}

/// One chain of calls for all `settings`. Its lists replace those in `grants`, and so repeat them.
pub fn merge(settings: impl Iterator<Item = Setting>, grants: &Grants) -> Option<String> {
    let (mut read, mut write, mut merged) = (Vec::new(), Vec::new(), BTreeSet::new());
    for setting in settings {
        match setting {
            Setting::Read(paths) => read.extend(paths),
            Setting::Write(paths) => write.extend(paths),
            other => _ = merged.insert(other),
        }
    }
    let after = |granted: &List<&str, PathBuf>, added: Vec<String>| {
        let granted = granted.iter::<Path>().map(|path| path.display().to_string());
        (!added.is_empty()).then(|| granted.chain(BTreeSet::from_iter(added)).collect())
    };
    merged.extend(after(&grants.read, read).map(Setting::Read));
    merged.extend(after(&grants.write, write).map(Setting::Write));
    (!merged.is_empty()).then(|| merged.iter().map(Setting::to_string).collect())
}

/// The package's directory in `etc` that holds `path`, if every user may read all of it.
///
/// One file of a configuration leads to the next, so granting them singly takes a run for each.
fn public_package<'a>(etc: &Path, path: &'a Path) -> Option<&'a Path> {
    const MOST_ENTRIES: usize = 200;
    let package = path.ancestors().skip(1).find(|it| it.parent() == Some(etc))?;
    matches!(package.components().next_back()?, Component::Normal(_)).then_some(())?;
    let mut pending = vec![package.to_owned()];
    for _ in 0..MOST_ENTRIES {
        let Some(entry) = pending.pop() else { return Some(package) };
        let status = entry.symlink_metadata().ok().filter(is_public)?;
        if status.is_dir() {
            for inner in entry.read_dir().ok()?.take(MOST_ENTRIES) {
                pending.push(inner.ok()?.path());
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_packages_directory_is_suggested_only_if_all_of_it_is_public() {
        let etc = std::env::temp_dir().join(format!("sandgate-etc-{}", std::process::id()));
        let [package, wanted, other] = ["a", "a/wanted", "a/other"].map(|name| etc.join(name));
        let set_mode = |path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
        fs::create_dir_all(&package).and_then(|()| set_mode(&package, 0o755)).unwrap();
        fs::write(&other, "").unwrap();
        let suggested = [0o644, 0o640].map(|mode| {
            set_mode(&other, mode).unwrap();
            public_package(&etc, &wanted)
        });
        let at_the_top = public_package(&etc, &package);
        fs::remove_dir_all(&etc).unwrap();
        assert_eq!((suggested, at_the_top), ([Some(&*package), None], None));
    }
}
