//! Finds the lifetimes for which a method's proxied values borrow, and checks that the guest can keep them.
//!
//! Each such *kept* lifetime is a parameter of the proxy's method, and so the borrow checker holds the
//! guest's code to the signature. In the guest a `Region` stands for it. The checks here are that
//! type's safety contract: a kept lifetime appears only in `&'a T` and `T<'a>` with `T` proxied, so
//! all that lives for it passes through the region, and no bound relates it to another.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{
    Error, FnArg, GenericParam, Generics, ItemImpl, Lifetime, ReceiverKind, Result, ReturnType,
    Signature, Type, parse_quote,
};

use super::operand::{Access, Operand};
use super::parts::Parts;
use super::proxied::{Proxied, erased, lifetime_of, lifetimes_of, renamed};
use crate::hygiene::local;
use crate::{tokens, types};

const ONE_LIFETIME: &str = "a type with a proxy borrows for one lifetime; write the same in each \
                            place, as in `Type<'a, 'a>`";
const NO_PARENT: &str = "a proxy can borrow only from one other proxy, or from those that share a named \
                         lifetime with it; name the lifetime, or keep what it borrows in a type with a proxy";
const OTHER_USE: &str = "a proxy borrows for this lifetime, so it outlasts the call; use it only in `&'a T` \
                         and `T<'a>` where `T` has a proxy, never in an error, and keep other data in such a type";
const OWN_LIFETIME: &str = "this would borrow the value for as long as it exists; give the reference a \
                            lifetime of its own, or none";
const OPTIONAL: &str = "nothing can borrow from an optional proxy that borrows too; take it without the \
                        `Option`";
const HIDDEN_BOUND: &str = "a bound with `Self` or a macro could constrain this type's lifetime; leave it \
                            out";
const MACRO: &str =
    "a macro could hide a lifetime in a signature whose proxies borrow; write the type out";

