//! A function keeps its signature, and its body moves into the guest.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::{Expr, Result, Type, parse_quote};

use crate::call::{self, Argument, Call, OnFault};
use crate::function::Function;
use crate::hygiene;
use crate::lifetimes::Free;
use crate::options::Options;
use crate::{async_callback, lost_writes, types, valid};

pub fn attribute(options: &Options, function: Function) -> Result<TokenStream> {
    valid::function(&function.sig)?;
    valid::body(&function.sig, &function.body)?;
    Ok(expand(options, function, &OnFault::of_attribute(options), None))
}

/// `globals` gives the statics that travel with the call, as the facades' `Globals`.
pub fn expand(
    options: &Options,
    function: Function,
    on_fault: &OnFault,
    globals: Option<&Expr>,
) -> TokenStream {
    let Function { outer_attrs, vis, mut sig, inner_attrs, body } = function;
    let output = types::output(&sig.output);
    let warnings =
        [lost_writes::warnings(&sig, &|_| false), async_callback::warnings(&sig)].concat();
    let free = Free::named_in(&body, &sig);
    let proofs = free.proofs(&sig, &options.sandgate());
    let is_free = |ty: &Type| match types::peel(ty) {
        Type::Reference(reference) => reference.lifetime.iter().any(|own| free.contains(own)),
        _ => false,
    };
    let arguments = call::name_arguments(&mut sig).into_iter().map(|(name, written)| Argument {
        attrs: written.attrs,
        guest: written.pat.to_token_stream(),
        is_shortened: !is_free(&written.ty),
        ..Argument::named(&name, *written.ty)
    });
    // The user's own braces would be linted as needless, once nested in another block.
    let statements = body.stream();
    let mut call = Call {
        options,
        name: sig.ident.unraw().to_string(),
        sig: &sig,
        arguments: arguments.collect(),
        output: output.clone(),
        body: quote_spanned!(hygiene::at(&body)=> { #statements }),
    };
    if sig.asyncness.is_some() {
        let body = call.body;
        // An async block has no declared type. Its first `return` gives it one, so that later
        // ones coerce as they would in the function.
        let future = quote_spanned! {Span::mixed_site()=>
            async move {
                if let ::core::option::Option::Some(__never) = ::core::option::Option::None::<#output> {
                    return __never;
                }
                #body
            }
        };
        let result = call::block_on(options, future);
        call.body = quote!({ #result });
    }
    let outcome = match globals {
        Some(globals) => with_globals(call, globals),
        None => call.outcome(),
    };
    let statements = on_fault.settle(options, outcome, &output);
    // With the user's braces the function is the user's, and lints such as `dead_code` apply.
    let block =
        quote_spanned!(body.span()=> { #(#inner_attrs)* #(#warnings)* #proofs #statements });
    quote!(#(#outer_attrs)* #vis #sig #block)
}

/// Sends the statics' values as one more `&mut` argument.
fn with_globals(mut call: Call, globals: &Expr) -> TokenStream {
    let [lent, values, installed] = ["lent", "values", "installed"].map(hygiene::local);
    call.arguments.push(Argument {
        host: quote!(#lent.values()),
        ..Argument::named(&values, parse_quote!(&mut _))
    });
    let body = call.body;
    call.body = quote!({ let #installed = #globals.install(#values); #body });
    let outcome = call.outcome();
    quote!({ let mut #lent = #globals.lend(); #outcome })
}
