//! The public types and methods. Each is used on both sides, and passes the work on to its side.

mod builder;
mod settings;
mod lists;
mod concessions;
mod report;
mod stats;
mod methods;
mod session;
#[cfg(feature = "audit")]
mod audit;
mod callback;
mod stream;
#[allow(unsafe_code)] // owns the descriptors that the host passes
mod descriptors;
mod dir;
mod handle;
#[allow(unsafe_code)] // turns the host's offset back into a function
mod handle_call;
#[allow(unsafe_code)] // views memory that guests share
mod shared;

pub use builder::SandboxBuilder;
pub use callback::Callback;
pub use dir::Dir;
pub use handle::Handle;
pub use report::Report;
pub use session::Session;
#[cfg(has_backends)]
pub use shared::grant;
pub use shared::{Access, Shared};
pub use stats::Stats;
pub use stream::Dyn;
