//! Questions about tokens that have not been parsed, such as the arguments of a macro.

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};
use quote::ToTokens;

/// Calls `visit` with the tokens before each identifier and from it on, at every depth.
pub fn each_word(tokens: TokenStream, visit: &mut impl FnMut(&[TokenTree], &[TokenTree])) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Ident(_) => visit(&tokens[..index], &tokens[index..]),
            TokenTree::Group(group) => each_word(group.stream(), visit),
            _ => {}
        }
    }
}

/// Every identifier and keyword.
pub fn words(tokens: &impl ToTokens) -> Vec<String> {
    let mut words = Vec::new();
    each_word(tokens.to_token_stream(), &mut |_, rest| words.push(rest[0].to_string()));
    words
}

pub fn has_word(tokens: &impl ToTokens, wanted: &str) -> bool {
    words(tokens).iter().any(|word| word == wanted)
}

/// The name of each lifetime, without its tick.
pub fn lifetimes(tokens: &impl ToTokens) -> Vec<String> {
    let mut names = Vec::new();
    each_word(tokens.to_token_stream(), &mut |before, rest| {
        names.extend(is_punct(before.last(), '\'').then(|| rest[0].to_string()));
    });
    names
}

/// The name of each macro that is invoked.
pub fn invocations(tokens: &impl ToTokens) -> Vec<String> {
    let mut names = Vec::new();
    each_word(tokens.to_token_stream(), &mut |_, rest| {
        names.extend(is_invocation(rest).then(|| rest[0].to_string()));
    });
    names
}

pub fn is_invocation(tokens: &[TokenTree]) -> bool {
    matches!(tokens, [TokenTree::Ident(_), bang, TokenTree::Group(_), ..] if is_punct(Some(bang), '!'))
}

pub fn is_punct(token: Option<&TokenTree>, wanted: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == wanted)
}

pub fn is_word(token: Option<&TokenTree>, wanted: &[&str]) -> bool {
    matches!(token, Some(TokenTree::Ident(word)) if wanted.iter().any(|wanted| word == wanted))
}

pub fn group(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<&Group> {
    match token {
        Some(TokenTree::Group(group)) if group.delimiter() == delimiter => Some(group),
        _ => None,
    }
}

/// `group` with other contents.
pub fn refill(group: &Group, contents: TokenStream) -> TokenTree {
    let mut new = Group::new(group.delimiter(), contents);
    new.set_span(group.span());
    new.into()
}

/// `tokens`, which keep their meaning but are reported at `span`.
pub fn located_at(tokens: impl ToTokens, span: proc_macro2::Span) -> TokenStream {
    let relocate = |mut token: TokenTree| {
        token.set_span(token.span().located_at(span));
        token
    };
    tokens.into_token_stream().into_iter().map(relocate).collect()
}
