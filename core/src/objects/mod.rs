//! The values that a guest keeps behind handles, and what they borrow from each other.
//!
//! Nothing here asks anything of the system, so Miri can run it.

mod table;
#[allow(unsafe_code)] // keeps a cell's guard beside the cell
mod loan;
#[allow(unsafe_code)] // erases a value's lifetime, and gives it back
mod region;
#[cfg(test)]
#[allow(unsafe_code)] // makes the calls that the macros write
mod tests;

pub use loan::{Lent, LentMut};
pub use region::{Borrowing, Region};
pub use table::{Objects, is_borrower};
