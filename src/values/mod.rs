//! How each form of argument and result crosses the boundary.
//!
//! ```text
//! request: | a `Grant` for each capability | arguments ...                      |
//! reply:   | the request, as far as its last `&mut [number]` | `&mut` values | result |
//! ```
//!
//! The traits take a marker type, which the compiler infers. That lets `io::Error` and `Handle`
//! have impls of their own beside the one for every serde type.

mod token;
#[allow(missing_docs, clippy::len_without_is_empty)] // public only for the C API
mod buffer;
mod open_dir;
mod given;
#[allow(missing_docs)] // public only for the C API
mod capability;
#[allow(unsafe_code)] // copies a cursor
mod cursors;
pub mod codec;
mod capacity;
mod losses;
#[allow(unsafe_code)] // lends what a guest holds for one call
mod lender;
mod arguments;
#[allow(unsafe_code)] // lends slices that lie in a message
mod borrowed;
#[allow(unsafe_code)] // lends what a codec has decoded
mod borrowing;
mod optional;
mod lists;
mod arrays;
mod results;
mod errors;
pub mod io_error;
pub mod stream;
#[allow(missing_docs)] // public only for the C API
mod caller;
mod loopback;

pub(crate) use arguments::one_way;
pub use arguments::{Argument, Arguments};
pub use arrays::{AnyArray, as_array, as_array_mut};
pub use borrowing::Borrowing;
pub use buffer::{Grantee, SharedBuffer};
#[cfg(feature = "async")]
pub use caller::TypedCaller;
pub use caller::{CallTypes, Caller, CallerOf, SerdeTypes, Types};
pub use capability::{Capabilities, Capability, Grant, GrantKind, Visitor, with_capability};
pub use cursors::{Receiver, Sender};
pub use given::take_given;
pub use lender::Lender;
pub use lists::Each;
pub use loopback::Loopback;
pub use open_dir::{DirLocation, OpenDir};
pub use optional::Optional;
pub use results::{BuiltInReturn, ReturnValue};
pub use token::{HandleLocation, Home, ObjectOwner, OwnedToken, Token};

/// An argument that is passed by value.
pub struct Val<T>(pub T);
/// An argument that is passed by `&`.
pub struct Ref<'a, T: ?Sized>(pub &'a T);
/// An argument that is passed by `&mut`.
pub struct Mut<'a, T: ?Sized>(pub &'a mut T);

/// The marker of the impls for what a codec carries.
pub struct ViaSerde;
/// The marker of the impls for everything else.
pub struct BuiltIn;
