//! The list where guests are threads of the host, and so can add to it as they run.

use std::sync::Mutex;

use sandgate_core::os::fork::PerProcess;
use sandgate_core::os::lock;

use super::{Describe, Listed, describe};

static ALL: PerProcess<Mutex<Vec<Describe>>> = PerProcess::new();

/// In a guest: puts a function in the list, and returns its number there.
pub fn register<F: Listed>() -> usize {
    number_of(describe::<F>)
}

/// Two functions that share an address have the same code, and so the same listing.
fn number_of(function: Describe) -> usize {
    let mut all = lock(ALL.get());
    all.iter().position(|known| std::ptr::fn_addr_eq(*known, function)).unwrap_or_else(|| {
        all.push(function);
        all.len() - 1
    })
}

pub fn get(number: usize) -> Option<Describe> {
    lock(ALL.get()).get(number).copied()
}
