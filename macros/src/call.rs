//! Writes the expression that hands a body to the runtime, and what follows a fault.
//!
//! The tokens written here belong to this crate's edition and hygiene, whatever the user's are.
//! Only their *location* is borrowed from the user, so that errors point there.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Expr, FnArg, Pat, PatType, Signature, Type, parse_quote};

use crate::hygiene::{at, local};
use crate::options::{Codec, Options};
use crate::{place, types};

/// One value on its way to the guest.
pub struct Argument {
    /// Its lint attributes.
    pub attrs: Vec<Attribute>,
    /// The expression that gives it on the host.
    pub host: TokenStream,
    /// The pattern that binds it in the guest.
    pub guest: TokenStream,
    pub ty: Type,
    /// Whether the body may use a borrow only for the length of the call. See `lifetimes`.
    pub is_shortened: bool,
}

impl Argument {
    /// An argument that has the same name on both sides.
    pub fn named(name: &Ident, ty: Type) -> Self {
        Argument {
            attrs: Vec::new(),
            host: quote!(#name),
            guest: quote!(#name),
            ty,
            is_shortened: true,
        }
    }

    fn is_lent(&self) -> bool {
        self.is_shortened && matches!(types::peel(&self.ty), Type::Reference(_))
    }

    /// The statement that binds it in the guest, if it is the one that `in` names.
    fn as_own_sandbox(&self, options: &Options) -> TokenStream {
        let Argument { attrs, guest, ty, .. } = self;
        let is_plain = matches!(types::peel(ty), Type::Reference(reference)
            if reference.mutability.is_none() && !types::is_named(&reference.elem, &["Arc", "Session"]));
        let message = "the argument that `in` names must be a `&Sandbox`; callers can pass an \
                       `&Arc<Sandbox>` or a `&Session` for that";
        let error = (!is_plain).then(|| syn::Error::new_spanned(ty, message).into_compile_error());
        let private = private(options, at(ty));
        let value = error.unwrap_or_else(|| quote_spanned!(at(ty)=> #private::own_sandbox()));
        quote!(#(#attrs)* #[allow(unused_variables)] let #guest: #ty = #value;)
    }

    /// Its expression, pattern and type, each inside the runtime's `Val`, `Ref`, `Mut` or `Dyn`, and
    /// the statement that unwraps it where no pattern can.
    fn wrapped(&self, options: &Options, route: &Ident, position: usize) -> [TokenStream; 4] {
        let Argument { attrs, host, guest, ty, .. } = self;
        let span = at(ty);
        let private = private(options, span);
        let mut host = host.clone();
        let (wrapper, lifetime, inner) = match types::peel(ty) {
            Type::Reference(reference) => {
                let (wrapper, lend) = match reference.mutability {
                    Some(_) => ("Mut", Ident::new("lend_mut", span)),
                    None => ("Ref", Ident::new("lend", span)),
                };
                if self.is_shortened {
                    let mut route = route.clone();
                    route.set_span(route.span().located_at(ty.span()));
                    host = quote_spanned!(span=> #route.#lend(#host));
                }
                (wrapper, quote!('_,), &*reference.elem)
            }
            _ => ("Val", quote!(), ty),
        };
        if let Some(object) = types::lent_object(ty) {
            let name = local(&format!("stream{position}"));
            return [
                quote_spanned!(span=> #private::Dyn::new(#host)),
                quote!(#name),
                quote_spanned!(span=> #private::Dyn<'_, #object>),
                quote_spanned!(span=> #(#attrs)* let #guest = #name.into_inner();),
            ];
        }
        let wrapper = Ident::new(wrapper, span);
        let mut inner = inner.clone();
        InferImplTrait.visit_type_mut(&mut inner);
        [
            quote_spanned!(span=> #private::#wrapper(#host)),
            quote_spanned!(span=> #private::#wrapper(#guest)),
            quote_spanned!(span=> #private::#wrapper<#lifetime #inner>),
            quote!(),
        ]
    }
}

/// A closure cannot name an `impl Trait` parameter, but it can infer one.
struct InferImplTrait;

impl VisitMut for InferImplTrait {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::ImplTrait(_) => *ty = parse_quote!(_),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// Gives each argument of `sig` a plain name, and returns the names with what was written before.
pub fn name_arguments(sig: &mut Signature) -> Vec<(Ident, PatType)> {
    let typed = sig.inputs.iter_mut().filter_map(|input| match input {
        FnArg::Typed(typed) => Some(typed),
        FnArg::Receiver(_) => None,
    });
    let rename = |(index, typed): (usize, &mut PatType)| {
        let written = typed.clone();
        let name = match &*typed.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument{index}", span = Span::mixed_site()),
        };
        *typed.pat = parse_quote!(#name);
        typed.attrs.clear();
        (name, written)
    };
    typed.enumerate().map(rename).collect()
}

pub struct Call<'a> {
    pub options: &'a Options,
    /// The function's name within its module.
    pub name: String,
    pub sig: &'a Signature,
    pub arguments: Vec<Argument>,
    /// The type that the guest returns.
    pub output: Type,
    /// The block that the guest runs.
    pub body: TokenStream,
}

impl Call<'_> {
    /// An expression of type `Result<Output, Fault>`.
    pub fn outcome(&self) -> TokenStream {
        let Call { options, output, body, .. } = self;
        let [mut values, mut patterns, mut types] = [quote!(()), quote!(()), quote!(())];
        // The error about a kept argument names this variable, provided that it is the user's.
        let route = Ident::new("the_sandboxed_call", self.sig.ident.span());
        // The compiler blames one value only if its span lies within the whole list's.
        let list = Span::mixed_site().located_at(self.sig.paren_token.span.join());
        let mut unwrapping = quote!();
        let given = self.arguments.iter().find(|argument| options.is_in(&argument.host));
        for (position, argument) in self.arguments.iter().enumerate().rev() {
            if options.is_in(&argument.host) {
                unwrapping.extend(argument.as_own_sandbox(options));
                continue;
            }
            let [value, pattern, ty, unwrap] = argument.wrapped(options, &route, position);
            unwrapping.extend(unwrap);
            values = quote_spanned!(list=> (#value, #values));
            patterns = quote!((#pattern, #patterns));
            types = quote!((#ty, #types));
        }
        let body = if unwrapping.is_empty() { body.clone() } else { quote!({ #unwrapping #body }) };
        let attrs = self.arguments.iter().flat_map(|argument| &argument.attrs);
        let (site, codec) = (self.site(given), self.codec());
        let span = at(output);
        let private = private(options, span);
        let operands = quote_spanned! {span=>
            #site, #codec, #values, |#(#attrs)* #patterns: #types| -> #output
        };
        let mut chosen = quote!(#private::IntoSandbox);
        let call = if let Some(asyncness) = self.sig.asyncness {
            let sandgate = options.sandgate();
            let message = "a sandboxed `async fn` needs sandgate's feature `async`";
            let error = syn::Error::new_spanned(asyncness, message).into_compile_error();
            let call = quote_spanned!(span=> #private::call_async(#operands #body).await);
            quote!(#sandgate::__if_async!({ #call } else { #error }))
        } else if options.may_stay {
            let choose = Ident::new("route", self.sig.ident.span());
            chosen = quote!({
                use #private::{Crosses as _, Stays as _};
                (&#private::Signature::<_, #types, #output>::with(#codec)).#choose()
            });
            quote_spanned!(span=> #route.call(#operands #body))
        } else {
            quote_spanned!(span=> #private::call(#operands #body))
        };
        if !options.may_stay
            && !self.arguments.iter().any(|it| it.is_lent() && !options.is_in(&it.host))
        {
            return call;
        }
        quote_spanned!(Span::mixed_site()=> { let #route = #chosen; #call })
    }

    /// `given` is the argument that `in` names, if it names one.
    fn site(&self, given: Option<&Argument>) -> TokenStream {
        let sandgate = self.options.sandgate();
        let name = format!("::{}", self.name);
        let (place, site) = match given {
            None if self.options.is_in_argument => (self.place_of_handles(), quote!(__Site)),
            None => (place::expression(self.options, quote!(self)), quote!(__Site)),
            Some(Argument { host, .. }) => (
                quote!(#sandgate::__private::Place::ARGUMENT),
                quote!(#sandgate::__private::Given(__Site, #host)),
            ),
        };
        quote!({
            struct __Site;
            impl #sandgate::__private::Site for __Site {
                const NAME: &'static str = ::core::concat!(::core::module_path!(), #name);
                const PLACE: #sandgate::__private::Place = #place;
            }
            #site
        })
    }

    fn place_of_handles(&self) -> TokenStream {
        let is_handle =
            |argument: &Argument| types::is_named(types::referent(&argument.ty), &["Handle"]);
        if self.arguments.iter().any(is_handle) {
            return place::of_handles(self.options);
        }
        let message = "nothing says which sandbox this runs in; give it the argument that `in` names, \
                       or a handle or a proxy";
        syn::Error::new_spanned(&self.sig.ident, message).into_compile_error()
    }

    fn codec(&self) -> TokenStream {
        let private = private(self.options, Span::call_site());
        match &self.options.codec {
            None => quote!(#private::Configured),
            Some(Codec { unsafety: None, ty }) => quote!(#private::checked::<#ty>()),
            // The block is the user's own, so that `forbid(unsafe_code)` sees it.
            Some(Codec { unsafety: Some(unsafety), ty }) => {
                let block = quote_spanned!(unsafety.span=> unsafe { #private::unchecked::<#ty>() });
                quote!({
                    #[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]
                    let __codec = #block;
                    __codec
                })
            }
        }
    }
}

/// Runs `future` to its end in the guest.
pub fn block_on(options: &Options, future: TokenStream) -> TokenStream {
    let sandgate = options.sandgate();
    quote!(#sandgate::__private::block_on(#future))
}

/// What a function does when its call faults.
pub enum OnFault {
    /// A `Result` becomes `Err`, and must be able to. Anything else panics.
    Strict,
    /// A `Result` becomes `Err` if it can. Anything else panics.
    Lenient,
    Panic,
    Value(Box<Expr>),
}

impl OnFault {
    pub fn of_attribute(options: &Options) -> Self {
        if options.panic.is_some() { OnFault::Panic } else { OnFault::Strict }
    }

    /// Statements that turn `outcome`, a `Result<Output, Fault>`, into an `Output`.
    pub fn settle(&self, options: &Options, outcome: TokenStream, output: &Type) -> TokenStream {
        let span = at(output);
        let private = private(options, span);
        let returns = quote_spanned!(span=> #private::Returns::<#output>::NEW);
        let fault = local("fault");
        let recovery = match self {
            OnFault::Strict => quote_spanned!(span=> #returns.strict(#fault)),
            OnFault::Lenient => quote_spanned!(span=> #returns.lenient(#fault)),
            OnFault::Panic => quote_spanned!(span=> #private::raise(#fault)),
            OnFault::Value(value) => value.to_token_stream(),
        };
        quote_spanned! {Span::mixed_site()=>
            let __outcome: ::core::result::Result<#output, _> = #outcome;
            match __outcome {
                ::core::result::Result::Ok(__value) => __value,
                ::core::result::Result::Err(#fault) => #recovery,
            }
        }
    }
}

/// The runtime's hidden module, with every token reported at `span`.
fn private(options: &Options, span: Span) -> TokenStream {
    let Some(path) = &options.krate else {
        return quote_spanned!(span=> ::sandgate::__private);
    };
    let sandgate = path.to_token_stream().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    quote_spanned!(span=> #(#sandgate)*::__private)
}
