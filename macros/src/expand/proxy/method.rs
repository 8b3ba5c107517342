//! Writes one method of a proxy.

use proc_macro2::{Ident, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, FnArg, Receiver, ReceiverKind, Result, ReturnType, Signature, Type,
    parse_quote,
};

use super::block::Method;
use super::borrows::{Kept, region};
use super::chaining::Chaining;
use super::operand::{Access, Operand};
use super::parts::Parts;
use super::views::Views;
use super::{Proxy, proxied, unfit};
use crate::call::{self, Argument, Call, OnFault};
use crate::hygiene::{at, local};
use crate::{types, valid, warning};

impl Proxy<'_> {
    pub(super) fn method(&self, method: &Method) -> TokenStream {
        let mut sig = Signature { constness: None, ..method.sig.clone() };
        let chaining = Chaining::of(&sig, self.proxied.self_ty);
        if let Some(chaining) = chaining {
            sig.output = chaining.output(&sig, parse_quote!(()));
        }
        Views { proxied: &self.proxied, sig: &method.sig }.own(&mut sig.output);
        let crosses = valid::method(&sig);
        self.proxied.spell_out_self(&mut sig);
        let crosses = unfit::check(&sig, &self.proxied).and(crosses);
        call::name_arguments(&mut sig);
        let receiver = self.spell_out_receiver(&mut sig);
        let kept = Kept::name_in(&mut sig, &self.proxied);
        let mut host_sig = self.host_signature(&sig);
        if let Some(chaining) = chaining {
            host_sig.output = chaining.output(&sig, parse_quote!(&mut Self));
        }
        let mut proof = None;
        let body = match crosses.and(receiver).and(kept) {
            Ok(_) if self.stubs_only => quote!(loop {}),
            Ok(kept) => {
                let conditions = warning::conditions(&method.attrs);
                proof = kept
                    .proof(&host_sig, &self.proxied, &sig)
                    .map(|it| quote!(#(#conditions)* #it));
                let outcome = self.outcome(method, sig, &kept, chaining);
                let output = types::output(&host_sig.output);
                OnFault::of_attribute(self.options).settle(self.options, outcome, &output)
            }
            Err(error) => error.into_compile_error(),
        };
        let attrs = method.attrs.iter().filter(|attr| applies_to_proxy(attr));
        let vis = &method.vis;
        quote!(#(#attrs)* #[allow(deprecated)] #vis #host_sig { #body } #proof)
    }

    /// Turns `&self` into `self: &Type`, which is an operand like any other.
    fn spell_out_receiver(&self, sig: &mut Signature) -> Result<()> {
        let Some(FnArg::Receiver(receiver)) = sig.inputs.first_mut() else { return Ok(()) };
        let self_ty = self.proxied.self_ty;
        let ty = match &receiver.kind {
            ReceiverKind::Value => Some(self_ty.clone()),
            ReceiverKind::Reference(_, lifetime, mutability) => {
                Some(parse_quote!(&#lifetime #mutability #self_ty))
            }
            ReceiverKind::Typed(_, ty) if self.proxied.contains(types::referent(ty)) => {
                Some((**ty).clone())
            }
            _ => None,
        };
        let message = "a proxy's method takes `self`, `&self` or `&mut self`";
        let checked =
            ty.as_ref().map(drop).ok_or_else(|| Error::new_spanned(receiver.self_token, message));
        // The stub of a refused method needs a receiver that compiles.
        let ty = ty.unwrap_or_else(|| self_ty.clone());
        (receiver.mutability, receiver.kind) =
            (None, ReceiverKind::Typed(parse_quote!(:), Box::new(ty)));
        checked
    }

    fn host_signature(&self, guest_sig: &Signature) -> Signature {
        let proxied = &self.proxied;
        let mut sig = guest_sig.clone();
        for input in &mut sig.inputs {
            match input {
                FnArg::Receiver(receiver) => {
                    receiver.kind = match self.receiver(receiver).access {
                        Access::Take => ReceiverKind::Value,
                        Access::Borrow { lifetime, is_mutable } => ReceiverKind::Reference(
                            parse_quote!(&),
                            lifetime,
                            is_mutable.then(|| parse_quote!(mut)),
                        ),
                    }
                }
                FnArg::Typed(typed) => {
                    if let Some(operand) = Operand::of(&typed.ty, proxied) {
                        *typed.ty = operand.around(&proxied.proxy_of(&operand.ty));
                    }
                }
            }
        }
        if let ReturnType::Type(_, ty) = &mut sig.output {
            **ty = proxied.map_type(ty, &mut |part| proxied.proxy_of(part));
        }
        sig
    }

    fn receiver(&self, receiver: &Receiver) -> Operand {
        let ReceiverKind::Typed(_, ty) = &receiver.kind else { unreachable!("it is spelled out") };
        Operand::of(ty, &self.proxied).expect("a receiver is of the block's type")
    }

    /// An expression of type `Result<Output, Fault>`, with the host's output.
    fn outcome(
        &self,
        method: &Method,
        mut sig: Signature,
        kept: &Kept,
        chaining: Option<Chaining>,
    ) -> TokenStream {
        let Proxy { options, proxied, .. } = self;
        let (sandgate, private) = (&proxied.sandgate, self.private());
        let output = types::output(&sig.output);
        let reply = proxied.map_type(&output, &mut |part| proxied.handle_of(part));

        let (mut arguments, mut statements) = (Vec::new(), kept.regions(&reply, &private));
        let span = at(&sig.ident);
        let mut add_operand = |operand: Operand, value: TokenStream, name: &Ident| {
            statements.extend(operand.open(name, kept, &private, span));
            let (host, ty) = operand.handle(value, proxied);
            Argument { host, ..Argument::named(name, ty) }
        };
        let mut names = Vec::new();
        if let Some(receiver) = sig.receiver() {
            let this = receiver.self_token.to_token_stream();
            arguments.push(add_operand(self.receiver(receiver), this, &local("self")));
            names.push(local("self"));
        }
        for (name, written) in call::name_arguments(&mut sig) {
            arguments.push(match Operand::of(&written.ty, proxied) {
                Some(operand) => add_operand(operand, quote!(#name), &name),
                None => Argument::named(&name, *written.ty),
            });
            names.push(name);
        }

        let result = local("result");
        let value = match chaining {
            None => self.call_and_copy(method, &sig, &names),
            Some(chaining) => {
                let self_ty = proxied.self_ty;
                let output = chaining.output(&sig, parse_quote!(&mut #self_ty));
                let call = self.guest_call(method, &Signature { output, ..sig.clone() }, &names);
                chaining.in_guest(call, &private)
            }
        };
        let to_handle = |ty: &Type, value: &TokenStream| match proxied::lifetime_of(ty).map(region)
        {
            Some(region) => {
                let erased = proxied::erased(ty);
                quote!(#private::keep(#region.keep::<#ty, #erased, _>(#value)))
            }
            None => quote!(#sandgate::Handle::new(#value)),
        };
        let to_handles = proxied.map_value(&output, &quote!(#result), &to_handle);
        let to_handles = to_handles.unwrap_or_else(|| quote!(#result));
        let call = Call {
            options,
            name: format!("{}::{}", self.block.type_name, sig.ident.unraw()),
            sig: &sig,
            arguments,
            output: reply,
            body: quote!({
                #statements
                let #result = #value;
                #to_handles
            }),
        };

        let outcome = call.outcome();
        let to_proxy = |ty: &Type, value: &TokenStream| {
            let conversions = proxied.conversions(ty);
            quote!(#conversions::from_handle(#value))
        };
        let for_caller = match chaining.zip(sig.receiver()) {
            Some((chaining, receiver)) => Some(chaining.in_host(&result, &receiver.self_token)),
            None => proxied.map_value(&output, &quote!(#result), &to_proxy),
        };
        match for_caller {
            Some(mapped) => quote!(::core::result::Result::map(#outcome, move |#result| #mapped)),
            None => outcome,
        }
    }
}

pub(super) fn applies_to_proxy(attr: &Attribute) -> bool {
    let names = ["allow", "cfg", "deprecated", "doc", "must_use"];
    let is_outer = matches!(attr.style, syn::AttrStyle::Outer);
    is_outer && names.iter().any(|name| attr.path().is_ident(name))
}
