//! A function that a sandboxed module exports in a roundabout way, and that the user has not
//! marked. It is sandboxed if it can be, and otherwise stays as it is, with a warning.

use proc_macro2::{Group, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, FnArg, Result, Signature};

use super::function;
use super::module::{is_sandboxed, is_visible};
use crate::call::OnFault;
use crate::function::Function;
use crate::lifetimes::Free;
use crate::options::Options;
use crate::shape::Shape;
use crate::{groups, tokens, valid, warning};

/// The hidden attribute, which a module puts on such a function.
pub fn attribute(options: TokenStream, item: TokenStream) -> TokenStream {
    let parsed = syn::parse2::<Function>(groups::keep_precedence(item.clone()));
    let (Ok(options), Ok(mut function)) = (syn::parse2::<Options>(options), parsed) else {
        return item;
    };
    // In a macro's definition, neither was known.
    if !is_visible(&function.vis) || function.outer_attrs.iter().any(is_sandboxed) {
        return item;
    }
    let checked = check(&function.sig).and_then(|()| check_body(&function));
    let Err(obstacle) = checked else { return expand(&options, function) };
    let warning = warning::host_code(&options, function.sig.ident.span(), &explain(&obstacle));
    let (body, statements) = (&function.body, function.body.stream());
    let mut body_with_warning = Group::new(body.delimiter(), quote!(#warning #statements));
    body_with_warning.set_span(body.span());
    function.body = body_with_warning;
    function.into_token_stream()
}

/// Sandboxes a function that has passed [`check`].
pub fn expand(options: &Options, function: Function) -> TokenStream {
    // One that is given a sandbox must run there.
    let may_stay = options.strict.is_none() && !options.is_in_argument;
    let options = Options { may_stay, ..options.clone() };
    let on_fault = if options.panic.is_some() { OnFault::Panic } else { OnFault::Lenient };
    function::expand(&options, function, &on_fault, None)
}

/// Refuses what cannot cross, and what might fail to compile if it were sandboxed.
pub fn check(sig: &Signature) -> Result<()> {
    valid::function(sig)?;
    let free = Free::of(sig);
    let may_borrow = !tokens::lifetimes(&sig.output).iter().all(|name| name == "static")
        || sig.generics.lifetimes().any(|own| !free.contains(&own.lifetime));
    let obstacle = if sig.asyncness.is_some() {
        "an `async fn` needs a `#[sandboxed]` of its own"
    } else if has_unknown_impl_trait(sig) {
        "a function with an `impl Trait` argument needs a `#[sandboxed]` of its own"
    } else if may_borrow {
        "a function that may keep a borrowed argument needs a `#[sandboxed]` of its own"
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(&sig.ident, obstacle))
}

fn check_body(function: &Function) -> Result<()> {
    let obstacle =
        "a function that names the type of a generic argument needs a `#[sandboxed]` of its own";
    match valid::named_stand_in(&function.sig, &function.body) {
        Some(name) => Err(Error::new_spanned(name, obstacle)),
        None => Ok(()),
    }
}

/// Whether an argument has an `impl Trait` for which the guest has no stand-in.
fn has_unknown_impl_trait(sig: &Signature) -> bool {
    sig.inputs.iter().any(|input| {
        let FnArg::Typed(typed) = input else { return false };
        Shape::of(&valid::as_it_crosses(&typed.ty, sig)).leaves().iter().any(|leaf| match leaf {
            Shape::Whole(_, ty)
            | Shape::LongArray { element: ty, .. }
            | Shape::List { target: ty, .. } => tokens::has_word(ty, "impl"),
            _ => false,
        })
    })
}

pub fn explain(obstacle: &Error) -> String {
    format!("this function runs in the host: {obstacle}")
}
