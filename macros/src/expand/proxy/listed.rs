//! Writes the conversions between the types that a list gives and those of the real method.

use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::{FnArg, Type};

use super::parts::collect;
use super::proxied::Proxied;
use crate::hygiene::{at, local};
use crate::{tokens, types};

/// What the real method gets for the argument `name`. An argument is converted only if it is marked
/// `#[into]`, since a generic method could not say into what.
pub fn argument(name: &Ident, input: &FnArg) -> TokenStream {
    let ty = match input {
        FnArg::Typed(typed) if typed.attrs.iter().any(|it| it.path().is_ident("into")) => &typed.ty,
        _ => return quote!(#name),
    };
    let into = quote_spanned!(at(ty)=> ::core::convert::Into::into);
    match types::peel(ty) {
        Type::Reference(_) => quote_spanned!(at(ty)=> &#into(#name)),
        _ if types::is_named(ty, &["Option"]) => quote!(::core::option::Option::map(#name, #into)),
        _ => quote_spanned!(at(ty)=> #into(#name)),
    }
}

/// An expression of type `listed`, for the `real` result.
pub fn convert(real: TokenStream, listed: &Type, proxied: &Proxied) -> TokenStream {
    let sandgate = &proxied.sandgate;
    let module = quote!(#sandgate::__private::listed);
    let (name, conversion) = (local("real"), Conversion { module: &module, proxied });
    let converted = conversion.of(&quote!(#name), listed);
    quote!(match #real {
        #name => {
            use #module::{Adapted as _, ByInto as _, Never as _, OtherShape as _, Same as _};
            #converted
        }
    })
}

struct Conversion<'a> {
    module: &'a TokenStream,
    proxied: &'a Proxied<'a>,
}

impl Conversion<'_> {
    /// Takes the value apart as far as the spelling of `ty` goes. `value` is a plain name.
    fn of(&self, value: &TokenStream, ty: &Type) -> TokenStream {
        let (module, span, inner) = (self.module, at(ty), local("inner"));
        let of_inner = |ty| self.of(&quote!(#inner), ty);
        let payload = |name| types::arguments(ty).next().filter(|_| types::is_named(ty, &[name]));
        if self.proxied.contains(ty) {
            self.whole(value, quote!(#ty), ty, false)
        } else if let Some(ok) = types::ok_type(ty).map(of_inner) {
            let error =
                self.whole(&quote!(#inner), quote!(<#ty as #module::Fallible>::Error), ty, true);
            quote_spanned!(span=> match #module::Real(#value).into_result() {
                ::core::result::Result::Ok(#inner) => ::core::result::Result::Ok(#ok),
                ::core::result::Result::Err(#inner) => ::core::result::Result::Err(#error),
            })
        } else if let Some(some) = payload("Option").map(of_inner) {
            quote_spanned!(span=> ::core::option::Option::map(#value, |#inner| #some))
        } else if let Some(item) = payload("Vec").map(of_inner) {
            collect(quote_spanned!(span=> #module::Real(#value).into_items()), &inner, item)
        } else if let Type::Tuple(tuple) = types::peel(ty)
            && !tuple.elems.is_empty()
        {
            let names: Vec<_> =
                (0..tuple.elems.len()).map(|at| local(&format!("part{at}"))).collect();
            let parts =
                names.iter().zip(&tuple.elems).map(|(name, ty)| self.of(&quote!(#name), ty));
            quote_spanned!(span=> match #value { (#(#names,)*) => (#(#parts,)*) })
        } else {
            self.whole(value, quote!(#ty), ty, false)
        }
    }

    /// An error is reported at `written`.
    fn whole(
        &self,
        value: &TokenStream,
        to: TokenStream,
        written: &Type,
        is_error: bool,
    ) -> TokenStream {
        let (module, span) = (self.module, at(written));
        let value = tokens::located_at(value, span);
        quote_spanned!(span=> (&&&&#module::Conversion::<_, #to, #is_error>::of(&#value)).convert(#value))
    }
}
