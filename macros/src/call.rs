//! Writes the expression that hands a body to the runtime, and what follows a fault.
//!
//! The tokens written here belong to this crate's edition and hygiene, whatever the user's are.
//! Only their *location* is borrowed from the user, so that errors point there.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{Attribute, Expr, FnArg, GenericParam, Pat, PatType, Signature, Type, parse_quote};

use crate::convert::Conversion;
use crate::crossing::{self, Crossing, Entry, Writer};
use crate::hygiene::{at, local};
use crate::options::{Codec, Options};
use crate::shape::{Access, Shape};
use crate::{bounds, place, tokens, types};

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

    /// Adds what it takes to get it from the host's expression to the guest's pattern.
    fn pass(&self, sig: &Signature, mut writer: Writer, passing: &mut Passing) {
        let Argument { attrs, host, guest, .. } = self;
        let (span, ty) = (writer.span, bounds::inline(&self.ty, sig));
        let conversion = Conversion::of(&ty, &writer.private).filter(|_| writer.is_serde);
        let shape = Shape::of(conversion.as_ref().map_or(&ty, |it| &it.ty));
        writer.is_shortened = self.is_shortened
            || !matches!(shape, Shape::Whole(..) | Shape::Stream(_) | Shape::LongArray { .. });
        let rebuilt = match (&conversion, &shape) {
            (None, &Shape::Whole(access, ty)) => {
                return passing.entries.push(writer.whole(
                    access,
                    ty,
                    &writer.lend(access, host),
                    guest,
                ));
            }
            (None, Shape::Stream(object)) => {
                let name = writer.variable();
                passing.entries.push(writer.stream(
                    object,
                    &writer.lend(Access::Exclusive, host),
                    &name,
                ));
                quote_spanned!(span=> #name.into_inner())
            }
            (None, _) => passing.add(host, &shape, &mut writer),
            (Some(it), _) => it.back(&passing.add(&it.there(host), &shape, &mut writer)),
        };
        passing.guest.extend(quote_spanned!(span=> #(#attrs)* let #guest = #rebuilt;));
    }
}

/// The code that passes a call's arguments.
#[derive(Default)]
struct Passing {
    /// Statements that come before the call.
    host: TokenStream,
    entries: Vec<Entry>,
    /// Statements that come before the body.
    guest: TokenStream,
}

impl Passing {
    /// Takes `value` apart, and returns the expression that puts it together.
    fn add(&mut self, value: &TokenStream, shape: &Shape, writer: &mut Writer) -> TokenStream {
        let (whole, mutability) = (writer.variable(), crossing::mutability(shape));
        let Crossing { host, entries, guest } = writer.crossing(shape);
        self.host.extend(quote!(let #mutability #whole = #value; let #host = #whole;));
        self.entries.extend(entries);
        guest
    }
}

/// The generic arguments with which a guest calls a function of this signature. Those that it has
/// stand-ins for are inferred.
pub fn generic_arguments(sig: &Signature) -> Vec<TokenStream> {
    let replaced = bounds::replaced(sig);
    let argument = |parameter: &GenericParam| match parameter {
        GenericParam::Type(own) if replaced.contains(&own.ident) => Some(quote!(_)),
        GenericParam::Type(own) => Some(own.ident.to_token_stream()),
        GenericParam::Const(own) => Some(own.ident.to_token_stream()),
        GenericParam::Lifetime(_) => None,
    };
    sig.generics.params.iter().filter_map(argument).collect()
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
        let private = private(self.options, at(&self.output));
        let Some(conversion) = Conversion::of(&bounds::inline(&self.output, self.sig), &private)
            .filter(|_| self.is_serde())
        else {
            return self.outcome_as(&self.output, &self.body);
        };
        let (Call { output, body, .. }, value) = (self, local("value"));
        // A `return` in the body must not skip the conversion.
        let returned = quote_spanned!(at(output)=> #private::run(move || -> #output #body));
        let outcome = self.outcome_as(&conversion.ty, &conversion.there(&returned));
        let restored = conversion.back(&quote!(#value));
        quote!(::core::result::Result::map(#outcome, |#value| #restored))
    }

    /// Only a codec that validates nothing has traits of its own.
    fn is_serde(&self) -> bool {
        !matches!(self.options.codec, Some(Codec { unsafety: Some(_), .. }))
    }

    /// `route` is the variable for whose life the guest may borrow.
    fn passing(&self, route: &Ident) -> Passing {
        let (options, mut passing, mut variables) = (self.options, Passing::default(), 0);
        for argument in &self.arguments {
            if options.is_in(&argument.host) {
                passing.guest.extend(argument.as_own_sandbox(options));
                continue;
            }
            let (mut route, span) = (route.clone(), at(&argument.ty));
            route.set_span(route.span().located_at(argument.ty.span()));
            let writer = Writer {
                sandgate: options.sandgate(),
                private: private(options, span),
                route,
                span,
                is_shortened: true,
                is_serde: self.is_serde(),
                variables: &mut variables,
            };
            argument.pass(self.sig, writer, &mut passing);
        }
        passing
    }

    /// The outcome, with a `body` that gives an `output`.
    fn outcome_as(&self, output: &Type, body: &TokenStream) -> TokenStream {
        let options = self.options;
        // The error about a kept argument names this variable, provided that it is the user's.
        let route = Ident::new("the_sandboxed_call", self.sig.ident.span());
        // The compiler blames one value only if its span lies within the whole list's.
        let list = Span::mixed_site().located_at(self.sig.paren_token.span.join());
        let Passing { host: preparing, entries, guest: unwrapping } = self.passing(&route);
        let [values, patterns, types] = Entry::list(entries, &private(options, list), list);
        let given = self.arguments.iter().find(|argument| options.is_in(&argument.host));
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
        let is_routed = options.may_stay || tokens::has_word(&values, &route.to_string());
        if !is_routed && preparing.is_empty() {
            return call;
        }
        let routing = is_routed.then(|| quote!(let #route = #chosen;));
        quote_spanned!(Span::mixed_site()=> { #routing #preparing #call })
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
        if self.arguments.iter().any(|argument| Shape::of(&argument.ty).has_handle()) {
            return place::of_handles(self.options);
        }
        let message = "nothing says which sandbox this runs in; give it the argument that `in` names, \
                       or a handle or a proxy that is not optional";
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
    let sandgate = tokens::located_at(path, span);
    quote_spanned!(span=> #sandgate::__private)
}
