//! Checks that the host's seccomp filter kills for none of the calls that a backend needs.

use crate::fault::{Cause, FaultKind, Outcome};
use crate::os::seccomp::fatal_among;

/// Lists system calls as `(number, name)`. Those behind the first semicolon only x86-64 has.
/// Behind the second are those that the C library makes in their place on aarch64.
#[macro_export]
macro_rules! system_calls {
    ($($call:ident)* $(; $($legacy:ident)* $(; $($modern:ident)*)?)?) => {
        &[
            $((libc::$call, stringify!($call)),)*
            $(
                $(#[cfg(target_arch = "x86_64")] (libc::$legacy, stringify!($legacy)),)*
                $($(#[cfg(target_arch = "aarch64")] (libc::$modern, stringify!($modern)),)*)?
            )?
        ]
    };
}

/// What [`system_calls!`] makes.
pub type Calls = &'static [(i64, &'static str)];

/// Fails if any of `needed` is fatal, and otherwise returns those of `optional` that are.
pub fn require(needed: &[Calls], optional: impl IntoIterator<Item = i64>) -> Outcome<Vec<i64>> {
    let needed = needed.concat();
    let fatal = fatal_among(needed.iter().map(|(number, _)| *number).chain(optional))
        .map_err(|error| Cause::unavailable("find out what the seccomp filter allows", error))?;
    let missing = needed.iter().filter(|(number, _)| fatal.contains(number));
    let names: Vec<_> = missing.map(|(_, name)| name.trim_start_matches("SYS_")).collect();
    if names.is_empty() {
        return Ok(fatal);
    }
    let text = format!("a seccomp filter kills callers of {}", names.join(", "));
    Err(Cause::new(FaultKind::Unavailable, text))
}
