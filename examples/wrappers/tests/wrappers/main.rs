//! Compares the examples with the same code outside a sandbox. `SANDGATE_BACKEND` picks the backend.

#![forbid(unsafe_code)]

mod ledger;
mod syntax_tree;

use sandgate::{Fault, FaultKind};

/// The kind of fault that a call must have ended with.
#[track_caller]
fn kind_of<T>(result: anyhow::Result<T>) -> FaultKind {
    let error = result.err().expect("the call should have failed");
    error.downcast_ref::<Fault>().unwrap_or_else(|| panic!("not a fault: {error:?}")).kind()
}
