//! Refuses what can never cross, where the compiler's own message would be obscure.
//! The trait bounds of the runtime decide the rest.

use proc_macro2::{Group, Ident, TokenTree};
use quote::ToTokens;
use syn::visit::Visit;
use syn::{
    Error, FnArg, Generics, Lifetime, PatType, Result, ReturnType, Signature, Type, WherePredicate,
};

use crate::convert::Conversion;
use crate::options::Options;
use crate::shape::{Access, Sequence, Shape};
use crate::{bounds, tokens, types};

const POINTER: &str = "a raw pointer means nothing on the other side of a sandbox; \
                       pass the data, or keep the pointer in the guest in a `Handle`";
const STATIC: &str = "the guest's copy lasts only for the call, so it cannot be `'static`";
const FUNCTION: &str = "a function pointer cannot cross a sandbox; use a `Callback`";
const CLOSURE: &str = "a closure cannot cross a sandbox; take a `Callback<'_, A, R>`";
const ASYNC_STREAM: &str = "an `async fn` cannot take a stream, whose reads and writes would block the \
                            executor; pass a `File`, or call a plain function on a thread that may block";
const LONG_ARRAY: &str =
    "here an array can have at most 32 elements; use a `Vec` or a slice in its place";
const NESTED: &str =
    "in this place only `&str`, `&[u8]` and `&Path` can be borrowed; use an owned type";
const WRITTEN_BACK: &str = "what is written back cannot borrow from the sandbox; use an owned type";
const LISTED: &str = "a call passes a fixed number of handles and files; take each as an argument, \
                      or keep the collection in the guest behind one `Handle`";
