//! A guest's environment: what passes from the host, and what the sandbox sets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Grants, defaults};
use crate::os::{checkers, coverage};

type Environment = Vec<(OsString, OsString)>;

/// They pass in a program that has a sanitizer.
const SANITIZER_OPTIONS: &[&str] =
    &["ASAN_OPTIONS", "LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS", "UBSAN_OPTIONS"];

/// The variables that the guests of a sandbox start with.
pub fn of_guests(grants: &Grants) -> Environment {
    let sanitizers = checkers::sanitizer().map(|_| SANITIZER_OPTIONS).unwrap_or_default();
    let patterns = defaults::VARIABLES.iter().chain(sanitizers).copied();
    let patterns = patterns.chain(grants.environment.iter());
    let passes = |name: &OsStr| patterns.clone().any(|pattern| matches(pattern, name.as_bytes()));
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, _)| passes(name)).collect();
    let temp_dir = grants.temp_bytes.map(|_| ("TMPDIR".as_ref(), "/tmp".as_ref()));
    // The host writes a guest's counts. clang's runtime would make an empty profile as it starts.
    let profile = coverage::is_on().then(|| ("LLVM_PROFILE_FILE".as_ref(), "/dev/null".as_ref()));
    for (name, value) in temp_dir.into_iter().chain(profile).chain(grants.own_variables()) {
        environment.retain(|(other, _)| other != name);
        environment.push((name.into(), value.into()));
    }
    serde_fast::copy_tunable().inspect(|it| add_setting(&mut environment, "GLIBC_TUNABLES", it));
    if checkers::sanitizer().is_some() {
        // To look for leaks, it would trace the guest's threads.
        add_setting(&mut environment, "LSAN_OPTIONS", "leak_check_at_exit=0");
    }
    environment
}

/// Adds to the list of settings in `variable`. The user's own come later in it, and so win.
fn add_setting(environment: &mut Environment, variable: &str, setting: &str) {
    let mut list = OsString::from(setting);
    for (_, users) in environment.extract_if(.., |(name, _)| name == variable) {
        // Newer versions of glibc reject a list that ends in a colon.
        list.extend((!users.is_empty()).then(|| [":".into(), users]).into_iter().flatten());
    }
    environment.push((variable.into(), list));
}

fn matches(pattern: &str, name: &[u8]) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(name == pattern.as_bytes(), |prefix| name.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_tunables_follow_the_added_one() {
        let tunables = |list: &str| vec![("GLIBC_TUNABLES".into(), list.into())];
        for (mut environment, expected) in
            [(vec![], "a=1"), (tunables(""), "a=1"), (tunables("a=2:b=3"), "a=1:a=2:b=3")]
        {
            add_setting(&mut environment, "GLIBC_TUNABLES", "a=1");
            assert_eq!(environment, tunables(expected));
        }
    }
}
