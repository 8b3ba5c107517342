//! A library that depends on sandgate with no regard for its users' targets.
//!
//! Only `descriptors` has a condition on the target, since Windows lacks its types.
#![allow(missing_docs, clippy::missing_safety_doc)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub mod capabilities;
#[cfg(unix)]
pub mod descriptors;
pub mod facades;
pub mod interfaces;
#[cfg(feature = "optional")]
pub mod optional;
pub mod settings;
pub mod values;

static BODIES_RUN: AtomicUsize = AtomicUsize::new(0);

/// Notes that a body is running, and passes its result on.
pub fn ran<T>(result: T) -> T {
    BODIES_RUN.fetch_add(1, Relaxed);
    result
}

/// How many have run in this process.
pub fn bodies_run() -> usize {
    BODIES_RUN.load(Relaxed)
}
