//! A guest's environment: what passes from the host, and what the sandbox sets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Grants, defaults};

type Environment = Vec<(OsString, OsString)>;

/// The variables that the guests of a sandbox start with.
pub fn of_guests(grants: &Grants) -> Environment {
    let patterns = defaults::VARIABLES.iter().copied().chain(grants.environment.iter());
    let passes = |name: &OsStr| patterns.clone().any(|pattern| matches(pattern, name.as_bytes()));
    let mut environment: Environment =
        std::env::vars_os().filter(|(name, _)| passes(name)).collect();
    let temp_dir = grants.temp_bytes.map(|_| ("TMPDIR".as_ref(), "/tmp".as_ref()));
    for (name, value) in temp_dir.into_iter().chain(grants.own_variables()) {
        environment.retain(|(other, _)| other != name);
        environment.push((name.into(), value.into()));
    }
    serde_fast::copy_tunable().inspect(|setting| add_tunable(&mut environment, setting));
    environment
}

/// Gives a guest's glibc a setting. The user's own come later in the list, and so win.
fn add_tunable(environment: &mut Environment, setting: &str) {
    const NAME: &str = "GLIBC_TUNABLES";
    let mut list = OsString::from(setting);
    for (_, users) in environment.extract_if(.., |(name, _)| name == NAME) {
        // Newer versions of glibc reject a list that ends in a colon.
        list.extend((!users.is_empty()).then(|| [":".into(), users]).into_iter().flatten());
    }
    environment.push((NAME.into(), list));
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
            add_tunable(&mut environment, "a=1");
            assert_eq!(environment, tunables(expected));
        }
    }
}
