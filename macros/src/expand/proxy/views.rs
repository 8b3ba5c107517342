//! Text and slices that a method lends. The proxy's method returns a copy.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Lifetime, ReturnType, Signature, Type, parse_quote};

use super::parts::Parts;
use super::proxied::{Proxied, lifetime_of};
use crate::hygiene::{at, local};
use crate::{tokens, types};

#[derive(Clone)]
pub struct Views<'a> {
    pub proxied: &'a Proxied<'a>,
    /// The method, as it is written.
    pub sig: &'a Signature,
}

impl Views<'_> {
    /// Puts each view's owned type in its place.
    pub fn own(&self, output: &mut ReturnType) {
        if let ReturnType::Type(_, ty) = output {
            **ty = self.map_type(ty, &mut |view| self.owned(view).expect("it is wanted"));
        }
    }

    /// The guest's `call`, which gives an `output`, with each view copied. `None` if it has none.
    pub fn copy(&self, output: &Type, call: impl FnOnce() -> TokenStream) -> Option<TokenStream> {
        let lent = local("lent");
        let copy = |view: &Type, value: &TokenStream| match view {
            Type::Reference(_) => {
                quote_spanned!(at(view)=> ::std::borrow::ToOwned::to_owned(#value))
            }
            _ => quote_spanned!(at(view)=> ::std::borrow::Cow::into_owned(#value)),
        };
        let copied = self.map_value(output, &quote!(#lent), &copy)?;
        let call = call();
        Some(quote!(match #call { #lent => #copied }))
    }

    fn is_lent_for(&self, lifetime: &Lifetime) -> bool {
        let is_own = self.sig.generics.lifetimes().any(|own| own.lifetime.ident == lifetime.ident);
        !is_own || tokens::lifetimes(&self.sig.inputs).iter().any(|name| lifetime.ident == name)
    }

    fn owned(&self, view: &Type) -> Option<Type> {
        let viewed = match types::peel(view) {
            Type::Reference(it) if it.mutability.is_none() => &*it.elem,
            // A `Cow` that cannot borrow from the call crosses as it is.
            _ if lifetime_of(view).is_some_and(|it| self.is_lent_for(it)) => {
                types::only_argument(view, "Cow")?
            }
            _ => return None,
        };
        if let Type::Slice(slice) = types::peel(viewed) {
            let item = &slice.elem;
            return (!self.proxied.contains(item)).then(|| parse_quote!(::std::vec::Vec<#item>));
        }
        match &*types::last_segment(viewed)?.ident.to_string() {
            "str" => Some(parse_quote!(::std::string::String)),
            "CStr" => Some(parse_quote!(::std::ffi::CString)),
            "OsStr" => Some(parse_quote!(::std::ffi::OsString)),
            "Path" => Some(parse_quote!(::std::path::PathBuf)),
            _ => None,
        }
    }
}

impl Parts for Views<'_> {
    fn is_wanted(&self, ty: &Type) -> bool {
        self.owned(ty).is_some()
    }
}
