//! Generic arguments that cross as something else, such as `impl AsRef<Path>`.
//!
//! The caller's type stays on the host. That is possible when its bounds are all from the standard
//! library, so that the guest has a stand-in with the same ones.

use proc_macro2::Ident;
use quote::{ToTokens, quote_spanned};
use syn::{
    FnArg, GenericArgument, Path, PathArguments, PathSegment, Signature, Type, TypeParamBound,
    WherePredicate,
};

use crate::{tokens, types};

/// What an `impl Trait` lets the body do.
pub enum Ability<'a> {
    AsRef(&'a Type),
    Into { target: &'a Type, is_clone_or_debug: bool },
    ToString,
    Stream { name: &'static str, is_send: bool },
}

/// Every stand-in has these.
const MARKERS: [&str; 3] = ["Send", "Sized", "Unpin"];

pub fn ability(ty: &Type) -> Option<Ability<'_>> {
    let Type::ImplTrait(ty) = types::peel(ty) else { return None };
    let traits = traits(&ty.bounds)?;
    let find = |name: &str| traits.iter().copied().find(|segment| segment.ident == name);
    let has_only = |main: &PathSegment, others: &[&str]| {
        let is_known = |it: &PathSegment| MARKERS.iter().chain(others).any(|name| it.ident == name);
        traits.iter().all(|it| std::ptr::eq(*it, main) || is_known(it))
    };
    let is_static = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Lifetime(own) if own.ident == "static");
    // What the guest only borrows cannot stand in for a type that the body may keep.
    let may_be_lent = !ty.bounds.iter().any(is_static);
    let is_send = find("Send").is_some();

    if let Some(main) = find("AsRef") {
        let fits = may_be_lent && has_only(main, &["Clone", "Copy", "Debug", "Sync"]);
        target(main).filter(|_| fits).map(Ability::AsRef)
    } else if let Some(main) = find("Into") {
        let is_clone_or_debug = find("Clone").or(find("Debug")).is_some();
        let target = target(main).filter(|_| has_only(main, &["Clone", "Debug", "Sync"]))?;
        Some(Ability::Into { target, is_clone_or_debug })
    } else if let Some(main) = find("ToString") {
        has_only(main, &["Clone", "Sync"]).then_some(Ability::ToString)
    } else if let Some(main) = find("Read") {
        let name = if find("Seek").is_some() { "ReadSeek" } else { "Read" };
        (may_be_lent && has_only(main, &["Seek"])).then_some(Ability::Stream { name, is_send })
    } else {
        let fits = may_be_lent && has_only(find("Write")?, &[]);
        fits.then_some(Ability::Stream { name: "Write", is_send })
    }
}

/// Whether it is an `impl Trait` of which it is certain that no bound implies serde's traits.
pub fn is_all_standard(ty: &Type) -> bool {
    // Without `Hash`, which is also a common name for a trait of one's own.
    const STANDARD: &str = "AsFd AsMut AsRawFd AsRef Borrow BorrowMut BufRead Clone Copy Debug \
        Default Deref Display DoubleEndedIterator Eq ExactSizeIterator Into IntoIterator \
        Iterator Ord PartialEq PartialOrd RangeBounds Read Seek Send Sized Sync ToSocketAddrs \
        ToString TryInto Unpin Write";
    let Type::ImplTrait(ty) = types::peel(ty) else { return false };
    let is_standard = |it: &&PathSegment| STANDARD.split(' ').any(|name| it.ident == name);
    traits(&ty.bounds).is_some_and(|traits| traits.iter().all(is_standard))
}

/// The name of each trait among `bounds`, unless a path shows that one is not the standard library's.
pub fn traits<'a>(
    bounds: impl IntoIterator<Item = &'a TypeParamBound>,
) -> Option<Vec<&'a PathSegment>> {
    let name = |bound: &'a TypeParamBound| match bound {
        TypeParamBound::Trait(bound) if may_be_standard(&bound.path) => bound.path.segments.last(),
        _ => None,
    };
    let is_trait = |bound: &&TypeParamBound| !matches!(bound, TypeParamBound::Lifetime(_));
    bounds.into_iter().filter(is_trait).map(name).collect()
}

fn may_be_standard(path: &Path) -> bool {
    const HOMES: &str = "alloc borrow clone cmp convert core fmt io iter marker ops std string";
    path.segments.len() == 1 || HOMES.split(' ').any(|name| path.segments[0].ident == name)
}

/// The `T` of `Trait<T>`.
fn target(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(list) = &segment.arguments else { return None };
    match list.args.first()? {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    }
}

/// `ty`, with `impl Trait` in the place of each type parameter of `sig` that could be written so.
/// An array that the `where` clause bounds as a whole, as in `[T; N]: Serialize`, is sealed against being taken
/// apart, since nothing may be known of its elements.
pub fn inline(ty: &Type, sig: &Signature) -> Type {
    let mut ty = ty.clone();
    inline_into(&mut ty, sig, &mut Vec::new());
    ty
}

/// The type parameters for which the guest has stand-ins.
pub fn replaced(sig: &Signature) -> Vec<Ident> {
    let mut names = Vec::new();
    for input in &sig.inputs {
        if let FnArg::Typed(typed) = input {
            inline_into(&mut (*typed.ty).clone(), sig, &mut names);
        }
    }
    names
}

fn inline_into(ty: &mut Type, sig: &Signature, names: &mut Vec<Ident>) {
    if let Some(name) = types::ident(ty)
        && let Some(inlined) = as_impl_trait(ty, sig)
        && ability(&inlined).is_some()
        && !is_needed(name, sig)
    {
        names.push(name.clone());
        *ty = inlined;
    } else if matches!(ty, Type::Array(_)) && is_bounded(ty, sig) {
        *ty = Type::Verbatim(ty.to_token_stream());
    } else {
        types::parts_mut(ty).into_iter().for_each(|part| inline_into(part, sig, names));
    }
}

fn is_bounded(ty: &Type, sig: &Signature) -> bool {
    let spelling = ty.to_token_stream().to_string();
    sig.generics.where_clause.iter().flat_map(|clause| &clause.predicates).any(|predicate| {
        matches!(predicate, WherePredicate::Type(it) if it.bounded_ty.to_token_stream().to_string() == spelling)
    })
}

/// Whether the result or another bound depends on which type this parameter is.
fn is_needed(name: &Ident, sig: &Signature) -> bool {
    let name = name.to_string();
    tokens::has_word(&sig.output, &name)
        || sig.generics.type_params().any(|parameter| tokens::has_word(&parameter.bounds, &name))
}

/// A type parameter of `sig` as an `impl Trait`, if that says all that is known of it.
pub fn as_impl_trait(ty: &Type, sig: &Signature) -> Option<Type> {
    let name = types::ident(ty)?;
    let parameter = sig.generics.type_params().find(|parameter| parameter.ident == *name)?;
    let mut bounds: Vec<_> = parameter.bounds.iter().collect();
    for predicate in sig.generics.where_clause.iter().flat_map(|clause| &clause.predicates) {
        match predicate {
            WherePredicate::Type(own) if types::ident(&own.bounded_ty) == Some(name) => {
                bounds.extend(&own.bounds);
            }
            other if tokens::has_word(other, &name.to_string()) => return None,
            _ => {}
        }
    }
    // It takes the name's place in errors, and is never compiled.
    syn::parse2(quote_spanned!(name.span()=> (impl Sized #(+ #bounds)*))).ok()
}
