//! Each declaration of an `extern` block becomes a sandboxed function that calls the real one.

use std::collections::HashSet;

use proc_macro2::{Delimiter, Group, Ident, TokenStream};
use quote::quote;
use syn::{
    Attribute, Error, ForeignItem, ForeignItemFn, ItemForeignMod, PatType, Result, Safety, Token,
    Type, TypeSlice, parse_quote,
};

use super::{function, unmarked};
use crate::call::{self, OnFault};
use crate::function::Function;
use crate::hygiene;
use crate::options::Options;
use crate::{tokens, types, valid, warning};

pub fn expand(options: &Options, mut block: ItemForeignMod) -> Result<TokenStream> {
    let mut wrappers = TokenStream::new();
    for item in std::mem::take(&mut block.items) {
        let ForeignItem::Fn(declaration) = item else {
            let message = "a sandboxed `extern` block holds only functions; the guest has its \
                           own statics, so read them in a sandboxed function";
            return Err(Error::new_spanned(item, message));
        };
        valid::foreign_function(&declaration.sig)?;
        let wrapper = wrapper(options, &block, declaration, true);
        wrappers.extend(function::expand(options, wrapper, &OnFault::of_attribute(options), None));
    }
    // The block stays, empty, for its `link` attributes and its `unsafe`.
    Ok(quote!(#block #wrappers))
}

/// Takes the exported functions out of a block that has no attribute of its own, and returns their
/// wrappers. One that cannot be sandboxed stays, and gets a warning.
pub fn take_exported(
    options: &Options,
    block: &mut ItemForeignMod,
    is_exported: impl Fn(&ForeignItemFn) -> bool,
    used_as_values: &HashSet<String>,
) -> TokenStream {
    let mut added = TokenStream::new();
    for item in std::mem::take(&mut block.items) {
        if let ForeignItem::Fn(declaration) = &item
            && is_exported(declaration)
        {
            let Err(obstacle) = check_unmarked(block, declaration, used_as_values) else {
                added.extend(unmarked::expand(
                    options,
                    wrapper(options, block, declaration.clone(), false),
                ));
                continue;
            };
            let (span, message) = (declaration.sig.ident.span(), unmarked::explain(&obstacle));
            let attrs = [&block.attrs[..], &declaration.attrs];
            added.extend(warning::about_item(options, &attrs, span, &message));
        }
        block.items.push(item);
    }
    added
}

fn check_unmarked(
    block: &ItemForeignMod,
    declaration: &ForeignItemFn,
    used_as_values: &HashSet<String>,
) -> Result<()> {
    unmarked::check(&declaration.sig)?;
    let known = ["cfg", "cfg_attr", "doc", "link"];
    let is_known =
        |attr| is_lint_level(attr) || known.iter().any(|name| attr.path().is_ident(name));
    let obstacle = if used_as_values.contains(&declaration.sig.ident.to_string()) {
        "the module takes a pointer to it; make it private, and wrap it in a `pub fn`"
    } else if !block.attrs.iter().all(is_known) {
        "another macro reads its block; make it private, and wrap it in a `pub fn`"
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(&declaration.sig.ident, obstacle))
}

/// Unless it `adapts` slices, strings and a `Result`, C sees the signature as it is written.
fn wrapper(
    options: &Options,
    block: &ItemForeignMod,
    declaration: ForeignItemFn,
    adapts: bool,
) -> Function {
    let ForeignItemFn { attrs, vis, mut sig, .. } = declaration;
    sig.safety = match sig.safety {
        Safety::Safe(_) => Safety::Default,
        _ => Safety::Unsafe(Token![unsafe](sig.fn_token.span)),
    };
    let (link_attrs, mut outer_attrs): (Vec<_>, Vec<_>) = attrs.into_iter().partition(is_link_name);
    let applies = |attr: &&Attribute| is_lint_level(attr) || attr.path().is_ident("cfg");
    outer_attrs.splice(..0, block.attrs.iter().filter(applies).cloned());
    // C's names and parameter lists are not the user's to choose.
    outer_attrs.push(parse_quote! {
        #[allow(non_snake_case, clippy::too_many_arguments, clippy::missing_safety_doc)]
    });

    let mut arguments = call::name_arguments(&mut sig);
    arguments.retain(|(name, _)| !options.is_in(name));
    let c_arguments = arguments.iter().map(|(name, PatType { ty, .. })| match adapts {
        true => as_c_argument(name, ty),
        false => (quote!(#ty), quote!(#name)),
    });
    let (c_types, c_values): (Vec<_>, Vec<_>) = c_arguments.unzip();
    let output = types::output(&sig.output);
    let ok_type = types::ok_type(&output).filter(|_| adapts);
    let c_output = ok_type.unwrap_or(&output);

    let mut symbol = sig.ident.clone();
    symbol.set_span(hygiene::at(&symbol));
    let (abi, generics) = (&block.abi, &sig.generics);
    let mut result = quote!(unsafe { __foreign(#(#c_values),*) });
    if ok_type.is_some() {
        result = quote!(::core::result::Result::Ok(#result));
    }
    let body = quote! {
        let __foreign = {
            unsafe #abi {
                #(#link_attrs)*
                fn #symbol #generics(#(_: #c_types),*) -> #c_output;
            }
            #symbol
        };
        #result
    };
    let body = Group::new(Delimiter::Brace, body);
    Function { outer_attrs, vis, sig, inner_attrs: Vec::new(), body }
}

/// The type that C sees, and the expression that gives it.
fn as_c_argument(name: &Ident, ty: &Type) -> (TokenStream, TokenStream) {
    let optional = types::only_argument(ty, "Option");
    let Some((pointer, as_pointer, null)) = as_pointer(optional.unwrap_or(ty)) else {
        return (quote!(#ty), quote!(#name));
    };
    let some = hygiene::local("some");
    match optional {
        Some(_) => {
            (pointer, quote!(#name.map_or(::core::ptr::#null(), |#some| #some.#as_pointer())))
        }
        None => (pointer, quote!(#name.#as_pointer())),
    }
}

/// For a reference that has a length: the pointer's type, the method that gives it and its null.
fn as_pointer(ty: &Type) -> Option<(TokenStream, TokenStream, TokenStream)> {
    let Type::Reference(reference) = types::peel(ty) else { return None };
    let constant = |element| (quote!(*const #element), quote!(as_ptr), quote!(null));
    match (types::peel(&reference.elem), reference.mutability) {
        (Type::Slice(TypeSlice { elem, .. }), Some(_)) => {
            Some((quote!(*mut #elem), quote!(as_mut_ptr), quote!(null_mut)))
        }
        (Type::Slice(TypeSlice { elem, .. }), None) => Some(constant(quote!(#elem))),
        (other, _) => {
            types::is_named(other, &["CStr"]).then(|| constant(quote!(::core::ffi::c_char)))
        }
    }
}

fn is_link_name(attr: &Attribute) -> bool {
    attr.path().is_ident("link_name")
        || (attr.path().is_ident("cfg_attr") && tokens::has_word(attr, "link_name"))
}

fn is_lint_level(attr: &Attribute) -> bool {
    let is_outer = matches!(attr.style, syn::AttrStyle::Outer);
    is_outer && ["allow", "warn", "deny", "forbid"].iter().any(|level| attr.path().is_ident(level))
}
