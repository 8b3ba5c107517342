//! Writes the guest's call of the real method.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{FnArg, Receiver, Safety, Signature, parse_quote};

use super::block::{Method, Source};
use super::method::applies_to_proxy;
use super::views::Views;
use super::{Proxy, listed};
use crate::hygiene::at;
use crate::{call, types};

impl Proxy<'_> {
    /// Calls the real method, and copies what it lends. `sig` has the copy as its result.
    pub(super) fn call_and_copy(
        &self,
        method: &Method,
        sig: &Signature,
        names: &[Ident],
    ) -> TokenStream {
        let mut written = method.sig.clone();
        self.proxied.spell_out_self(&mut written);
        let output = types::output(&written.output);
        let copied = Views { proxied: &self.proxied, sig: &method.sig }.copy(&output, || {
            let lent = types::inferred(&output);
            let lending = Signature { output: parse_quote!(-> #lent), ..sig.clone() };
            self.guest_call(method, &lending, names)
        });
        copied.unwrap_or_else(|| self.guest_call(method, sig, names))
    }

    /// Calls the real method. `names` are its receiver, if it has one, and its arguments.
    pub(super) fn guest_call(
        &self,
        method: &Method,
        sig: &Signature,
        names: &[Ident],
    ) -> TokenStream {
        let (self_ty, name, span) = (self.proxied.self_ty, &sig.ident, at(&sig.ident));
        let generics = call::generic_arguments(sig);
        let mut definition = None;
        let mut call = match &method.source {
            Source::Inherent => {
                quote_spanned!(span=> <#self_ty>::#name::<#(#generics),*>(#(#names),*))
            }
            Source::Added(body) => {
                // Under another name, so that the body can call the method that it stands in for.
                let name = format_ident!("__{}", name.unraw(), span = span);
                definition = Some(self.extension(method, &name, body));
                quote_spanned!(span=> <#self_ty>::#name::<#(#generics),*>(#(#names),*))
            }
            Source::Listed => {
                // The real method knows nothing of sandboxes.
                let inputs = names.iter().zip(&method.sig.inputs);
                let inputs = inputs.filter(|(name, _)| !self.options.is_in(name));
                let mut names = inputs.map(|(name, input)| listed::argument(name, input));
                // Method syntax also finds those of a trait, or behind `Deref`.
                match sig.receiver().and_then(|_| names.next()) {
                    Some(this) => quote_spanned!(span=> #this.#name(#(#names),*)),
                    None => quote_spanned!(span=> <#self_ty>::#name(#(#names),*)),
                }
            }
        };
        if let Safety::Unsafe(_) = sig.safety {
            call = quote!((unsafe { #call }));
        }
        if sig.asyncness.is_some() {
            call = call::block_on(self.options, call);
        }
        match method.source {
            Source::Listed => listed::convert(call, &types::output(&sig.output), &self.proxied),
            _ => quote!({ #definition #call }),
        }
    }

    /// Gives another crate's type a method with this name and body.
    fn extension(&self, method: &Method, name: &Ident, body: &syn::Block) -> TokenStream {
        let mut sig = Signature { ident: name.clone(), ..method.sig.clone() };
        if let Some(FnArg::Typed(sandbox)) =
            sig.inputs.iter_mut().find(|it| self.options.is_in_input(it))
        {
            sandbox.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
        let mut declared = sig.clone();
        self.proxied.spell_out_self(&mut declared);
        call::name_arguments(&mut declared);
        if let Some(FnArg::Receiver(receiver)) = declared.inputs.first_mut() {
            let written = sig.receiver().expect("it is a copy").clone();
            *receiver = Receiver { mutability: None, ..written };
        }
        let attrs = method.attrs.iter().filter(|attr| !applies_to_proxy(attr));
        let (parameters, arguments, bounds) = self.block.generics.split_for_impl();
        let self_ty = self.proxied.self_ty;
        quote! {
            trait __Extension #parameters: ::core::marker::Sized #bounds {
                #declared;
            }

            impl #parameters __Extension #arguments for #self_ty #bounds {
                #(#attrs)* #sig #body
            }
        }
    }
}
