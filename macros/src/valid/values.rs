//! Checks the type of one argument or result.

use syn::{PatType, Result, Signature, Type};

use super::refuse;
use crate::convert::Conversion;
use crate::shape::{Access, Shape};
use crate::{bounds, tokens, types};

const POINTER: &str = "a raw pointer means nothing on the other side of a sandbox; \
                       pass the data, or keep the pointer in the guest in a `Handle`";
pub const STATIC: &str = "the guest's copy lasts only for the call, so it cannot be `'static`";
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

const STREAM: &str = "a stream has `Read`, `Write` or `Read + Seek`, may have `Send`, and lasts for the call; \
                      take one argument for each direction, or pass a `File`";

const CONTAINERS: [&str; 9] =
    ["BTreeMap", "BTreeSet", "Box", "HashMap", "HashSet", "Option", "Result", "Vec", "VecDeque"];

pub fn argument(argument: &PatType, sig: &Signature) -> Result<()> {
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

/// A type of `sig` after its conversions.
pub fn as_it_crosses(ty: &Type, sig: &Signature) -> Type {
    let ty = bounds::inline(ty, sig);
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
            bounded if bounds::is_all_standard(bounded) => {
                let is_io = ["BufRead", "Read", "Seek", "Write"]
                    .iter()
                    .any(|it| tokens::has_word(bounded, it));
                refuse(part, if is_io { STREAM } else { GENERIC })
            }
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

pub fn result(ty: &Type, sig: &Signature) -> Result<()> {
    parts(ty, &|part| match part {
        Type::ImplTrait(_) => refuse(part, "the host must know the type of a result; name it"),
        _ => Ok(()),
    })?;
    match types::peel(ty) {
        Type::Never(_) => refuse(ty, "a sandboxed function cannot return `!`; return `()`"),
        _ => {
            let borrowed = "a result cannot borrow from the sandbox; return an owned type";
            let ty = as_it_crosses(ty, sig);
            owned(&ty, borrowed)?;
            // An alias such as `DbResult<T>` is most likely a `Result`.
            types::ok_type(&ty).map_or(Ok(()), |ok| {
                parts(ok, &|part| match part {
                    Type::Reference(_) => refuse(part, borrowed),
                    _ => Ok(()),
                })
            })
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
pub fn parts(ty: &Type, check: &dyn Fn(&Type) -> Result<()>) -> Result<()> {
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
        _ if types::is_named(ty, &CONTAINERS) => {
            types::arguments(ty).try_for_each(|part| parts(part, check))
        }
        _ => Ok(()),
    }
}
