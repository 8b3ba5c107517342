//! An argument or receiver that stays in the guest, and its way from a proxy to the method.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Lifetime, Type, parse_quote};

use super::borrows::{Kept, region};
use super::proxied::{self, Proxied};
use crate::hygiene::local;
use crate::types;

/// A `T`, `&T` or `&mut T`, or an `Option` of one, where `T` has a proxy.
#[derive(Clone)]
pub struct Operand {
    pub is_optional: bool,
    pub access: Access,
    pub ty: Type,
}

#[derive(Clone)]
pub enum Access {
    Take,
    Borrow { lifetime: Option<Lifetime>, is_mutable: bool },
}

impl Operand {
    pub fn of(ty: &Type, proxied: &Proxied) -> Option<Self> {
        let payload = types::arguments(ty).next().filter(|_| types::is_named(ty, &["Option"]));
        let (access, ty) = match types::peel(payload.unwrap_or(ty)) {
            Type::Reference(reference) => {
                let (lifetime, is_mutable) =
                    (reference.lifetime.clone(), reference.mutability.is_some());
                (Access::Borrow { lifetime, is_mutable }, types::peel(&reference.elem))
            }
            ty => (Access::Take, ty),
        };
        let operand = Operand { is_optional: payload.is_some(), access, ty: ty.clone() };
        let may_be_data = operand.is_optional && matches!(operand.access, Access::Take);
        let stays = if may_be_data { proxied.in_data().contains(ty) } else { proxied.contains(ty) };
        stays.then_some(operand)
    }

    /// The lifetime that its reference is written with.
    pub fn lifetime(&self) -> Option<&Lifetime> {
        match &self.access {
            Access::Borrow { lifetime, .. } => lifetime.as_ref(),
            Access::Take => None,
        }
    }

    /// Its whole type, with `inner` in place of the one that has a proxy.
    pub fn around(&self, inner: &Type) -> Type {
        let ty = match &self.access {
            Access::Take => inner.clone(),
            Access::Borrow { lifetime, is_mutable: false } => parse_quote!(&#lifetime #inner),
            Access::Borrow { lifetime, is_mutable: true } => parse_quote!(&#lifetime mut #inner),
        };
        if self.is_optional { parse_quote!(::core::option::Option<#ty>) } else { ty }
    }

    /// The handle that crosses for the host's `value`, and its type.
    pub fn handle(&self, value: TokenStream, proxied: &Proxied) -> (TokenStream, Type) {
        let (conversions, handle) = (proxied.conversions(&self.ty), proxied.handle_of(&self.ty));
        let (access, value) = match self.access {
            Access::Take => {
                (Access::Take, self.map(value, |it| quote!(#conversions::into_handle(#it))))
            }
            Access::Borrow { .. } => (
                Access::Borrow { lifetime: None, is_mutable: false },
                self.map(value, |it| quote!(#conversions::handle(&*#it))),
            ),
        };
        (value, Operand { access, ..self.clone() }.around(&handle))
    }

    /// Statements for the guest that turn `name` from the handle into what the method takes. A borrow
    /// that the real method needs for longer is reported at `span`.
    pub fn open(
        &self,
        name: &Ident,
        kept: &Kept,
        private: &TokenStream,
        span: Span,
    ) -> TokenStream {
        let mut statements = TokenStream::new();
        // Each step shadows the last, so a loan that is not moved lasts to the end of the call.
        let mut step = |value: TokenStream| {
            statements.extend(quote!(#[allow(unused_mut)] let mut #name = #value;))
        };
        let each = |change: &dyn Fn(&TokenStream) -> TokenStream| self.map(quote!(#name), change);
        let (lend, extend, open, borrow) = match self.access {
            Access::Take => (quote!(), quote!(), quote!(take), quote!()),
            Access::Borrow { is_mutable: false, .. } => {
                (quote!(lend), quote!(extend), quote!(open), quote_spanned!(span=> &))
            }
            Access::Borrow { is_mutable: true, .. } => (
                quote!(lend_mut),
                quote!(extend_mut),
                quote!(open_mut),
                quote_spanned!(span=> &mut),
            ),
        };
        if let Access::Take = self.access {
            step(each(&|it| quote!(#it.into_inner())));
        } else {
            step(each(&|it| quote!(#private::#lend(#it))));
            match self.lifetime().filter(|lifetime| kept.contains(lifetime)).map(region) {
                Some(region) => step(each(&|it| quote!(#region.#extend(#it)))),
                None => step(self.map(
                    quote_spanned!(span=> #borrow #name),
                    |it| quote_spanned!(span=> #borrow **#it),
                )),
            }
        }
        if let Some(region) = proxied::lifetime_of(&self.ty).map(region) {
            let (ty, erased) = (&self.ty, proxied::erased(&self.ty));
            step(each(&|it| quote!(#region.#open::<#ty, #erased, _>(#it))));
        }
        statements
    }

    /// `change` of `value`, or of what is in it if it is an `Option`.
    fn map(&self, value: TokenStream, change: impl Fn(&TokenStream) -> TokenStream) -> TokenStream {
        if !self.is_optional {
            return change(&value);
        }
        let (option, inner) = (quote!(::core::option::Option), local("inner"));
        let changed = change(&quote!(#inner));
        quote!(match #value {
            #option::Some(#inner) => #option::Some(#changed),
            #option::None => #option::None,
        })
    }
}
