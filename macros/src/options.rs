//! Parses what is written between the attribute's parentheses.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::punctuated::Punctuated;
use syn::{Error, Expr, Path, Result, Token, Type, parenthesized};

#[derive(Clone, Default)]
pub struct Options {
    pub sandbox: Option<Expr>,
    /// The word `panic` of `on_fault = panic`.
    pub panic: Option<Ident>,
    pub codec: Option<Codec>,
    pub krate: Option<Path>,
    pub proxy: Option<Ident>,
    pub proxies: Option<Vec<OtherProxy>>,
    /// The types of the module's sandboxed `impl` blocks. No user writes this.
    pub siblings: Vec<OtherProxy>,
    /// The word `strict`.
    pub strict: Option<Ident>,
    /// Whether `sandbox` is known to depend on nothing that only the host has. No user writes this.
    pub is_constant: bool,
    /// Whether a function whose types cannot cross runs where its caller does. Nor this.
    pub may_stay: bool,
    /// Whether `in` names an argument of some function in the same block or module. One that lacks
    /// it follows its handles.
    pub is_in_argument: bool,
}

#[derive(Clone)]
pub struct Codec {
    pub unsafety: Option<Token![unsafe]>,
    pub ty: Type,
}

/// An entry of `proxies(..)`: `TYPE` or `TYPE as PROXY`.
#[derive(Clone)]
pub struct OtherProxy {
    pub ty: Path,
    pub proxy: Option<Path>,
}

impl Parse for OtherProxy {
    fn parse(input: ParseStream) -> Result<Self> {
        let ty = input.parse()?;
        let proxy = input.parse::<Option<Token![as]>>()?.map(|_| input.parse()).transpose()?;
        Ok(OtherProxy { ty, proxy })
    }
}

impl ToTokens for OtherProxy {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        self.ty.to_tokens(tokens);
        tokens.extend(self.proxy.iter().map(|proxy| quote!(as #proxy)));
    }
}

impl Options {
    /// The path of the sandgate crate.
    pub fn sandgate(&self) -> TokenStream {
        self.krate.as_ref().map_or_else(|| quote!(::sandgate), Path::to_token_stream)
    }

    /// Takes from the enclosing module's options those that are not set here. A sandbox that is no
    /// argument is found by `place` instead.
    pub fn inherit(&mut self, module: &Options) {
        let module = module.clone();
        if self.sandbox.is_none() && module.is_in_argument {
            (self.sandbox, self.is_in_argument) = (module.sandbox, true);
        }
        self.panic = self.panic.take().or(module.panic);
        self.codec = self.codec.take().or(module.codec);
        self.krate = self.krate.take().or(module.krate);
    }

    fn parse_one(&mut self, input: ParseStream) -> Result<()> {
        let key = input.call(Ident::parse_any).map_err(|error| unknown(error.span()))?;
        match key.to_string().as_str() {
            "in" => set(&mut self.sandbox, &key, value(input)?),
            "__in_argument" => {
                self.is_in_argument = true;
                Ok(())
            }
            "on_fault" => set(&mut self.panic, &key, on_fault(input)?),
            "codec" => set(&mut self.codec, &key, Codec { unsafety: None, ty: value(input)? }),
            "unsafe" => {
                let (codec, ty) = unsafe_codec(input)?;
                let unsafety = Some(Token![unsafe](key.span()));
                set(&mut self.codec, &codec, Codec { unsafety, ty })
            }
            "crate" => set(&mut self.krate, &key, value(input)?),
            "proxy" => set(&mut self.proxy, &key, value(input)?),
            "strict" => set(&mut self.strict, &key, key.clone()),
            "proxies" => set(&mut self.proxies, &key, other_proxies(input)?),
            "__siblings" => other_proxies(input).map(|siblings| self.siblings = siblings),
            _ => Err(unknown(key.span())),
        }
    }
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Options::default();
        while !input.is_empty() {
            options.parse_one(input)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl ToTokens for Options {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(self.sandbox.iter().map(|place| quote!(in = #place,)));
        tokens.extend(self.is_in_argument.then(|| quote!(__in_argument,)));
        tokens.extend(self.panic.iter().map(|panic| quote!(on_fault = #panic,)));
        tokens.extend(self.codec.iter().map(|Codec { unsafety, ty }| match unsafety {
            Some(unsafety) => quote!(#unsafety(codec = #ty),),
            None => quote!(codec = #ty,),
        }));
        tokens.extend(self.krate.iter().map(|path| quote!(crate = #path,)));
        tokens.extend(self.proxy.iter().map(|name| quote!(proxy = #name,)));
        tokens.extend(self.proxies.iter().map(|paths| quote!(proxies(#(#paths),*),)));
        let siblings = &self.siblings;
        tokens.extend((!siblings.is_empty()).then(|| quote!(__siblings(#(#siblings),*),)));
        tokens.extend(self.strict.iter().map(|strict| quote!(#strict,)));
    }
}

fn value<T: Parse>(input: ParseStream) -> Result<T> {
    input.parse::<Token![=]>()?;
    input.parse()
}

fn other_proxies(input: ParseStream) -> Result<Vec<OtherProxy>> {
    let list;
    parenthesized!(list in input);
    Ok(Punctuated::<_, Token![,]>::parse_terminated(&list)?.into_iter().collect())
}

fn on_fault(input: ParseStream) -> Result<Ident> {
    input.parse::<Token![=]>()?;
    let span = input.span();
    let word = input.parse::<Ident>().ok().filter(|word| word == "panic");
    word.ok_or_else(|| Error::new(span, "the only value of `on_fault` is `panic`"))
}

fn unsafe_codec(input: ParseStream) -> Result<(Ident, Type)> {
    let inner;
    parenthesized!(inner in input);
    let span = inner.span();
    let key = inner.parse::<Ident>().ok().filter(|key| key == "codec");
    let key = key.ok_or_else(|| Error::new(span, "expected `unsafe(codec = TYPE)`"))?;
    Ok((key, value(&inner)?))
}

fn set<T>(slot: &mut Option<T>, key: &Ident, value: T) -> Result<()> {
    match slot.replace(value) {
        None => Ok(()),
        Some(_) => Err(Error::new(key.span(), format!("`{key}` is given twice"))),
    }
}

fn unknown(span: Span) -> Error {
    let message = "expected one of `in = SANDBOX`, `on_fault = panic`, `codec = TYPE`, \
                   `unsafe(codec = TYPE)`, `crate = PATH`, `strict`, `proxy = Name` or \
                   `proxies(TYPE, ..)`";
    Error::new(span, message)
}
