//! The tests that are known not to pass in a guest.

/// The entries of `exceptions.txt` that hold for one backend.
pub struct Exceptions(Vec<&'static str>);

impl Exceptions {
    pub fn on(backend: &str) -> Self {
        let lines = include_str!("exceptions.txt").lines();
        let entries = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        let for_backend = |entry: &'static str| match entry.split_once(' ') {
            None => Some(entry),
            Some((pattern, only @ ("mpk" | "process"))) => (only == backend).then_some(pattern),
            Some(_) => panic!("exceptions.txt: {entry:?} names no backend"),
        };
        Self(entries.filter_map(for_backend).collect())
    }

    pub fn cover(&self, test: &str) -> bool {
        self.0.iter().any(|pattern| matches(pattern, test))
    }

    /// The entries that cover some of these tests, and only ones that have passed.
    pub fn needless(&self, passed: &[&str], failed: &[&str]) -> Vec<&'static str> {
        let covers = |pattern, tests: &[&str]| tests.iter().any(|test| matches(pattern, test));
        self.0.iter().copied().filter(|it| covers(it, passed) && !covers(it, failed)).collect()
    }
}

fn matches(pattern: &str, test: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => test.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == test,
    }
}