const GENERIC: &str = "a value with only these bounds cannot cross a sandbox; take a concrete type, \
                       such as a `Vec` for an iterator, or add `Serialize + DeserializeOwned` to them";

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
            argument(typed, sig)?;
        }
    }
    match &sig.output {
        ReturnType::Default => Ok(()),
        ReturnType::Type(_, ty) => result(ty),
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

/// C knows no Rust strings, and no pointer that has a length.
pub fn foreign_function(sig: &Signature) -> Result<()> {
    let is_string = |ty| types::is_named(ty, &["str", "OsStr", "Path"]);
    let is_wide = |ty| {
        is_string(ty) || types::is_named(ty, &["CStr"]) || matches!(types::peel(ty), Type::Slice(_))
    };
    let not_for_c = "C has no such type; declare the function with a number, a `&CStr`, a slice or \
                     a reference, or with an `Option` of one of the last three for a pointer that may be null";
    for input in &sig.inputs {
        let FnArg::Typed(PatType { ty, .. }) = input else { continue };
        let shape = Shape::of(ty);
        let (shape, is_optional) = match &shape {
            Shape::Option(some) => (&**some, true),
            shape => (shape, false),
        };
        match *shape {
            Shape::Whole(Access::Shared | Access::Exclusive, target) if is_string(target) => {
                return refuse(ty, "C takes a string as `&CStr`");
            }
            Shape::Whole(Access::Value, _) if is_optional => return refuse(ty, not_for_c),
            Shape::Whole(_, target) if !has_reference(target) => {}
            Shape::List { sequence: Sequence::Slice, target, is_of_views: false }
                if !is_wide(target) => {}
            Shape::LongArray { .. } | Shape::Stream(_) => {}
            _ => return refuse(ty, not_for_c),
        }
    }
    function(sig)
}

fn has_reference(ty: &Type) -> bool {
    let find = |part: &Type| if let Type::Reference(_) = part { refuse(part, "") } else { Ok(()) };
    parts(ty, &find).is_err()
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

fn argument(argument: &PatType, sig: &Signature) -> Result<()> {
    if let Some(cfg) = argument.attrs.iter().find(|attr| attr.path().is_ident("cfg")) {
        return refuse(cfg, "put `cfg` on the sandboxed function, not on one argument");
    }
    let ty = as_it_crosses(&argument.ty, sig);
    not_static(&ty)?;
    known(&ty, sig)?;
    Shape::of(&ty).leaves().into_iter().try_for_each(|leaf| match *leaf {
        Shape::Stream(_) | Shape::GenericStream { .. } if sig.asyncness.is_some() => {
            refuse(&argument.ty, ASYNC_STREAM)
        }
        Shape::Stream(object) => owned(object, NESTED),
        Shape::Whole(Access::Exclusive, ty)
        | Shape::LongArray { access: Access::Exclusive, element: ty, .. } => {
            callback(ty).and_then(|()| owned(ty, WRITTEN_BACK))
        }
        Shape::List { target, .. } if is_capability(target) => refuse(&argument.ty, LISTED),
        Shape::Whole(_, ty)
        | Shape::View(_, ty)
        | Shape::LongArray { element: ty, .. }
        | Shape::List { target: ty, .. } => copied(ty),
        Shape::GenericStream { .. } | Shape::Option(_) | Shape::Tuple(_) => Ok(()),
    })
}

/// An argument's type after its conversions.
pub fn as_it_crosses(ty: &Type, sig: &Signature) -> Type {
    converted(bounds::inline(ty, sig))
}

fn converted(ty: Type) -> Type {
    Conversion::of(&ty, &quote::quote!(sandgate)).map_or(ty, |conversion| conversion.ty)
}

fn is_capability(ty: &Type) -> bool {
    types::is_named(ty, &["Dir", "File", "Handle", "OwnedFd", "Shared"])
}

fn not_static(ty: &Type) -> Result<()> {
    parts(ty, &|part| match part {
        Type::Reference(reference) => match &reference.lifetime {
            Some(lifetime) if lifetime.ident == "static" => refuse(lifetime, STATIC),
            _ => not_static(&reference.elem),
        },
        _ => borrowed_descriptor(part),
    })
}

/// Checks a value of which the guest gets a copy, in which serde can borrow text and bytes.
fn copied(ty: &Type) -> Result<()> {
    let is_text_or_bytes = |ty: &Type| match types::peel(ty) {
        Type::Slice(slice) => types::is_named(&slice.elem, &["u8"]),
        _ => types::is_named(ty, &["Path", "str"]),
    };
    callback(ty)?;
    parts(ty, &|part| match part {
        Type::Reference(it) if it.mutability.is_none() && is_text_or_bytes(&it.elem) => Ok(()),
        _ => owned_part(part, NESTED),
    })
}

/// Refuses a type of which the guest would know too little.
fn known(ty: &Type, sig: &Signature) -> Result<()> {
    let check = |part: &Type| {
        let bounded = bounds::as_impl_trait(part, sig);
        match bounded.as_ref().unwrap_or(part) {
            bounded if types::is_closure(bounded) => refuse(part, CLOSURE),
            bounded if bounds::is_all_standard(bounded) => refuse(part, GENERIC),
            _ => Ok(()),
        }
    };
    Shape::of(ty).leaves().into_iter().try_for_each(|leaf| match *leaf {
        Shape::Whole(_, ty) | Shape::LongArray { element: ty, .. } => parts(ty, &check),
        _ => Ok(()),
    })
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
        true => {
            refuse(part, "a `Callback` must be an argument by itself, or in an `Option` or a tuple")
        }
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
        _ => {
            let borrowed = "a result cannot borrow from the sandbox; return an owned type";
            owned(&converted(ty.clone()), borrowed)
        }
    }
}

fn owned(ty: &Type, if_borrowed: &str) -> Result<()> {
    parts(ty, &|part| owned_part(part, if_borrowed))
}

fn owned_part(part: &Type, if_borrowed: &str) -> Result<()> {
    match part {
        Type::Reference(_) => refuse(part, if_borrowed),
        Type::Ptr(_) => refuse(part, POINTER),
        Type::FnPtr(_) => refuse(part, FUNCTION),
        _ if types::is_closure(part) => refuse(part, CLOSURE),
        _ if types::array_length(part) > Some(types::LONGEST_ARRAY) => refuse(part, LONG_ARRAY),
        _ => Ok(()),
    }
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
        _ if types::is_named(ty, &["AnyArray"]) => {
            types::arguments(ty).try_for_each(|array| match types::peel(array) {
                Type::Array(array) => parts(&array.elem, check),
                _ => Ok(()),
            })
        }
        _ if types::is_named(ty, &["Box", "Option", "Result", "Vec"]) => {
            types::arguments(ty).try_for_each(|part| parts(part, check))
        }
        _ => Ok(()),
    }
}

fn refuse(tokens: impl ToTokens, message: &str) -> Result<()> {
    Err(Error::new_spanned(tokens, message))
}
