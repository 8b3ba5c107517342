//! What the spelling of a type says about it.

use proc_macro2::Ident;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Expr, ExprLit, GenericArgument, Lifetime, Lit, PathArguments, PathSegment, ReturnType, Type,
    TypeParamBound, parse_quote,
};

/// The longest array for which serde has impls.
pub const LONGEST_ARRAY: usize = 32;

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

/// The same, to change them.
pub fn arguments_mut(ty: &mut Type) -> Vec<&mut Type> {
    let Type::Path(path) = ty else { return Vec::new() };
    let last = path.path.segments.last_mut().map(|segment| &mut segment.arguments);
    let Some(PathArguments::AngleBracketed(list)) = last else { return Vec::new() };
    let types = list.args.iter_mut().filter_map(|argument| match argument {
        GenericArgument::Type(ty) => Some(ty),
        _ => None,
    });
    types.collect()
}

/// The `T` of `name<T>`.
pub fn only_argument<'a>(ty: &'a Type, name: &str) -> Option<&'a Type> {
    arguments(ty).next().filter(|_| is_named(ty, &[name]) && arguments(ty).count() == 1)
}

/// The types directly inside a reference, slice, array, tuple, `Option`, `Result` or `Vec`.
pub fn parts_mut(ty: &mut Type) -> Vec<&mut Type> {
    let is_container = is_named(ty, &["Option", "Result", "Vec"]);
    match ty {
        Type::Array(array) => vec![&mut array.elem],
        Type::Group(group) => vec![&mut group.elem],
        Type::Paren(paren) => vec![&mut paren.elem],
        Type::Reference(reference) => vec![&mut reference.elem],
        Type::Slice(slice) => vec![&mut slice.elem],
        Type::Tuple(tuple) => tuple.elems.iter_mut().collect(),
        _ if is_container => arguments_mut(ty),
        _ => Vec::new(),
    }
}

/// The name of a type that is one word.
pub fn ident(ty: &Type) -> Option<&Ident> {
    match peel(ty) {
        Type::Path(path) if path.qself.is_none() => path.path.get_ident(),
        _ => None,
    }
}

/// `ty` for a closure, which cannot name an `impl Trait` but can infer one.
pub fn without_impl_trait(ty: &Type) -> Type {
    let mut ty = ty.clone();
    Infer { lifetimes: false }.visit_type_mut(&mut ty);
    ty
}

/// The same, with its lifetimes inferred too, so that they can be shorter.
pub fn inferred(ty: &Type) -> Type {
    let mut ty = ty.clone();
    Infer { lifetimes: true }.visit_type_mut(&mut ty);
    ty
}

struct Infer {
    lifetimes: bool,
}

impl VisitMut for Infer {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match peel(ty) {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            // They may bind lifetimes of their own.
            Type::FnPtr(_) | Type::TraitObject(_) => {}
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.lifetimes && lifetime.ident != "static" {
            *lifetime = Lifetime::new("'_", lifetime.span());
        }
    }
}

/// Whether it shows a lifetime for which its `Deserialize` might borrow.
pub fn may_borrow(ty: &Type) -> bool {
    let mut finder = FindBorrow(false);
    finder.visit_type(ty);
    finder.0
}

struct FindBorrow(bool);

impl<'a> Visit<'a> for FindBorrow {
    fn visit_type(&mut self, ty: &'a Type) {
        match ty {
            Type::Reference(reference) if reference.lifetime.is_none() => self.0 = true,
            Type::FnPtr(_) | Type::ImplTrait(_) | Type::TraitObject(_) => {}
            _ if is_named(ty, &["BorrowedFd", "Callback", "Handle", "PhantomData"]) => {}
            _ if is_named(ty, &["Cow"]) => arguments(ty).for_each(|part| self.visit_type(part)),
            _ => visit::visit_type(self, ty),
        }
    }

    fn visit_lifetime(&mut self, lifetime: &'a Lifetime) {
        self.0 |= lifetime.ident != "static";
    }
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

/// Whether it is an array of which the spelling shows that serde carries it.
pub fn is_short_array(ty: &Type) -> bool {
    array_length(ty).is_some_and(|length| length <= LONGEST_ARRAY)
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
