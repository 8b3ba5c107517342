//! Values that are turned into another type before they cross, and back into theirs afterwards.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{Type, parse_quote};

use crate::bounds::{self, Ability};
use crate::hygiene::local;
use crate::types;

pub struct Conversion {
    /// The type that crosses.
    pub ty: Type,
    /// Expressions of [`value`].
    there: TokenStream,
    back: TokenStream,
}

fn value() -> Ident {
    local("converted")
}

impl Conversion {
    /// `None` if `ty` crosses as it is. `private` is the runtime's hidden module.
    pub fn of(ty: &Type, private: &TokenStream) -> Option<Self> {
        Finder { private, trusts_named_lengths: false }.find(ty)
    }

    pub fn there(&self, original: &TokenStream) -> TokenStream {
        let (value, there) = (value(), &self.there);
        quote!({ let #value = #original; #there })
    }

    pub fn back(&self, crossed: &TokenStream) -> TokenStream {
        let (value, back) = (value(), &self.back);
        quote!({ let #value = #crossed; #back })
    }
}

#[derive(Clone, Copy)]
struct Finder<'a> {
    private: &'a TokenStream,
    /// Whether an array whose length is no literal is left to serde.
    trusts_named_lengths: bool,
}

impl Finder<'_> {
    fn find(self, ty: &Type) -> Option<Conversion> {
        let (private, value) = (self.private, value());
        match (types::peel(ty), bounds::ability(ty)) {
            (_, Some(Ability::Into { target, is_clone_or_debug })) => {
                let hide = if is_clone_or_debug { quote!(as_rich_into) } else { quote!(as_into) };
                let inferred = types::inferred(target);
                let there = quote!(::core::convert::Into::<#inferred>::into(#value));
                let back = quote!(#private::#hide::<#inferred>(#value));
                Some(self.then(Conversion { ty: target.clone(), there, back }))
            }
            (_, Some(Ability::ToString)) => Some(Conversion {
                ty: parse_quote!(::std::string::String),
                there: quote!(::std::string::ToString::to_string(&#value)),
                back: quote!(#value),
            }),
            (Type::Tuple(tuple), _) => self.tuple(tuple.elems.iter().collect()),
            (Type::Array(array), _) => self.array(ty, array),
            _ if types::is_named(ty, &["Vec"]) => {
                // A codec copies a vector of short arrays in one piece.
                Finder { trusts_named_lengths: true, ..self }
                    .inside(ty, &|each| quote!(#private::map_vec(#value, |#value| #each)))
            }
            _ if types::is_named(ty, &["Option", "Result"]) => {
                self.inside(ty, &|each| quote!(#value.map(|#value| #each)))
            }
            // Its name alone does not prove that it has `map`.
            _ if types::ok_type(ty).is_some() => Finder { trusts_named_lengths: true, ..self }
                .inside(ty, &|each| quote!(#value.map(|#value| #each))),
            _ => None,
        }
    }

    /// `first`, followed by what its outcome needs.
    fn then(self, first: Conversion) -> Conversion {
        let Some(second) = self.find(&first.ty) else { return first };
        let (there, back) = (second.there(&first.there), first.back(&second.back));
        Conversion { ty: second.ty, there, back }
    }

    /// Converts the first part of `ty`, which `map` reaches.
    fn inside(self, ty: &Type, map: &dyn Fn(&TokenStream) -> TokenStream) -> Option<Conversion> {
        let mut ty = types::peel(ty).clone();
        let part = match &mut ty {
            Type::Array(array) => &mut *array.elem,
            other => types::arguments_mut(other).into_iter().next()?,
        };
        let Conversion { ty: converted, there, back } = self.find(part)?;
        *part = converted;
        Some(Conversion { ty, there: map(&there), back: map(&back) })
    }

    fn array(self, ty: &Type, array: &syn::TypeArray) -> Option<Conversion> {
        let (private, value) = (self.private, value());
        let of_elements = Finder { trusts_named_lengths: true, ..self }
            .inside(ty, &|each| quote!(#value.map(|#value| #each)));
        let is_trusted = self.trusts_named_lengths && types::array_length(ty).is_none();
        let is_list = matches!(types::peel(&array.elem), Type::Reference(_) | Type::ImplTrait(_));
        if types::is_short_array(ty) || is_trusted || (is_list && of_elements.is_none()) {
            return of_elements;
        }
        let unchanged =
            || Conversion { ty: ty.clone(), there: quote!(#value), back: quote!(#value) };
        let inner = of_elements.unwrap_or_else(unchanged);
        let (array, there) = (&inner.ty, &inner.there);
        Some(Conversion {
            ty: parse_quote!(#private::AnyArray<#array>),
            there: quote!(#private::AnyArray(#there)),
            back: inner.back(&quote!(#value.0)),
        })
    }

    fn tuple(self, parts: Vec<&Type>) -> Option<Conversion> {
        let conversions: Vec<_> = parts.iter().map(|part| self.find(part)).collect();
        conversions.iter().flatten().next()?;
        let value = value();
        let (mut types, mut there, mut back) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (part, conversion)) in parts.into_iter().zip(&conversions).enumerate() {
            let index = syn::Index::from(index);
            let field = quote!(#value.#index);
            types.push(conversion.as_ref().map_or(part, |it| &it.ty));
            there.push(conversion.as_ref().map_or(field.clone(), |it| it.there(&field)));
            back.push(conversion.as_ref().map_or(field.clone(), |it| it.back(&field)));
        }
        let ty = parse_quote!((#(#types,)*));
        Some(Conversion { ty, there: quote!((#(#there,)*)), back: quote!((#(#back,)*)) })
    }
}
