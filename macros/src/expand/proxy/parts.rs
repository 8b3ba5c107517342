//! Replaces parts of a result, inside `Option`, `Result`, `Vec` and tuples.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Type;

use crate::hygiene::local;
use crate::types;

/// Converts the value of a part. The value is a plain name.
pub type Convert<'a> = &'a dyn Fn(&Type, &TokenStream) -> TokenStream;

pub trait Parts: Clone {
    fn is_wanted(&self, ty: &Type) -> bool;

    /// What looks for the parts inside `_container`.
    fn inside(&self, _container: &Type) -> Self {
        self.clone()
    }

    /// The result type `ty`, with `replace` applied to each wanted part.
    fn map_type(&self, ty: &Type, replace: &mut dyn FnMut(&Type) -> Type) -> Type {
        if self.is_wanted(ty) {
            return replace(types::peel(ty));
        }
        let (is_wrapper, inside) = (payload(ty).is_some(), self.inside(ty));
        let mut ty = types::peel(ty).clone();
        let parts: Vec<&mut Type> = match &mut ty {
            Type::Tuple(tuple) => tuple.elems.iter_mut().collect(),
            wrapper if is_wrapper => types::arguments_mut(wrapper).into_iter().take(1).collect(),
            _ => Vec::new(),
        };
        for part in parts {
            *part = inside.map_type(part, replace);
        }
        ty
    }

    /// The name `value` of type `ty`, with the same parts converted. `None` if there are none.
    fn map_value(&self, ty: &Type, value: &TokenStream, convert: Convert) -> Option<TokenStream> {
        if self.is_wanted(ty) {
            return Some(convert(types::peel(ty), value));
        }
        if let Type::Tuple(tuple) = types::peel(ty) {
            let names = (0..tuple.elems.len()).map(|index| local(&format!("part{index}")));
            let names: Vec<_> = names.map(ToTokens::into_token_stream).collect();
            let mapped = tuple.elems.iter().zip(&names);
            let mapped: Vec<_> =
                mapped.map(|(ty, name)| self.map_value(ty, name, convert)).collect();
            mapped.iter().flatten().next()?;
            let parts = mapped.iter().zip(&names).map(|(part, name)| part.as_ref().unwrap_or(name));
            return Some(quote!(match #value { (#(#names,)*) => (#(#parts,)*) }));
        }
        let inner = local("inner").into_token_stream();
        let mapped = self.inside(ty).map_value(payload(ty)?, &inner, convert)?;
        Some(match types::is_named(ty, &["Vec"]) {
            true => collect(quote!(::core::iter::IntoIterator::into_iter(#value)), &inner, mapped),
            false => quote!(#value.map(|#inner| #mapped)),
        })
    }
}

/// A `Vec` of `mapped` for each `item` of `items`.
pub fn collect(items: TokenStream, item: &impl ToTokens, mapped: TokenStream) -> TokenStream {
    let iterator = quote!(::core::iter::Iterator);
    quote!(#iterator::collect::<::std::vec::Vec<_>>(#iterator::map(#items, |#item| #mapped)))
}

/// The `T` of an `Option<T>`, a `Vec<T>` or a `Result<T, E>`.
fn payload(ty: &Type) -> Option<&Type> {
    let is_container = types::is_named(ty, &["Option", "Vec"]);
    if is_container { types::arguments(ty).next() } else { types::ok_type(ty) }
}
