//! The function forms of `sandbox!`: `[ID,] fn .. { .. } [, VALUE]`, with any number of functions.

use proc_macro2::{Delimiter, Group, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Path, Result, Token, bracketed, parse_quote};

use super::{beside, function};
use crate::call::OnFault;
use crate::function::Function;
use crate::options::Options;
use crate::{groups, place, valid};

/// What tells one `sandbox!` from another: `[SANDGATE, DOMAIN, unsafe?, GLOBALS?]`.
struct Dialect {
    sandgate: Path,
    /// A macro that gives the `&'static Sandbox` for an id, or for none.
    domain: Path,
    bodies_are_unsafe: bool,
    globals: Option<Expr>,
}

struct Forms {
    dialect: Dialect,
    id: Option<Expr>,
    functions: Vec<(Function, OnFault)>,
}

impl Parse for Dialect {
    fn parse(outer: ParseStream) -> Result<Self> {
        let input;
        bracketed!(input in outer);
        let sandgate = input.parse()?;
        input.parse::<Token![,]>()?;
        let domain = input.parse()?;
        input.parse::<Token![,]>()?;
        let bodies_are_unsafe = input.parse::<Option<Token![unsafe]>>()?.is_some();
        input.parse::<Option<Token![,]>>()?;
        let globals = if input.is_empty() { None } else { Some(input.parse()?) };
        Ok(Dialect { sandgate, domain, bodies_are_unsafe, globals })
    }
}

impl Parse for Forms {
    fn parse(input: ParseStream) -> Result<Self> {
        let dialect = input.parse()?;
        let at_function = || input.is_empty() || Function::peek(input);
        let id = if at_function() { None } else { Some(domain_id(input)?) };
        let mut functions = Vec::new();
        while !input.is_empty() {
            let function = input.parse()?;
            let mut on_fault = OnFault::Lenient;
            if input.parse::<Option<Token![,]>>()?.is_some() && !at_function() {
                on_fault = OnFault::Value(input.parse()?);
                input.parse::<Option<Token![,]>>()?;
            }
            input.parse::<Option<Token![;]>>()?;
            functions.push((function, on_fault));
        }
        Ok(Forms { dialect, id, functions })
    }
}

fn domain_id(input: ParseStream) -> Result<Expr> {
    let start = input.span();
    match (input.parse(), input.parse::<Token![,]>()) {
        (Ok(id), Ok(_)) => Ok(id),
        _ => Err(Error::new(start, "expected a function, or a domain id and a comma before it")),
    }
}

pub fn forms(input: TokenStream) -> TokenStream {
    let Forms { dialect, id, functions } = match syn::parse2(groups::keep_precedence(input)) {
        Ok(forms) => forms,
        Err(error) => return error.into_compile_error(),
    };
    let Dialect { sandgate, domain, bodies_are_unsafe, globals } = dialect;
    let options = Options {
        krate: Some(sandgate),
        sandbox: Some(parse_quote!(*#domain!(#id))),
        is_constant: id.as_ref().is_none_or(|id| matches!(place::peel(id), Expr::Lit(_))),
        ..Options::default()
    };
    let expand = |(mut function, on_fault): (Function, OnFault)| {
        if bodies_are_unsafe {
            make_unsafe_context(&mut function);
        }
        match valid::function(&function.sig)
            .and_then(|()| valid::body(&function.sig, &function.body))
        {
            Ok(()) => function::expand(&options, function, &on_fault, globals.as_ref()),
            Err(error) => beside(error, function.to_token_stream()),
        }
    };
    functions.into_iter().map(expand).collect()
}

fn make_unsafe_context(function: &mut Function) {
    let body = &function.body;
    let mut wrapped = Group::new(Delimiter::Brace, quote!(unsafe #body));
    wrapped.set_span(body.span());
    function.body = wrapped;
    let allow = parse_quote!(#[allow(unused_unsafe, clippy::undocumented_unsafe_blocks)]);
    function.outer_attrs.push(allow);
}
