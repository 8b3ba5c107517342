//! Refuses what can never cross, where the compiler's own message would be obscure.
//! The trait bounds of the runtime decide the rest.

use quote::ToTokens;
use syn::visit::Visit;
use syn::{
    Error, FnArg, Generics, ItemImpl, Lifetime, PatType, Result, ReturnType, Signature, Type,
    WherePredicate,
};

use crate::options::Options;
use crate::{tokens, types};

const POINTER: &str = "a raw pointer means nothing on the other side of a sandbox; \
                       pass the data, or keep the pointer in the guest in a `Handle`";
const STATIC: &str = "the guest's copy lasts only for the call, so it cannot be `'static`";
const FUNCTION: &str = "a function pointer cannot cross a sandbox; use a `Callback`";
const CLOSURE: &str = "a closure cannot cross a sandbox; take a `Callback<'_, A, R>`";
const ASYNC_STREAM: &str = "an `async fn` cannot take a stream, whose reads and writes would block the \
                            executor; pass a `File`, or call a plain function on a thread that may block";
const LONG_ARRAY: &str = "serde carries arrays of at most 32 elements; use a slice or a `Vec`";
const LONGEST_ARRAY: usize = 32;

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
        return refuse(constness, "a sandboxed function cannot be `const`");
    }
    if let Some(variadic) = &sig.variadic {
        return refuse(variadic, "variadic arguments cannot cross a sandbox");
    }
    lifetimes(&sig.generics)?;
    for input in &sig.inputs {
        if let FnArg::Typed(typed) = input {
            argument(typed)?;
            if sig.asyncness.is_some() && types::lent_object(&typed.ty).is_some() {
                return refuse(&typed.ty, ASYNC_STREAM);
            }
        }
    }
    match &sig.output {
        ReturnType::Default => Ok(()),
        ReturnType::Type(_, ty) => result(ty),
    }
}

pub fn impl_block(block: &ItemImpl) -> Result<()> {
    if let Some((name, _)) = &block.trait_ {
        return refuse(name, "`#[sandboxed]` goes on an inherent `impl` block, not a trait's");
    }
    match block.generics.lifetimes().next() {
        Some(lifetime) => refuse(lifetime, "a value that stays in a sandbox cannot borrow"),
        None => Ok(()),
    }
}

/// C knows no Rust strings.
pub fn foreign_function(sig: &Signature) -> Result<()> {
    for input in &sig.inputs {
        if let FnArg::Typed(typed) = input
            && let Type::Reference(reference) = types::peel(&typed.ty)
            && types::is_named(&reference.elem, &["str", "Path"])
        {
            return refuse(&typed.ty, "C takes a string as `&CStr`");
        }
    }
    function(sig)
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

fn argument(argument: &PatType) -> Result<()> {
    if let Some(cfg) = argument.attrs.iter().find(|attr| attr.path().is_ident("cfg")) {
        return refuse(cfg, "put `cfg` on the sandboxed function, not on one argument");
    }
    callback(&argument.ty)?;
    borrowed_descriptor(&argument.ty)?;
    let nested = "only the outermost level of a sandboxed argument can borrow; use an owned type";
    let Type::Reference(reference) = types::peel(&argument.ty) else {
        return owned(&argument.ty, nested);
    };
    match &reference.lifetime {
        Some(lifetime) if lifetime.ident == "static" => refuse(lifetime, STATIC),
        _ => owned(&reference.elem, nested),
    }
}

/// The guest's descriptor is closed when the call ends.
fn borrowed_descriptor(ty: &Type) -> Result<()> {
    let is_static = || tokens::lifetimes(ty).iter().any(|name| name == "static");
    if types::is_named(ty, &["BorrowedFd"]) && is_static() { refuse(ty, STATIC) } else { Ok(()) }
}

/// A `Callback` is a whole argument, and what passes through it is owned.
fn callback(ty: &Type) -> Result<()> {
    if types::is_callback(ty) {
        let borrowed = "what passes through a callback is copied; use an owned type";
        return types::arguments(ty).try_for_each(|part| owned(part, borrowed));
    }
    parts(ty, &|part| match types::is_callback(part) {
        true => refuse(part, "a `Callback` must be an argument by itself"),
        false => Ok(()),
    })
}

fn result(ty: &Type) -> Result<()> {
    parts(ty, &|part| match part {
        Type::ImplTrait(_) => refuse(part, "the host must know the type of a result; name it"),
        _ => Ok(()),
    })?;
    match types::peel(ty) {
        Type::Never(_) => refuse(ty, "a sandboxed function cannot return `!`; return `()`"),
        _ => owned(ty, "a result cannot borrow from the sandbox; return an owned type"),
    }
}

fn owned(ty: &Type, if_borrowed: &str) -> Result<()> {
    parts(ty, &|part| match part {
        Type::Reference(_) => refuse(part, if_borrowed),
        Type::Ptr(_) => refuse(part, POINTER),
        Type::FnPtr(_) => refuse(part, FUNCTION),
        _ if types::is_closure(part) => refuse(part, CLOSURE),
        _ if types::array_length(part) > Some(LONGEST_ARRAY) => refuse(part, LONG_ARRAY),
        _ => Ok(()),
    })
}

/// Visits `ty` and the types that surely travel with it. The argument of an unknown generic type
/// may not: `Handle<*mut T>` is fine.
fn parts(ty: &Type, check: &dyn Fn(&Type) -> Result<()>) -> Result<()> {
    let ty = types::peel(ty);
    check(ty)?;
    match ty {
        Type::Array(array) => parts(&array.elem, check),
        Type::Slice(slice) => parts(&slice.elem, check),
        Type::Tuple(tuple) => tuple.elems.iter().try_for_each(|part| parts(part, check)),
        _ if types::is_named(ty, &["Box", "Option", "Result", "Vec"]) => {
            types::arguments(ty).try_for_each(|part| parts(part, check))
        }
        _ => Ok(()),
    }
}

fn refuse(tokens: impl ToTokens, message: &str) -> Result<()> {
    Err(Error::new_spanned(tokens, message))
}
