//! Writes the constant that says which sandbox a function runs in.
//!
//! A sandboxed module defines such a constant under a fixed name, and a function without `in` looks
//! for that name around itself. So it finds the module's sandbox even where the module's own
//! expansion cannot see the function, as in the output of a macro.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, FnArg, Item, Pat, Signature, parse_quote};

use crate::hygiene::at;
use crate::options::Options;

impl Options {
    /// Whether `in` names this argument.
    pub fn is_in(&self, argument: &dyn ToTokens) -> bool {
        let Some(Expr::Path(place)) = self.sandbox.as_ref().map(peel) else { return false };
        place.path.get_ident().is_some_and(|name| *name == argument.to_token_stream().to_string())
    }

    /// Whether `in` names an argument of this function.
    pub fn is_in_argument_of(&self, sig: &Signature) -> bool {
        sig.inputs.iter().any(|input| self.is_in_input(input))
    }

    pub fn is_in_input(&self, input: &FnArg) -> bool {
        let FnArg::Typed(typed) = input else { return false };
        matches!(&*typed.pat, Pat::Ident(pattern) if self.is_in(&pattern.ident))
    }
}

/// The name of a module's constant.
pub fn name() -> Ident {
    Ident::new("__SANDGATE_PLACE", Span::call_site())
}

/// Gives a module the constant of its parent.
pub fn import() -> Item {
    let name = name();
    parse_quote!(use super::#name;)
}

/// The place that `options` name, or else that of the module `scope`, or else the default.
pub fn expression(options: &Options, scope: TokenStream) -> TokenStream {
    let (sandgate, name) = (options.sandgate(), name());
    let Some(place) = &options.sandbox else {
        let default = of_handles(options);
        // The inner import shadows the outer constant if the module has the name.
        return quote!({
            const #name: #sandgate::__private::Place = #default;
            {
                use #scope::*;
                #name
            }
        });
    };
    let is_computed = match peel(place) {
        _ if options.is_constant => quote!(false),
        Expr::Path(_) => quote_spanned!(at(place)=> #sandgate::__private::is_computed(&#place)),
        _ => quote!(true),
    };
    new(options, quote_spanned!(at(place)=> &#place), is_computed, &quote!(#place).to_string())
}

/// The place of a function's handles, and without any the crate's default.
pub fn of_handles(options: &Options) -> TokenStream {
    let sandgate = options.sandgate();
    let default = new(options, quote!(#sandgate::default_sandbox!()), quote!(false), "");
    quote!(#sandgate::__private::Place::after_handles(#default))
}

fn new(
    options: &Options,
    sandbox: TokenStream,
    is_computed: TokenStream,
    text: &str,
) -> TokenStream {
    let sandgate = options.sandgate();
    quote!({
        #[inline]
        fn __sandbox() -> &'static #sandgate::Sandbox {
            #sandbox
        }
        #[inline]
        fn __is_computed() -> ::core::primitive::bool {
            #is_computed
        }
        let __text = ::core::concat!(::core::file!(), ::core::module_path!(), " ", #text);
        #sandgate::__private::Place::new(__sandbox, __is_computed, __text)
    })
}

/// Looks through parentheses, and through the invisible group around a macro's `$e:expr`.
pub fn peel(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => peel(&group.expr),
        Expr::Paren(paren) => peel(&paren.expr),
        _ => expr,
    }
}
