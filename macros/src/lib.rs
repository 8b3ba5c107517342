//! The macros of sandgate. Use them through that crate, which pins this one's exact version.
//!
//! `options` and `function` parse, `valid` refuses what cannot cross, and `call` writes the one
//! expression that every form is built on. `shape`, `convert` and `crossing` reduce an argument to
//! what the runtime carries. `expand` has a module for each kind of item.

#![forbid(unsafe_code)]

// The layers, lowest first.
mod hygiene;
mod tokens;
mod groups;
mod types;
mod bounds;
mod shape;
mod convert;
mod crossing;
mod function;
mod options;
mod warning;
mod lifetimes;
mod lost_writes;
mod async_callback;
mod valid;
mod place;
mod call;
mod expand;

use proc_macro::TokenStream;

#[doc = include_str!("sandboxed.md")]
#[proc_macro_attribute]
pub fn sandboxed(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::attribute(options.into(), item.into()).into()
}

/// What a sandboxed module puts on a function that is to be sandboxed if it can be.
#[doc(hidden)]
#[proc_macro_attribute]
pub fn __unmarked(options: TokenStream, item: TokenStream) -> TokenStream {
    expand::unmarked(options.into(), item.into()).into()
}

/// The function forms of `sandbox!`, for sandgate's own macro and for the facades.
#[doc(hidden)]
#[proc_macro]
pub fn __sandbox(input: TokenStream) -> TokenStream {
    expand::forms(input.into()).into()
}
