//! A builder's method returns its `&mut self`, and so does the proxy's. Nothing crosses in its place.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{GenericArgument, PathArguments, ReceiverKind, ReturnType, Signature, Type, parse_quote};

use crate::hygiene::local;
use crate::types;

#[derive(Clone, Copy)]
pub enum Chaining {
    /// `&mut Self`
    Plain,
    /// `Result<&mut Self, E>`
    Fallible,
}

impl Chaining {
    pub fn of(sig: &Signature, self_ty: &Type) -> Option<Self> {
        let ReceiverKind::Reference(_, _, Some(_)) = sig.receiver()?.kind else { return None };
        let output = types::output(&sig.output);
        let ok = types::ok_type(&output);
        let Type::Reference(result) = types::peel(ok.unwrap_or(&output)) else { return None };
        let referent = result.elem.to_token_stream().to_string();
        let is_self = referent == "Self" || referent == self_ty.to_token_stream().to_string();
        let chaining = if ok.is_some() { Self::Fallible } else { Self::Plain };
        (is_self && result.mutability.is_some()).then_some(chaining)
    }

    /// The result type of `sig`, with `receiver` in the place of the reference.
    pub fn output(self, sig: &Signature, receiver: Type) -> ReturnType {
        let Self::Fallible = self else { return parse_quote!(-> #receiver) };
        let mut output = types::peel(&types::output(&sig.output)).clone();
        if let Type::Path(result) = &mut output
            && let Some(PathArguments::AngleBracketed(list)) =
                result.path.segments.last_mut().map(|last| &mut last.arguments)
            && let Some(ok) = list.args.iter_mut().find(|it| matches!(it, GenericArgument::Type(_)))
        {
            *ok = GenericArgument::Type(receiver);
        }
        parse_quote!(-> #output)
    }

    /// Makes the guest's `call`, and drops the reference that it returns.
    pub fn in_guest(self, call: TokenStream, private: &TokenStream) -> TokenStream {
        let (this, before, returned) = (local("self"), local("before"), local("returned"));
        let check = quote!(#private::assert_receiver(#before, #returned));
        let checked = match self {
            Self::Plain => check,
            Self::Fallible => quote!(::core::result::Result::map(#returned, |#returned| #check)),
        };
        quote!({
            let #before = ::core::ptr::from_ref(&*#this);
            let #returned = #call;
            #checked
        })
    }

    /// Puts the host's `this` back in the guest's `result`.
    pub fn in_host(self, result: &impl ToTokens, this: &impl ToTokens) -> TokenStream {
        match self {
            Self::Plain => quote!(#this),
            Self::Fallible => quote!(::core::result::Result::map(#result, move |()| #this)),
        }
    }
}
