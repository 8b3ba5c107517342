//! An `impl` block stays as it is, and gains a proxy type whose methods run it in the guest.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, FnArg, ImplItem, ImplItemFn, ItemImpl, Receiver, ReceiverKind, Result,
    ReturnType, Safety, Signature, Type, parse_quote,
};

use super::module::is_visible;
use super::proxied::Proxied;
use crate::call::{self, Argument, Call, OnFault};
use crate::hygiene::{at, local};
use crate::options::Options;
use crate::types::referent;
use crate::{lost_writes, types, valid, warning};

pub fn expand(options: Result<Options>, block: &ItemImpl) -> Result<TokenStream> {
    valid::impl_block(block)?;
    let Some(segment) = types::last_segment(&block.self_ty) else {
        return Err(Error::new_spanned(&block.self_ty, "only a named type can have a proxy"));
    };
    // The proxy exists even if the options are wrong, or each of its uses would be an error too.
    let error = options.as_ref().err().map(Error::to_compile_error);
    let mut options = options.unwrap_or_default();
    options.is_in_argument |= interface(block).iter().any(|it| options.is_in_argument_of(&it.sig));
    let type_name = segment.ident.unraw();
    let default_name = format_ident!("{type_name}Proxy", span = segment.ident.span());
    let proxy = Proxy {
        options: &options,
        type_name,
        proxied: Proxied {
            sandgate: options.sandgate(),
            self_ty: &block.self_ty,
            others: options.proxies.as_deref().unwrap_or_default(),
        },
        stubs_only: error.is_some(),
    };
    let items = proxy.items(options.proxy.as_ref().unwrap_or(&default_name), block);
    let block = allow_unused_sandbox(&options, block.clone());
    Ok(quote!(#error #block #items))
}

/// The argument that `in` names is there for the proxy, even if the method has no use for it.
fn allow_unused_sandbox(options: &Options, mut block: ItemImpl) -> ItemImpl {
    for item in &mut block.items {
        let ImplItem::Fn(function) = item else { continue };
        let sandbox = function.sig.inputs.iter_mut().find(|input| options.is_in_input(input));
        if let Some(FnArg::Typed(typed)) = sandbox {
            typed.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
    }
    block
}

struct Proxy<'a> {
    options: &'a Options,
    type_name: Ident,
    proxied: Proxied<'a>,
    stubs_only: bool,
}

/// The block's functions that have a visibility, or all if none has.
fn interface(block: &ItemImpl) -> Vec<&ImplItemFn> {
    let functions = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(function) => Some(function),
        _ => None,
    });
    let (visible, private): (Vec<_>, _) = functions.partition(|function| is_visible(&function.vis));
    if visible.is_empty() { private } else { visible }
}

