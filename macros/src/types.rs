//! What the spelling of a type says about it.

use syn::{
    Expr, ExprLit, GenericArgument, Lit, PathArguments, PathSegment, ReturnType, Type,
    TypeParamBound, parse_quote,
};

/// Looks through parentheses, and through the invisible group around a macro's `$t:ty`.
pub fn peel(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => peel(&group.elem),
        Type::Paren(paren) => peel(&paren.elem),
        _ => ty,
    }
}

/// What a reference refers to, and any other type itself.
pub fn referent(ty: &Type) -> &Type {
    match peel(ty) {
        Type::Reference(reference) => &reference.elem,
        ty => ty,
    }
}

/// The result type, with `()` spelled out.
pub fn output(output: &ReturnType) -> Type {
    match output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    }
}

/// Whether the last segment of the type's path is one of `names`.
pub fn is_named(ty: &Type, names: &[&str]) -> bool {
    last_segment(ty).is_some_and(|segment| names.iter().any(|name| segment.ident == name))
}

/// The `A` and `B` of `path::Name<'a, A, B>`.
pub fn arguments(ty: &Type) -> impl Iterator<Item = &Type> {
    let list = last_segment(ty).and_then(|segment| match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    list.into_iter().flatten().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    })
}

pub fn is_callback(ty: &Type) -> bool {
    is_named(ty, &["Callback"]) && arguments(ty).count() == 2
}

/// The `dyn Trait` of a `&mut dyn Trait`. The runtime takes those that are streams.
pub fn lent_object(ty: &Type) -> Option<&Type> {
    let Type::Reference(reference) = peel(ty) else { return None };
    let object = peel(&reference.elem);
    (reference.mutability.is_some() && matches!(object, Type::TraitObject(_))).then_some(object)
}

/// Whether it is `impl` or `dyn` of one of the `Fn` traits.
pub fn is_closure(ty: &Type) -> bool {
    let bounds = match peel(ty) {
        Type::ImplTrait(ty) => &ty.bounds,
        Type::TraitObject(ty) => &ty.bounds,
        _ => return false,
    };
    bounds.iter().any(|bound| {
        let TypeParamBound::Trait(bound) = bound else { return false };
        let name = bound.path.segments.last().map(|segment| segment.ident.to_string());
        matches!(name.as_deref(), Some("Fn" | "FnMut" | "FnOnce"))
    })
}

/// The length of an array, if it is written as a number.
pub fn array_length(ty: &Type) -> Option<usize> {
    let Type::Array(array) = peel(ty) else { return None };
    let Expr::Lit(ExprLit { lit: Lit::Int(length), .. }) = &array.len else { return None };
    length.base10_parse().ok()
}

/// The `T` of `Result<T, E>`, `io::Result<T>` or `DbResult<T>`.
pub fn ok_type(ty: &Type) -> Option<&Type> {
    let is_result = last_segment(ty)?.ident.to_string().ends_with("Result");
    arguments(ty).next().filter(|_| is_result)
}

pub fn last_segment(ty: &Type) -> Option<&PathSegment> {
    match peel(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.segments.last(),
        _ => None,
    }
}
