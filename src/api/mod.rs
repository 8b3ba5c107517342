//! The public types and methods. Each is used on both sides, and passes the work on to its side.

mod builder;
mod concessions;
mod report;
mod methods;
#[cfg(feature = "audit")]
mod audit;
mod callback;
mod stream;
mod handle;
#[allow(unsafe_code)] // views memory that guests share
mod shared;

pub use callback::Callback;
pub use handle::Handle;
pub use report::{Report, Stats};
pub use shared::{Access, Shared};
pub use stream::Dyn;