impl Proxy<'_> {
    fn items(&self, name: &Ident, block: &ItemImpl) -> TokenStream {
        let Proxied { sandgate, self_ty, .. } = &self.proxied;
        let functions = interface(block);
        let methods = functions.iter().map(|function| self.method(function));
        let warnings = functions.iter().map(|function| self.warnings(block, function));

        let mut generics = block.generics.clone();
        for parameter in block.generics.type_params().map(|parameter| &parameter.ident) {
            generics.make_where_clause().predicates.push(parse_quote!(#parameter: 'static));
        }
        let (parameters, arguments, bounds) = generics.split_for_impl();
        let (proxy, handle) = (quote!(#name #arguments), self.proxied.handle_of(self_ty));
        let doc = format!("The host's side of a `{}` that lives in a sandbox.", self.type_name);
        let label = name.unraw().to_string();
        // The proxy is `pub` because it must be as visible as the type, which is not known here.
        quote! {
            #(#warnings)*

            #[doc = #doc]
            pub struct #name #parameters (#handle) #bounds;

            impl #parameters #proxy #bounds {
                #(#methods)*
            }

            impl #parameters #sandgate::__private::Proxied for #self_ty #bounds {
                type Proxy = #proxy;
            }

            impl #parameters ::core::convert::From<#handle> for #proxy #bounds {
                fn from(handle: #handle) -> Self {
                    Self(handle)
                }
            }

            impl #parameters ::core::convert::From<#proxy> for #handle #bounds {
                fn from(proxy: #proxy) -> Self {
                    proxy.0
                }
            }

            impl #parameters ::core::convert::AsRef<#handle> for #proxy #bounds {
                fn as_ref(&self) -> &#handle {
                    &self.0
                }
            }

            impl #parameters ::core::fmt::Debug for #proxy #bounds {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(#label).finish_non_exhaustive()
                }
            }
        }
    }

    /// They stand outside the proxy's methods, which allow what is deprecated.
    fn warnings(&self, block: &ItemImpl, function: &ImplItemFn) -> TokenStream {
        let conditions: Vec<_> =
            warning::conditions(&block.attrs).chain(warning::conditions(&function.attrs)).collect();
        let warnings = lost_writes::warnings(&function.sig, &|ty| self.proxied.contains(ty));
        warnings.iter().map(|warning| quote!(#(#conditions)* #warning)).collect()
    }

    fn method(&self, function: &ImplItemFn) -> TokenStream {
        let mut guest_sig = function.sig.clone();
        self.proxied.spell_out_self(&mut guest_sig);
        call::name_arguments(&mut guest_sig);
        let host_sig = self.host_signature(&guest_sig);
        let body = match valid::method(&function.sig).and_then(|()| self.body(guest_sig, &host_sig))
        {
            Ok(_) if self.stubs_only => quote!(loop {}),
            Ok(body) => body,
            Err(error) => error.into_compile_error(),
        };
        let attrs = function.attrs.iter().filter(|attr| applies_to_proxy(attr));
        let vis = &function.vis;
        quote!(#(#attrs)* #[allow(deprecated)] #vis #host_sig { #body })
    }

    fn host_signature(&self, guest_sig: &Signature) -> Signature {
        let proxied = &self.proxied;
        let mut sig = guest_sig.clone();
        for input in &mut sig.inputs {
            match input {
                FnArg::Receiver(receiver) => {
                    receiver.mutability = None;
                    if let ReceiverKind::Typed(_, ty) = &mut receiver.kind {
                        if proxied.contains(referent(ty)) {
                            self.use_proxy(ty);
                        } else {
                            // `receiver_type` refuses it, and the stub needs one that compiles.
                            receiver.kind = ReceiverKind::Value;
                        }
                    }
                }
                FnArg::Typed(typed) => self.use_proxy(&mut typed.ty),
            }
        }
        if let ReturnType::Type(_, ty) = &mut sig.output {
            **ty = proxied.map_type(ty, &|part| proxied.proxy_of(part));
        }
        sig
    }

    fn use_proxy(&self, argument: &mut Type) {
        match types::peel(argument).clone() {
            Type::Reference(mut reference) if self.proxied.contains(&reference.elem) => {
                *reference.elem = self.proxied.proxy_of(&reference.elem);
                *argument = Type::Reference(reference);
            }
            ty if self.proxied.contains(&ty) => *argument = self.proxied.proxy_of(&ty),
            _ => {}
        }
    }

    fn body(&self, mut sig: Signature, host_sig: &Signature) -> Result<TokenStream> {
        let Proxy { options, proxied, .. } = self;
        let mut operands = Vec::new();
        if let Some(receiver) = sig.receiver() {
            let (this, ty) = (&receiver.self_token, self.receiver_type(receiver)?);
            operands.push(self.operand(quote!(#this), local("self"), ty));
        }
        for (name, written) in call::name_arguments(&mut sig) {
            operands.push(self.operand(quote!(#name), name, *written.ty));
        }

        let output = types::output(&sig.output);
        let sandgate = &proxied.sandgate;
        let result = self.guest_call(&sig, &operands);
        let to_handles = proxied.map_value(&output, &result, &quote!(#sandgate::Handle::new));
        let result = to_handles.unwrap_or(result);
        let call = Call {
            options,
            name: format!("{}::{}", self.type_name, sig.ident.unraw()),
            sig: &sig,
            arguments: operands.into_iter().map(|operand| operand.argument).collect(),
            output: proxied.map_type(&output, &|part| proxied.handle_of(part)),
            body: quote!({ #result }),
        };

        let (mut outcome, reply) = (call.outcome(), local("reply"));
        let from = quote!(::core::convert::From::from);
        if let Some(to_proxies) = proxied.map_value(&output, &quote!(#reply), &from) {
            outcome = quote!(::core::result::Result::map(#outcome, |#reply| #to_proxies));
        }
        let host_output = types::output(&host_sig.output);
        Ok(OnFault::of_attribute(options).settle(options, outcome, &host_output))
    }

    fn receiver_type(&self, receiver: &Receiver) -> Result<Type> {
        let self_ty = self.proxied.self_ty;
        match &receiver.kind {
            ReceiverKind::Value => Ok(self_ty.clone()),
            ReceiverKind::Reference(_, _, mutability) => Ok(parse_quote!(&#mutability #self_ty)),
            ReceiverKind::Typed(_, ty) if self.proxied.contains(referent(ty)) => Ok((**ty).clone()),
            _ => {
                let message = "a proxy's method takes `self`, `&self` or `&mut self`";
                Err(Error::new_spanned(receiver.self_token, message))
            }
        }
    }

    /// How the host's `value` reaches the method's parameter of type `ty`, by way of `name`.
    fn operand(&self, value: TokenStream, name: Ident, ty: Type) -> Operand {
        if !self.proxied.contains(referent(&ty)) {
            return Operand { argument: Argument::named(&name, ty), access: Access::Direct };
        }
        let handle = self.proxied.handle_of(referent(&ty));
        let (host, ty, access) = match types::peel(&ty) {
            Type::Reference(reference) => (
                quote!(::core::convert::AsRef::<#handle>::as_ref(&*#value)),
                parse_quote!(&#handle),
                if reference.mutability.is_some() { Access::BorrowMut } else { Access::Borrow },
            ),
            _ => (quote!(::core::convert::Into::<#handle>::into(#value)), handle, Access::Take),
        };
        Operand { argument: Argument { host, ..Argument::named(&name, ty) }, access }
    }

    /// Calls the original method, with each handle opened around the call.
    fn guest_call(&self, sig: &Signature, operands: &[Operand]) -> TokenStream {
        let (self_ty, method) = (self.proxied.self_ty, &sig.ident);
        let generics = call::generic_arguments(sig);
        let values = operands.iter().map(|Operand { argument, access }| {
            let name = &argument.guest;
            match access {
                Access::Take => quote!(#name.into_inner()),
                Access::Direct | Access::Borrow | Access::BorrowMut => quote!(#name),
            }
        });
        let mut result =
            quote_spanned!(at(method)=> <#self_ty>::#method::<#(#generics),*>(#(#values),*));
        if let Safety::Unsafe(_) = sig.safety {
            result = quote!((unsafe { #result }));
        }
        if sig.asyncness.is_some() {
            result = call::block_on(self.options, result);
        }
        for Operand { argument: Argument { guest: name, .. }, access } in operands {
            match access {
                Access::Borrow => result = quote!(#name.with_ref(|#name| #result)),
                Access::BorrowMut => result = quote!(#name.with(|#name| #result)),
                Access::Direct | Access::Take => {}
            }
        }
        result
    }
}

struct Operand {
    argument: Argument,
    access: Access,
}

/// How the guest gets a method's parameter from what crossed.
enum Access {
    Direct,
    Borrow,
    BorrowMut,
    Take,
}

fn applies_to_proxy(attr: &Attribute) -> bool {
    let names = ["allow", "cfg", "deprecated", "doc", "must_use"];
    let is_outer = matches!(attr.style, syn::AttrStyle::Outer);
    is_outer && names.iter().any(|name| attr.path().is_ident(name))
}
