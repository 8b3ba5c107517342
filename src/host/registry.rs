//! The list of `#[sandboxed]` functions.
//!
//! A guest names a function of another sandbox by its number in this list, never by an address.

#[cfg_attr(has_backends, path = "registry/linked.rs")]
#[cfg_attr(not(has_backends), path = "registry/collected.rs")]
mod list;

use sandgate_core::fault::{Cause, Outcome};

pub use self::list::register;
use super::{Function, Sandbox};

pub struct Listing {
    /// Evaluates the function's `in`.
    pub sandbox: fn() -> &'static Sandbox,
    pub function: Function,
}

pub trait Listed {
    const LISTING: Listing;
}

type Describe = fn() -> Listing;

fn describe<F: Listed>() -> Listing {
    F::LISTING
}

/// The function whose number a guest has given.
pub fn find(number: usize) -> Outcome<Listing> {
    let describe = list::get(number);
    Ok(describe.ok_or_else(|| Cause::bad_reply("a call of no #[sandboxed] function"))?())
}
