//! Finds the types in a signature that stay in the guest. Each is a value there, a handle on the
//! way and a proxy on the host.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    ExprPath, GenericArgument, Lifetime, Path, PathArguments, Signature, Type, TypePath,
    parse_quote,
};

use super::parts::Parts;
use crate::hygiene::at;
use crate::options::OtherProxy;
use crate::{tokens, types};

#[derive(Clone)]
pub struct Proxied<'a> {
    pub sandgate: TokenStream,
    pub self_ty: &'a Type,
    /// Of two entries for one type, the first counts.
    pub known: Vec<OtherProxy>,
    pub is_list: bool,
    /// Whether this looks at a place where the user's own types cross as data.
    pub is_in_data: bool,
}

impl Proxied<'_> {
    /// Replaces `Self`, which would mean the proxy in the proxy's methods.
    pub fn spell_out_self(&self, sig: &mut Signature) {
        SpellOutSelf(self.self_ty).visit_signature_mut(sig);
    }

    /// Whether `ty` stays in the guest.
    pub fn contains(&self, ty: &Type) -> bool {
        self.entry(ty).is_some_and(|entry| {
            !self.is_in_data || self.is_list || entry.proxy.is_some() || lifetime_of(ty).is_some()
        })
    }

    /// Whether `ty` lacks the lifetime that its block gives it. Nothing is known of another module's.
    pub fn lacks_lifetime(&self, ty: &Type) -> bool {
        let Some(OtherProxy { ty: entry, .. }) = self.entry(ty) else { return false };
        let borrows = lifetime_of(&parse_quote!(#entry)).is_some();
        borrows && lifetime_of(ty).is_none()
    }

    /// For what is in a `Vec`, or in an optional argument. A type of the user's own may have serde's
    /// traits, so there it stays in the guest only if it borrows, or if the user has named its proxy.
    pub fn in_data(&self) -> Self {
        Proxied { is_in_data: true, ..self.clone() }
    }

    /// Paths are compared as written. Their type arguments matter only to choose between entries.
    fn entry(&self, ty: &Type) -> Option<&OtherProxy> {
        let names = |path: &Path| path.segments.iter().map(|part| part.ident.clone()).collect();
        let arguments = |path| type_arguments(path).map(|it| quote!(#it).to_string()).collect();
        let path = path_of(ty)?;
        let (wanted, own): (Vec<_>, Vec<_>) = (names(path), arguments(path));
        let entries = self.known.iter().filter(|known| names(&known.ty) == wanted);
        entries.min_by_key(|known| ![&own, &Vec::new()].contains(&&arguments(&known.ty)))
    }

    /// The type that the guest's table holds for `ty`.
    pub fn kept_as(&self, ty: &Type) -> Type {
        let (sandgate, erased) = (&self.sandgate, erased(ty));
        let Some(lifetime) = lifetime_of(ty) else { return erased };
        let shape = renamed(ty, lifetime, &parse_quote!('__own));
        parse_quote!(#sandgate::__private::proxies::Borrowing<#erased, for<'__own> fn(#shape)>)
    }

    pub fn handle_of(&self, ty: &Type) -> Type {
        let (sandgate, kept) = (&self.sandgate, self.kept_as(ty));
        parse_quote!(#sandgate::Handle<#kept>)
    }

    pub fn proxy_of(&self, ty: &Type) -> Type {
        let sandgate = &self.sandgate;
        if ty.to_token_stream().to_string() == self.self_ty.to_token_stream().to_string() {
            return parse_quote!(Self);
        }
        let Some(OtherProxy { ty: entry, proxy: Some(proxy) }) = self.entry(ty) else {
            // The stub of a method that is refused for having two lifetimes must compile.
            let ty = with_one_lifetime(ty);
            return parse_quote!(<#ty as #sandgate::__private::proxies::Proxied>::Proxy);
        };
        // An entry with types of its own stands for a block that is not generic over them.
        let is_generic = type_arguments(entry).next().is_none();
        let types = path_of(ty).into_iter().flat_map(type_arguments).filter(|_| is_generic);
        let types = types.map(ToTokens::to_token_stream);
        let arguments = lifetime_of(ty).map(ToTokens::to_token_stream).into_iter().chain(types);
        parse_quote!(#proxy<#(#arguments),*>)
    }

    /// The start of a path to what converts between the proxy of `ty` and its handle.
    pub fn conversions(&self, ty: &Type) -> TokenStream {
        let (sandgate, kept) = (&self.sandgate, self.kept_as(ty));
        let proxy = tokens::located_at(self.proxy_of(ty), at(ty));
        quote_spanned!(at(ty)=> <#proxy as #sandgate::__private::proxies::Proxy<#ty, #kept>>)
    }
}

impl Parts for Proxied<'_> {
    fn is_wanted(&self, ty: &Type) -> bool {
        self.contains(ty)
    }

    fn inside(&self, ty: &Type) -> Self {
        if types::is_named(ty, &["Vec"]) { self.in_data() } else { self.clone() }
    }
}

/// The lifetimes among the generic arguments of `ty`, other than `'static`.
pub fn lifetimes_of(ty: &Type) -> impl Iterator<Item = &Lifetime> {
    path_of(ty).into_iter().flat_map(generic_arguments).filter_map(|argument| match argument {
        GenericArgument::Lifetime(lifetime) if lifetime.ident.unraw() != "static" => Some(lifetime),
        _ => None,
    })
}

/// The lifetime for which a type that stays in the guest borrows.
pub fn lifetime_of(ty: &Type) -> Option<&Lifetime> {
    lifetimes_of(ty).next()
}

/// `ty`, with `'static` for its lifetime.
pub fn erased(ty: &Type) -> Type {
    match lifetime_of(ty) {
        Some(lifetime) => renamed(ty, lifetime, &parse_quote!('static)),
        None => ty.clone(),
    }
}

/// `ty`, with its first lifetime in place of the others.
fn with_one_lifetime(ty: &Type) -> Type {
    let Some(first) = lifetime_of(ty) else { return ty.clone() };
    lifetimes_of(ty).fold(ty.clone(), |ty, other| renamed(&ty, other, first))
}

/// `ty`, with one lifetime in place of another.
pub fn renamed(ty: &Type, from: &Lifetime, to: &Lifetime) -> Type {
    struct Rename<'a>(&'a Lifetime, &'a Lifetime);

    impl VisitMut for Rename<'_> {
        fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
            if lifetime.ident == self.0.ident {
                *lifetime = self.1.clone();
            }
        }
    }

    let mut ty = ty.clone();
    Rename(from, to).visit_type_mut(&mut ty);
    ty
}

fn generic_arguments(path: &Path) -> impl Iterator<Item = &GenericArgument> {
    let list = path.segments.last().and_then(|segment| match &segment.arguments {
        PathArguments::AngleBracketed(list) => Some(&list.args),
        _ => None,
    });
    list.into_iter().flatten()
}

/// Those that are no lifetimes.
fn type_arguments(path: &Path) -> impl Iterator<Item = &GenericArgument> {
    generic_arguments(path).filter(|argument| !matches!(argument, GenericArgument::Lifetime(_)))
}

pub fn path_of(ty: &Type) -> Option<&Path> {
    match types::peel(ty) {
        Type::Path(TypePath { qself: None, path, .. }) => Some(path),
        _ => None,
    }
}

struct SpellOutSelf<'a>(&'a Type);

impl VisitMut for SpellOutSelf<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        if path_of(ty).is_some_and(|path| path.is_ident("Self")) {
            *ty = self.0.clone();
        } else {
            visit_mut::visit_type_mut(self, ty);
        }
    }

    // As in `[u8; Self::LEN]`.
    fn visit_expr_path_mut(&mut self, expr: &mut ExprPath) {
        let segments = &expr.path.segments;
        if segments.len() > 1 && segments[0].ident == "Self" {
            let (self_ty, rest) = (self.0, segments.iter().skip(1));
            *expr = parse_quote!(<#self_ty>#(::#rest)*);
        }
    }
}
