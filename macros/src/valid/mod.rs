//! Refuses what can never cross, where the compiler's own message would be obscure.
//! The trait bounds of the runtime decide the rest.

mod values;
mod foreign;

use proc_macro2::{Group, Ident, TokenTree};
use quote::ToTokens;
use syn::visit::Visit;
use syn::{Error, FnArg, Generics, Lifetime, Result, ReturnType, Signature, WherePredicate};

pub use self::foreign::foreign_function;
use self::values::{STATIC, argument, result};
pub use self::values::{as_it_crosses, parts};
use crate::options::Options;
use crate::{bounds, tokens};

/// Checks the options of anything but an `impl` block.
pub fn without_proxy(options: Options) -> Result<Options> {
    if let Some(name) = &options.proxy {
        refuse(name, "`proxy` belongs on an `impl` block")?;
    }
    if let Some(path) = options.proxies.iter().flatten().next() {
        refuse(path, "`proxies` belongs on an `impl` block")?;
    }
    Ok(options)
}

/// Checks the options of anything but a module.
pub fn without_strict(options: Options) -> Result<Options> {
    if let Some(word) = &options.strict {
        refuse(word, "`strict` belongs on a `mod`")?;
    }
    Ok(options)
}

pub fn function(sig: &Signature) -> Result<()> {
    match sig.receiver() {
        Some(receiver) => refuse(
            receiver,
            "a method cannot be sandboxed on its own; put `#[sandboxed]` on its `impl` block",
        ),
        None => method(sig),
    }
}

/// Checks everything but the receiver.
pub fn method(sig: &Signature) -> Result<()> {
    if let Some(constness) = &sig.constness {
        return refuse(constness, "a sandboxed function cannot be `const`; remove that word");
    }
    if let Some(variadic) = &sig.variadic {
        return refuse(variadic, "variadic arguments cannot cross a sandbox");
    }
    lifetimes(&sig.generics)?;
    for input in &sig.inputs {
        if let FnArg::Typed(typed) = input {
            argument(typed, sig)?;
        }
    }
    match &sig.output {
        ReturnType::Default => Ok(()),
        ReturnType::Type(_, ty) => result(ty, sig),
    }
}

/// A body cannot name a type that stays on the host. One with items may have its own of that name.
pub fn body(sig: &Signature, body: &Group) -> Result<()> {
    let has_items = ["fn", "impl", "struct"].iter().any(|word| tokens::has_word(body, word));
    match named_stand_in(sig, body).filter(|_| !has_items) {
        Some(name) => {
            let message = format!(
                "the guest gets a stand-in for a `{name}`, so the body cannot name that type; \
                 let it be inferred, or take a concrete type"
            );
            refuse(name, &message)
        }
        None => Ok(()),
    }
}

/// Where `body` names a type parameter for which the guest has a stand-in.
pub fn named_stand_in(sig: &Signature, body: &Group) -> Option<Ident> {
    let (replaced, mut found) = (bounds::replaced(sig), None);
    tokens::each_word(body.stream(), &mut |_, rest| match &rest[0] {
        TokenTree::Ident(word) if replaced.contains(word) => _ = found.get_or_insert(word.clone()),
        _ => {}
    });
    found
}

/// Refuses the bounds that could make a lifetime parameter `'static`. A trait can: `&'a str: Any`.
fn lifetimes(generics: &Generics) -> Result<()> {
    let mut bounds: Vec<_> = generics.lifetimes().flat_map(|parameter| &parameter.bounds).collect();
    for predicate in generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
        match predicate {
            WherePredicate::Lifetime(predicate) => bounds.extend(&predicate.bounds),
            WherePredicate::Type(predicate) => {
                let mut finder = FindParameter { generics, found: None };
                finder.visit_type(&predicate.bounded_ty);
                if let Some(lifetime) = finder.found {
                    let message = "a bound could make this lifetime outlast the call; \
                                   write `for<'a>` in front of the bound instead";
                    return refuse(lifetime, message);
                }
            }
            _ => {}
        }
    }
    match bounds.into_iter().find(|bound| bound.ident == "static") {
        Some(bound) => refuse(bound, STATIC),
        None => Ok(()),
    }
}

/// Finds a use of one of the function's lifetime parameters.
struct FindParameter<'a> {
    generics: &'a Generics,
    found: Option<&'a Lifetime>,
}

impl<'a> Visit<'a> for FindParameter<'a> {
    fn visit_lifetime(&mut self, lifetime: &'a Lifetime) {
        if self.generics.lifetimes().any(|parameter| parameter.lifetime.ident == lifetime.ident) {
            self.found = Some(lifetime);
        }
    }
}

fn refuse(tokens: impl ToTokens, message: &str) -> Result<()> {
    Err(Error::new_spanned(tokens, message))
}
