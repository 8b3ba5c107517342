//! Writes the code that takes an argument apart on the host, and puts it together in the guest.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::Type;

use crate::bounds;
use crate::hygiene::local;
use crate::shape::{Access, Sequence, Shape};
use crate::types;

/// One entry of the runtime's list of arguments.
pub struct Entry {
    pub value: TokenStream,
    pub pattern: TokenStream,
    pub ty: TokenStream,
    /// Whether it is an `Option` of a further list.
    pub is_optional: bool,
}

impl Entry {
    /// Nests the entries, as the runtime's `Arguments`.
    pub fn list(entries: Vec<Entry>, private: &TokenStream, span: Span) -> [TokenStream; 3] {
        let [mut values, mut patterns, mut types] = [quote!(()), quote!(()), quote!(())];
        for Entry { value, pattern, ty, is_optional } in entries.into_iter().rev() {
            if is_optional {
                values = quote_spanned!(span=> #private::Optional(#value, #values));
                patterns = quote!(#private::Optional(#pattern, #patterns));
                types = quote!(#private::Optional<#ty, #types>);
            } else {
                values = quote_spanned!(span=> (#value, #values));
                patterns = quote!((#pattern, #patterns));
                types = quote!((#ty, #types));
            }
        }
        [values, patterns, types]
    }
}

/// How a value becomes entries, and they become the value again.
pub struct Crossing {
    /// The pattern that binds what the entries' values use.
    pub host: TokenStream,
    pub entries: Vec<Entry>,
    /// The expression that uses what the entries' patterns bind.
    pub guest: TokenStream,
}

/// Writes the crossing of one argument.
pub struct Writer<'a> {
    pub sandgate: TokenStream,
    /// The runtime's hidden module.
    pub private: TokenStream,
    /// The variable for whose life the guest may borrow.
    pub route: Ident,
    pub span: Span,
    /// Whether references are shortened to that. See `lifetimes`.
    pub is_shortened: bool,
    /// Whether the codec takes serde's types.
    pub is_serde: bool,
    /// How many variables the call has so far.
    pub variables: &'a mut usize,
}

impl Writer<'_> {
    pub fn variable(&mut self) -> Ident {
        *self.variables += 1;
        local(&format!("part{}", self.variables))
    }

    /// The entry of a value that the runtime carries whole.
    pub fn whole(
        &self,
        access: Access,
        ty: &Type,
        value: &TokenStream,
        pattern: &TokenStream,
    ) -> Entry {
        let Writer { private, span, .. } = self;
        let (wrapper, lifetime) = match access {
            Access::Value => ("Val", quote!()),
            Access::Shared => ("Ref", quote!('_,)),
            Access::Exclusive => ("Mut", quote!('_,)),
        };
        let wrapper = Ident::new(wrapper, *span);
        let borrows = access != Access::Exclusive && self.borrows(ty);
        let ty = if borrows { types::inferred(ty) } else { types::without_impl_trait(ty) };
        let entry = Entry {
            value: quote_spanned!(*span=> #private::#wrapper(#value)),
            pattern: quote_spanned!(*span=> #private::#wrapper(#pattern)),
            ty: quote_spanned!(*span=> #private::#wrapper<#lifetime #ty>),
            is_optional: false,
        };
        if borrows { self.borrowing(entry) } else { entry }
    }

    pub fn borrows(&self, ty: &Type) -> bool {
        self.is_serde && types::may_borrow(ty)
    }

    fn borrowing(&self, Entry { value, pattern, ty, is_optional }: Entry) -> Entry {
        let Writer { private, route, span, .. } = self;
        Entry {
            value: quote_spanned!(*span=> #route.let_borrow(#value)),
            pattern: quote_spanned!(*span=> #private::Borrowing(#pattern, _)),
            ty: quote_spanned!(*span=> #private::Borrowing<'_, #ty>),
            is_optional,
        }
    }

    /// Shortens a reference to the call.
    pub fn lend(&self, access: Access, value: &impl ToTokens) -> TokenStream {
        let Writer { route, span, .. } = self;
        match access {
            _ if !self.is_shortened => quote!(#value),
            Access::Value => quote!(#value),
            Access::Shared => quote_spanned!(*span=> #route.lend(#value)),
            Access::Exclusive => quote_spanned!(*span=> #route.lend_mut(#value)),
        }
    }

    pub fn stream(&self, object: &dyn ToTokens, value: &TokenStream, name: &Ident) -> Entry {
        let Writer { private, span, .. } = self;
        Entry {
            value: quote_spanned!(*span=> #private::Dyn::new(#value)),
            pattern: quote!(#name),
            ty: quote_spanned!(*span=> #private::Dyn<'_, #object>),
            is_optional: false,
        }
    }

    /// Both sides name each part alike.
    pub fn crossing(&mut self, shape: &Shape) -> Crossing {
        let (private, span, name) = (self.private.clone(), self.span, self.variable());
        let (moved, borrowed) = (quote!(#name), quote!(ref #name));
        let (host, entry, guest) = match *shape {
            Shape::Tuple(ref parts) => return self.tuple(parts),
            Shape::Option(ref some) => return self.option(some, &name),
            Shape::Whole(access, ty) => {
                (moved.clone(), self.whole(access, ty, &self.lend(access, &name), &moved), moved)
            }
            Shape::Stream(object) => {
                let entry = self.stream(object, &self.lend(Access::Exclusive, &name), &name);
                (moved, entry, quote!(#name.into_inner()))
            }
            Shape::GenericStream { access, ty, name: kind, is_send } => {
                let (entry, guest) = self.generic_stream(ty, kind, is_send, &name);
                let guest = if access == Access::Value { guest } else { quote!(&mut #guest) };
                (quote!(ref mut #name), entry, guest)
            }
            Shape::View(access, target) => {
                let viewed =
                    quote_spanned!(span=> ::core::convert::AsRef::<#target>::as_ref(#name));
                let lent = self.lend(Access::Shared, &viewed);
                // The wrapper itself is the stand-in.
                let entry = Entry {
                    value: quote_spanned!(span=> #private::Ref(#lent)),
                    pattern: if access == Access::Value { moved.clone() } else { borrowed.clone() },
                    ty: quote_spanned!(span=> #private::Ref<'_, #target>),
                    is_optional: false,
                };
                (borrowed, entry, moved)
            }
            Shape::LongArray { access, element, len } => {
                let (slice, restore) = match access {
                    Access::Exclusive => (quote!(#name.as_mut_slice()), quote!(as_array_mut)),
                    _ => (quote!(#name.as_slice()), quote!(as_array)),
                };
                let (ty, lent) = (syn::parse_quote!([#element]), self.lend(access, &slice));
                let entry = self.whole(access, &ty, &lent, &moved);
                (moved, entry, quote!(#private::#restore::<_, { #len }>(#name)))
            }
            Shape::List { sequence, target, is_of_views } => {
                let (pattern, guest) = match sequence {
                    Sequence::Slice => (&borrowed, quote!(#name.as_slice())),
                    Sequence::Vec(Access::Value) => (&moved, moved.clone()),
                    Sequence::Vec(_) => (&borrowed, moved.clone()),
                    Sequence::Array(Access::Value, len) => {
                        (&borrowed, quote!(*#private::as_array::<_, { #len }>(#name)))
                    }
                    Sequence::Array(_, len) => {
                        (&borrowed, quote!(#private::as_array::<_, { #len }>(#name)))
                    }
                };
                (borrowed.clone(), self.list(target, is_of_views, &name, pattern), guest)
            }
        };
        Crossing { host, entries: vec![entry], guest }
    }

    /// Also returns the stand-in, which has the methods of `ty` and not those of a trait object.
    fn generic_stream(
        &self,
        ty: &Type,
        kind: &str,
        is_send: bool,
        name: &Ident,
    ) -> (Entry, TokenStream) {
        let home = if kind == "ReadSeek" { self.sandgate.clone() } else { quote!(::std::io) };
        let kind = Ident::new(kind, self.span);
        let send = is_send.then(|| quote!(+ ::core::marker::Send));
        let object = quote_spanned!(self.span=> dyn #home::#kind #send);
        let lent =
            self.lend(Access::Exclusive, &quote_spanned!(self.span=> #name as &mut (#object)));
        let Type::ImplTrait(ty) = types::peel(ty) else { unreachable!("it has an ability") };
        let is_wanted = |bound: &&syn::TypeParamBound| {
            bounds::traits([*bound]).is_some_and(|it| it.iter().any(|it| it.ident != "Sized"))
        };
        let bounds: Vec<_> = ty.bounds.iter().filter(is_wanted).collect();
        let guest = quote_spanned! {Span::mixed_site()=> {
            fn __hide(__stream: impl #(#bounds)+*) -> impl #(#bounds)+* {
                __stream
            }
            __hide
        }(#name.into_inner())};
        (self.stream(&object, &lent, name), guest)
    }

    fn list(&self, target: &Type, is_of_views: bool, name: &Ident, pattern: &TokenStream) -> Entry {
        let (Writer { private, span, .. }, item) = (self, local("item"));
        let borrows = self.borrows(target);
        let target = types::inferred(target);
        let (value, ty) = if is_of_views {
            let viewed = quote_spanned!(*span=> ::core::convert::AsRef::<#target>::as_ref(#item));
            let lent = self.lend(Access::Shared, &viewed);
            (quote!(#private::Ref(#lent)), quote!(#private::Ref<'_, #target>))
        } else {
            (self.lend(Access::Shared, &quote!(*#item)), quote!(&'_ #target))
        };
        let entry = Entry {
            value: quote_spanned!(*span=> #private::Each::of(&#name[..], |#item| #value)),
            pattern: quote_spanned!(*span=> #private::Each(#pattern)),
            ty: quote_spanned!(*span=> #private::Each<#ty>),
            is_optional: false,
        };
        if borrows { self.borrowing(entry) } else { entry }
    }

    /// The parts of a tuple join the list that it is in.
    fn tuple(&mut self, parts: &[Shape]) -> Crossing {
        let (mut hosts, mut entries, mut guests) = (Vec::new(), Vec::new(), Vec::new());
        for part in parts {
            let crossing = self.crossing(part);
            hosts.push(crossing.host);
            entries.extend(crossing.entries);
            guests.push(crossing.guest);
        }
        Crossing { host: quote!((#(#hosts,)*)), entries, guest: quote!((#(#guests,)*)) }
    }

    fn option(&mut self, some: &Shape, name: &Ident) -> Crossing {
        let mutability = mutability(some);
        let Crossing { host, entries, guest } = self.crossing(some);
        let [values, patterns, ty] = Entry::list(entries, &self.private, self.span);
        let map = |from, to| {
            quote_spanned! {self.span=>
                match #name {
                    ::core::option::Option::Some(#from) => ::core::option::Option::Some(#to),
                    ::core::option::Option::None => ::core::option::Option::None,
                }
            }
        };
        let entry =
            Entry { value: map(host, values), pattern: quote!(#name), ty, is_optional: true };
        Crossing {
            host: quote!(#mutability #name),
            entries: vec![entry],
            guest: map(patterns, guest),
        }
    }
}

/// What a variable needs for the host's pattern of `shape` to borrow from it.
pub fn mutability(shape: &Shape) -> Option<TokenStream> {
    match shape {
        Shape::GenericStream { .. } => Some(quote!(mut)),
        Shape::Tuple(parts) => parts.iter().find_map(mutability),
        _ => None,
    }
}
