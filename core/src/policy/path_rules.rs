//! Where a guest may use files.
//!
//! A rule names a path, and covers whatever is there when it is asked. Links along that path are
//! followed afresh each time, unless a guest or another user could have put them there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The most links that Linux follows in one path.
pub const MOST_LINKS: usize = 40;

/// What a guest wants with a path. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathAccess {
    /// To see that it exists, and what it is.
    Look,
    /// To read it.
    Read,
    /// To change it, or what it holds.
    Write,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PathRule {
    /// As it was given, made absolute.
    given: PathBuf,
    /// `Look` covers the path alone, and the others all below it too.
    access: PathAccess,
    /// Where it led at the start.
    at_start: PathBuf,
    /// Whether it keeps leading there, because guests can remove the links on its way.
    is_pinned: bool,
}

/// A sandbox's rules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PathRules(Vec<PathRule>);

/// Where a path leads.
struct Route {
    end: PathBuf,
    /// The directories and links on the way, by their real paths.
    passed: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

/// Whether `path` is `tree` or lies below it. Neither has `.` or a doubled or final slash.
pub fn is_within(path: &[u8], tree: &[u8]) -> bool {
    path.strip_prefix(tree).is_some_and(|rest| matches!(rest, [] | [b'/', ..]) || tree == b"/")
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl PathRules {
    /// Whether a guest may write to anything outside its own `/tmp` but the devices that discard it.
    pub fn lets_files_be_written(&self) -> bool {
        let discards = |path: &Path| {
            ["/dev/null", "/dev/zero", "/dev/full"].iter().any(|it| path == Path::new(it))
        };
        self.0.iter().any(|rule| rule.access == PathAccess::Write && !discards(&rule.given))
    }

    /// With `guests_make_links`, a link in a writable place is not even trusted at the start: an
    /// earlier guest may have left it. Otherwise [`would_divert`](Self::would_divert) sees to it
    /// that none has.
    pub fn new<'a>(
        paths: impl IntoIterator<Item = (&'a Path, PathAccess)>,
        guests_make_links: bool,
    ) -> Self {
        let rule = |(path, access)| {
            let given: PathBuf = std::path::absolute(path).ok()?.components().collect();
            Some(PathRule { at_start: given.clone(), given, access, is_pinned: false })
        };
        let mut rules = Self(paths.into_iter().filter_map(rule).collect());
        let writable = rules.writable_trees();
        // Most rules begin alike, and this is part of every sandbox's start.
        let mut targets = BTreeMap::new();
        let mut read_link = |path: &Path| {
            let target = targets.entry(path.as_os_str().to_owned());
            target.or_insert_with(|| path.read_link().ok()).clone()
        };
        for rule in &mut rules.0 {
            let Some(route) = Route::following(&rule.given, &mut read_link) else { continue };
            let is_movable = route.has_link_in(&writable);
            if !(route.has_foreign_link() || is_movable && guests_make_links) {
                (rule.at_start, rule.is_pinned) = (route.end, is_movable);
            }
        }
        rules
    }

    /// Whether a guest may use what is at `real`, a path with no links in it.
    pub fn permits(&self, real: &[u8], need: PathAccess) -> bool {
        let rules = || self.0.iter().filter(move |rule| rule.access >= need);
        // A rule's path that `real` begins with has no link in it either.
        rules().any(|rule| {
            rule.covers(&rule.given, real, need)
                || rule.is_pinned && rule.covers(&rule.at_start, real, need)
        }) || rules().any(|rule| self.permits_through_links(rule, real, need))
    }

    /// Whether moving a link to `real`, or else a directory that may hold one, could make a rule
    /// lead elsewhere at the next start.
    pub fn would_divert(&self, real: &[u8], is_link: bool) -> bool {
        let rules = self.0.iter().filter(|rule| rule.access != PathAccess::Look);
        rules.filter_map(|rule| Route::of(&rule.given)).any(|route| {
            let is_on_the_way = route.passed.iter().any(|passed| bytes(passed) == real);
            is_on_the_way && (is_link || bytes(&route.end) != real)
        })
    }

    /// Whether a rule names `directory`, or something below it.
    pub fn leads_through(&self, directory: &[u8]) -> bool {
        let mut paths = self.0.iter().flat_map(|rule| [&rule.given, &rule.at_start]);
        paths.any(|path| is_within(bytes(path), directory))
    }

    fn permits_through_links(&self, rule: &PathRule, real: &[u8], need: PathAccess) -> bool {
        Route::of(&rule.given).is_some_and(|route| {
            let is_on_the_way = || route.passed.iter().any(|passed| bytes(passed) == real);
            (rule.covers(&route.end, real, need) || need == PathAccess::Look && is_on_the_way())
                && !route.has_foreign_link()
                && !route.has_link_in(&self.writable_trees())
        })
    }

    /// All that guests can write, and perhaps more: every link is followed here.
    fn writable_trees(&self) -> Vec<PathBuf> {
        let rules = self.0.iter().filter(|rule| rule.access == PathAccess::Write);
        let ends = rules.clone().filter_map(|rule| Some(Route::of(&rule.given)?.end));
        rules.flat_map(|rule| [rule.given.clone(), rule.at_start.clone()]).chain(ends).collect()
    }
}

impl PathRule {
    fn covers(&self, top: &Path, real: &[u8], need: PathAccess) -> bool {
        // `realpath` and SQLite look at every directory on the way to their file.
        self.access != PathAccess::Look && is_within(real, bytes(top))
            || need == PathAccess::Look && is_within(bytes(top), real)
    }
}

impl Route {
    /// What does not exist is taken as it is written. A loop of links leads nowhere.
    fn of(path: &Path) -> Option<Self> {
        Self::following(path, &mut |path| path.read_link().ok())
    }

    fn following(path: &Path, read_link: &mut dyn FnMut(&Path) -> Option<PathBuf>) -> Option<Self> {
        let names = |path: &Path| -> Vec<OsString> {
            let named = path.components().filter(|part| *part != Component::CurDir);
            named.rev().map(|part| part.as_os_str().into()).collect()
        };
        let mut route = Self { end: PathBuf::new(), passed: Vec::new(), links: Vec::new() };
        let mut pending = names(path);
        while let Some(name) = pending.pop() {
            if name == ".." {
                route.end.pop();
                continue;
            }
            route.end.push(name);
            route.passed.push(route.end.clone());
            if let Some(target) = read_link(&route.end) {
                if route.links.len() == MOST_LINKS {
                    return None;
                }
                route.links.push(route.end.clone());
                route.end.pop();
                pending.extend(names(&target));
            }
        }
        Some(route)
    }

    fn has_link_in(&self, trees: &[PathBuf]) -> bool {
        let mut parents = self.links.iter().filter_map(|link| link.parent());
        parents.any(|parent| trees.iter().any(|tree| parent.starts_with(tree)))
    }

    /// One that another user has put in a place like `/tmp`, or one in `/proc`, where its target
    /// depends on who reads it.
    fn has_foreign_link(&self) -> bool {
        const OPEN_TO_ALL: u32 = libc::S_ISVTX | libc::S_IWOTH;
        let is_trusted = |link: &PathBuf| {
            let (parent, owner) =
                (link.parent()?.metadata().ok()?, link.symlink_metadata().ok()?.uid());
            Some(
                !link.starts_with("/proc")
                    && (parent.mode() & OPEN_TO_ALL != OPEN_TO_ALL
                        || [parent.uid(), nix::unistd::geteuid().as_raw()].contains(&owner)),
            )
        };
        self.links.iter().any(|link| is_trusted(link) != Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::PathAccess::*;
    use super::*;

    #[test]
    fn a_rule_covers_whole_components_only() {
        let rules = PathRules::new([(Path::new("/nowhere/./data/"), Read)], false);
        let permits = |path: &str, need| rules.permits(path.as_bytes(), need);
        assert!(permits("/nowhere/data", Read) && permits("/nowhere/data/a", Read));
        assert!(!permits("/nowhere/data/a", Write));
        assert!(!permits("/nowhere/database", Look));
        assert!(permits("/nowhere", Look) && permits("/", Look));
        assert!(!permits("/nowhere", Read));
    }

    #[test]
    fn a_rule_to_look_covers_nothing_below_it() {
        let rules = PathRules::new([(Path::new("/nowhere/work"), Look)], false);
        assert!(rules.permits(b"/nowhere/work", Look));
        assert!(!rules.permits(b"/nowhere/work/a", Look) && !rules.permits(b"/nowhere/work", Read));
    }
}
