//! Expands each kind of item. An item that is refused is still emitted beside its error, so that
//! one mistake gives one message.

mod foreign;
mod forms;
mod function;
mod module;
mod proxy;
mod unmarked;

pub use forms::forms;
pub use unmarked::attribute as unmarked;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Item, Result};

use crate::function::Function;
use crate::options::Options;
use crate::{groups, valid};

enum Target {
    Function(Function),
    Other(Item),
}

pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let item = groups::keep_precedence(item);
    try_attribute(options, item.clone()).unwrap_or_else(|error| beside(error, item))
}

fn try_attribute(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let options = syn::parse2::<Options>(options);
    let of_module = || options.clone().and_then(valid::without_proxy);
    let plain = || of_module().and_then(valid::without_strict);
    match target.parse2(item)? {
        Target::Function(function) => function::attribute(&plain()?, function),
        Target::Other(Item::Mod(module)) => module::expand(of_module()?, module),
        Target::Other(Item::ForeignMod(block)) => foreign::expand(&plain()?, block),
        Target::Other(Item::Impl(block)) => {
            proxy::expand(options.and_then(valid::without_strict), &block)
        }
        Target::Other(_) => Err(Error::new(
            Span::call_site(),
            "`#[sandboxed]` goes on a function, a `mod`, an `extern` block or an `impl` block",
        )),
    }
}

fn target(input: ParseStream) -> Result<Target> {
    if Function::peek(input) {
        input.parse().map(Target::Function)
    } else {
        input.parse().map(Target::Other)
    }
}

fn beside(error: Error, stub: TokenStream) -> TokenStream {
    let error = error.into_compile_error();
    quote!(#error #stub)
}
