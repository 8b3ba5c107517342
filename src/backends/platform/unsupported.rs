//! Says why no backend that protects can start on this target.

use std::env::consts::{ARCH, OS};

use sandgate_core::fault::{Cause, Outcome};
use sandgate_core::host::{self, Config};

use crate::settings::environment::unavailable;
use crate::settings::{Backend, Settings};

pub fn prepare() {}

pub fn require_backends(pinned: Option<(Backend, &str)>) -> Outcome<()> {
    Err(match pinned {
        Some((kind, why)) => refusal(&format!("the {kind} backend is required, because {why}")),
        None if cfg!(feature = "none") => {
            refusal("to run functions with no protection, set SANDGATE_BACKEND=none")
        }
        None => refusal(
            "to run functions with no protection, turn on sandgate's feature `none` and set SANDGATE_BACKEND=none",
        ),
    })
}

pub fn start_mpk(_: &Settings, _: &Config) -> Outcome<Box<dyn host::Backend>> {
    Err(refusal("the mpk backend is required"))
}

pub fn start_process(_: &Settings, _: &Config) -> Outcome<Box<dyn host::Backend>> {
    Err(refusal("the process backend is required"))
}

pub fn start_one_call_fork(_: &Config) -> Outcome<Box<dyn host::Backend>> {
    Err(refusal("a one-call fork needs the process backend, even with SANDGATE_BACKEND=none"))
}

fn refusal(advice: &str) -> Box<Cause> {
    let os = if OS.is_empty() { "this system" } else { OS };
    unavailable(format!(
        "sandgate cannot sandbox on {os} ({ARCH}): its backends need 64-bit Linux with glibc or musl, on x86-64 or aarch64; {advice}"
    ))
}