/// The block's generics and type, with a name for the lifetime of the type.
pub fn of_block(block: &ItemImpl) -> Result<(Generics, Type)> {
    let (mut generics, mut ty) = (block.generics.clone(), (*block.self_ty).clone());
    check_one_lifetime(&ty)?;
    if lifetime_of(&ty).is_some_and(is_elided) {
        ty = named(&ty, &add_lifetime(&mut generics, block, ty.span()));
    }
    let is_own =
        |lifetime: &Lifetime| lifetime_of(&ty).is_some_and(|own| own.ident == lifetime.ident);
    if let Some(other) = generics.lifetimes().find(|it| !is_own(&it.lifetime)) {
        return Err(Error::new_spanned(other, ONE_LIFETIME));
    }
    let bounds = &generics.where_clause;
    let bounded = quote!(#generics #bounds);
    let may_hide = tokens::has_word(&bounded, "Self") || !tokens::invocations(&bounded).is_empty();
    if may_hide && lifetime_of(&ty).is_some() {
        return Err(Error::new_spanned(&block.self_ty, HIDDEN_BOUND));
    }
    Kept(lifetime_of(&ty).into_iter().cloned().collect()).check_bounds(&generics)?;
    Ok((generics, ty))
}

/// The variable that holds a lifetime's region.
pub fn region(lifetime: &Lifetime) -> Ident {
    local(&format!("region_{}", lifetime.ident.unraw()))
}

/// A method's kept lifetimes.
#[derive(Default)]
pub struct Kept(Vec<Lifetime>);

impl Kept {
    /// Names those that `sig` elides. It compiles even if there is an error. The receiver, if there
    /// is one, has its type written out.
    pub fn name_in(sig: &mut Signature, proxied: &Proxied) -> Result<Self> {
        let written = sig.clone();
        let self_ty = proxied.self_ty;
        let scope = quote!(#written #self_ty);
        let mut generics = sig.generics.clone();
        let mut operands: Vec<_> = inputs(sig).map(|ty| Operand::of(ty, proxied)).collect();
        for operand in operands.iter_mut().flatten() {
            if lifetime_of(&operand.ty).is_some_and(is_elided) {
                operand.ty =
                    named(&operand.ty, &add_lifetime(&mut generics, &scope, written.ident.span()));
            }
        }
        let (mut orphan, mut parent) = (None, None);
        if let ReturnType::Type(_, output) = &mut sig.output {
            **output = proxied.map_type(output, &mut |part| {
                let Some(elided) = lifetime_of(part).filter(|it| is_elided(it)) else {
                    return part.clone();
                };
                let parent = parent.get_or_insert_with(|| {
                    let mut new = || add_lifetime(&mut generics, &scope, written.ident.span());
                    elision(&mut operands, written.receiver().is_some(), &mut new).unwrap_or_else(
                        || {
                            orphan = Some(Error::new_spanned(elided, NO_PARENT));
                            new()
                        },
                    )
                });
                named(part, parent)
            });
        }
        sig.generics = generics;
        for (ty, operand) in inputs(sig).zip(&operands) {
            operand.iter().for_each(|operand| *ty = operand.around(&operand.ty));
        }
        orphan.map_or(Ok(()), Err)?;
        Self::checked(written, sig.clone(), proxied)
    }

    /// `written` has the user's spans, and `sig` all the names.
    fn checked(mut written: Signature, mut sig: Signature, proxied: &Proxied) -> Result<Self> {
        let mut kept = Kept::default();
        for ty in proxied_types(&mut sig, proxied).iter().chain([proxied.self_ty]) {
            kept.0.extend(lifetime_of(ty).filter(|it| !kept.contains(it)).cloned());
        }
        if kept.0.is_empty() {
            return Ok(kept);
        }
        proxied_types(&mut written, proxied).iter().try_for_each(check_one_lifetime)?;
        let self_ty = proxied.self_ty;
        if !tokens::invocations(&quote!(#sig #self_ty)).is_empty() {
            return Err(Error::new_spanned(&sig.ident, MACRO));
        }
        kept.check_bounds(&sig.generics)?;
        // One mention declares it.
        let mentions = tokens::lifetimes(&sig);
        let is_shared = |it: &Lifetime| mentions.iter().filter(|name| it.ident == name).count() > 2;
        for ty in inputs(&mut sig) {
            let Some(operand) = Operand::of(ty, proxied) else {
                kept.check_unused(|finder| finder.visit_type(ty))?;
                continue;
            };
            kept.check_unused(|finder| finder.visit_type(&erased(&operand.ty)))?;
            let outer = operand.lifetime().filter(|it| !is_elided(it));
            match outer.zip(lifetime_of(&operand.ty)) {
                Some((outer, inner)) if outer.ident == inner.ident => {
                    return Err(Error::new_spanned(outer, OWN_LIFETIME));
                }
                // `None` would imply that one outlives the other, with no loan to make it so.
                Some((outer, _))
                    if operand.is_optional && (kept.contains(outer) || is_shared(outer)) =>
                {
                    return Err(Error::new_spanned(outer, OPTIONAL));
                }
                _ => {}
            }
        }
        let output = proxied.map_type(&types::output(&sig.output), &mut erased);
        kept.check_unused(|finder| finder.visit_type(&output))?;
        Ok(kept)
    }

    pub fn contains(&self, lifetime: &Lifetime) -> bool {
        self.0.iter().any(|kept| kept.ident.unraw() == lifetime.ident.unraw())
    }

    /// The statements with which the guest starts. `reply` is the type that it returns.
    pub fn regions(&self, reply: &Type, private: &TokenStream) -> TokenStream {
        if self.0.is_empty() {
            return TokenStream::new();
        }
        let regions = self.0.iter().map(|lifetime| {
            let region = region(lifetime);
            quote!(let #region = unsafe { #private::Region::<#lifetime>::new() };)
        });
        // This fails if the reply hides an elided lifetime, which could be a kept one.
        quote!(let _: ::core::marker::PhantomData<fn() -> #reply>; #(#regions)*)
    }

    /// A function beside the proxy's method, whose signature is `host`. A function may assume what its
    /// types need to be well formed, and an alias can need `'a: 'static`. This one assumes nothing.
    pub fn proof(
        &self,
        host: &Signature,
        proxied: &Proxied,
        guest: &Signature,
    ) -> Option<TokenStream> {
        self.0.first()?;
        let name = format_ident!("__borrows_of_{}", host.ident.unraw());
        let (generics, bounds) = (&host.generics, &host.generics.where_clause);
        let proxies = proxied_types(&mut guest.clone(), proxied);
        let types =
            proxies.iter().map(|ty| proxied.proxy_of(ty)).chain([types::output(&host.output)]);
        Some(quote! {
            #[allow(dead_code, deprecated, non_snake_case, unused_lifetimes)]
            fn #name #generics () #bounds {
                #(let _: ::core::marker::PhantomData<#types>;)*
            }
        })
    }

    fn check_bounds(&self, generics: &Generics) -> Result<()> {
        self.check_unused(|finder| {
            generics.where_clause.iter().for_each(|clause| finder.visit_where_clause(clause));
            for parameter in &generics.params {
                match parameter {
                    GenericParam::Lifetime(it) if it.bounds.is_empty() => {}
                    _ => finder.visit_generic_param(parameter),
                }
            }
        })
    }

    fn check_unused(&self, visit: impl FnOnce(&mut Finder)) -> Result<()> {
        let mut finder = Finder { kept: self, found: None };
        visit(&mut finder);
        finder.found.map_or(Ok(()), |lifetime| Err(Error::new_spanned(lifetime, OTHER_USE)))
    }
}

struct Finder<'a> {
    kept: &'a Kept,
    found: Option<Lifetime>,
}

impl Visit<'_> for Finder<'_> {
    fn visit_lifetime(&mut self, lifetime: &Lifetime) {
        if self.kept.contains(lifetime) {
            self.found.get_or_insert_with(|| lifetime.clone());
        }
    }
}

/// The lifetime that `'_` in the result stands for: that of `&self`, or else of the only proxied
/// argument that has one. A reference without a name gets a `new` one.
fn elision(
    operands: &mut [Option<Operand>],
    has_receiver: bool,
    new: &mut dyn FnMut() -> Lifetime,
) -> Option<Lifetime> {
    let is_reference = |operand: &Operand| matches!(operand.access, Access::Borrow { .. });
    let by_receiver = has_receiver && operands[0].as_ref().is_some_and(is_reference);
    let candidates = operands.iter_mut().flatten();
    let mut candidates = candidates.filter(|it| is_reference(it) || lifetime_of(&it.ty).is_some());
    let parent = candidates.next().filter(|_| by_receiver || candidates.next().is_none())?;
    let Access::Borrow { lifetime, .. } = &mut parent.access else {
        return lifetime_of(&parent.ty).cloned();
    };
    lifetime.take_if(|it| is_elided(it));
    Some(lifetime.get_or_insert_with(new).clone())
}

/// The type of each input, where a receiver has one written out.
fn inputs(sig: &mut Signature) -> impl Iterator<Item = &mut Type> {
    sig.inputs.iter_mut().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(&mut *typed.ty),
        FnArg::Receiver(receiver) => match &mut receiver.kind {
            ReceiverKind::Typed(_, ty) => Some(&mut **ty),
            _ => None,
        },
    })
}

fn proxied_types(sig: &mut Signature, proxied: &Proxied) -> Vec<Type> {
    let mut found: Vec<_> =
        inputs(sig).filter_map(|ty| Some(Operand::of(ty, proxied)?.ty)).collect();
    proxied.map_type(&types::output(&sig.output), &mut |part| {
        found.push(part.clone());
        part.clone()
    });
    found
}

fn check_one_lifetime(ty: &Type) -> Result<()> {
    let differs = |other: &&Lifetime| {
        is_elided(other) || lifetime_of(ty).is_some_and(|first| first.ident != other.ident)
    };
    lifetimes_of(ty)
        .skip(1)
        .find(differs)
        .map_or(Ok(()), |it| Err(Error::new_spanned(it, ONE_LIFETIME)))
}

fn is_elided(lifetime: &Lifetime) -> bool {
    lifetime.ident == "_"
}

fn named(ty: &Type, name: &Lifetime) -> Type {
    renamed(ty, &parse_quote!('_), name)
}

/// Declares a lifetime whose name neither `generics` nor `scope` uses.
fn add_lifetime(generics: &mut Generics, scope: &impl ToTokens, span: Span) -> Lifetime {
    let taken = [tokens::lifetimes(generics), tokens::lifetimes(scope)].concat();
    let mut names = ('a'..='z').map(String::from).chain((0..).map(|number| format!("a{number}")));
    let name = names.find(|name| !taken.contains(name)).expect("there is no end of names");
    let lifetime = Lifetime::new(&format!("'{name}"), span);
    generics.params.insert(generics.lifetimes().count(), parse_quote!(#lifetime));
    lifetime
}
