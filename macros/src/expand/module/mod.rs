//! A module hands the attribute on to each function that it exports, and the compiler expands
//! those in turn. It warns of the code that this leaves in the host.

mod exports;
mod exposure;
mod hazards;
mod host_code;
mod invocations;
mod rules;
mod tree;
mod unsafe_methods;

use std::collections::HashSet;

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::visit::{self, Visit};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Attribute, Error, Expr, ForeignItemFn, ImplItem, Item, ItemMod, Meta, Result, Signature,
    Visibility, parse_quote,
};

use self::exports::Exports;
use self::exposure::Exposure;
use self::hazards::Hazards;
use self::host_code::HostCode;
use self::invocations::Invocations;
use self::tree::{ModulePath, Tree};
use super::{foreign, proxy};
use crate::options::{Options, OtherProxy};
use crate::{place, tokens};

pub fn expand(mut options: Options, mut module: ItemMod) -> Result<TokenStream> {
    ForgetPlace.visit_item_mod_mut(&mut module);
    let as_written = module.clone();
    let Some((_, items)) = &mut module.content else {
        return Err(Error::new_spanned(module, "`#[sandboxed]` needs the module's items inline"));
    };
    let mut signatures = Signatures::default();
    signatures.visit_item_mod(&as_written);
    options.is_in_argument |= signatures.0.iter().any(|sig| options.is_in_argument_of(sig));
    let (anchors, own_place) = anchor(&mut options, &as_written);

    let tree = Tree::new(&as_written);
    let exports = Exports::new(&tree);
    let exposure = Exposure::new(&tree, &exports);
    let hazards = Hazards::new(&tree, &exports, &exposure);
    let invocations = Invocations::new(&tree, &exports);
    let mut pointers = UsedAsValues::default();
    pointers.visit_item_mod(&as_written);
    let host_code = HostCode {
        options: &options,
        invocations: &invocations,
        exports: &exports,
        exposure: &exposure,
        hazards: &hazards,
    };
    Protector { host_code, used_as_values: pointers.0 }.protect(&[], items, &options, true);

    items.iter_mut().for_each(|item| HandDown(&options).visit_item_mut(item));
    items.push(own_place);
    Ok(quote!(#anchors #module))
}

/// The options name things as seen from outside the module. This returns an item to define there
/// for each, and the item that gives the module its place.
fn anchor(options: &mut Options, module: &ItemMod) -> (TokenStream, Item) {
    let (sandgate, module) = (options.sandgate(), module.ident.unraw().to_string());
    let (own, place) = (place::name(), place::expression(options, quote!(super)));
    let mut anchors = TokenStream::new();
    let own_place = if options.is_in_argument {
        // A function that the attribute does not reach must not fall back on the default sandbox.
        parse_quote!(use #sandgate::__private::NeedsItsOwnIn as #own;)
    } else if options.sandbox.take().is_some() {
        let name = format_ident!("__PLACE_OF_{module}");
        anchors.extend(quote!(const #name: #sandgate::__private::Place = #place;));
        parse_quote!(use super::#name as #own;)
    } else {
        Item::Verbatim(quote!(const #own: #sandgate::__private::Place = #place;))
    };
    if let Some(codec) = &mut options.codec {
        let name = format_ident!("__codec_of_{module}");
        let ty = &codec.ty;
        anchors.extend(quote!(#[allow(non_camel_case_types)] type #name = #ty;));
        codec.ty = parse_quote!(super::#name);
    }
    (anchors, own_place)
}

#[derive(Default)]
struct Signatures(Vec<Signature>);

impl Visit<'_> for Signatures {
    fn visit_signature(&mut self, sig: &Signature) {
        self.0.push(sig.clone());
    }

    fn visit_impl_item(&mut self, item: &ImplItem) {
        self.0.extend(proxy::declaration(item).map(|listed| listed.sig));
        visit::visit_impl_item(self, item);
    }
}

struct Protector<'a> {
    host_code: HostCode<'a>,
    used_as_values: HashSet<String>,
}

impl Protector<'_> {
    /// `is_direct` says that the modules on the way to `at` all have a visibility. Each visible
    /// function there must be sandboxed, where one that is exported otherwise is if it can be.
    fn protect(&self, at: &ModulePath, items: &mut Vec<Item>, options: &Options, is_direct: bool) {
        let HostCode { exports, invocations, .. } = self.host_code;
        let sandgate = options.sandgate();
        let mut added = self.host_code.warnings(at, items, is_direct);
        if is_direct {
            added.extend(unsafe_methods::errors(items).map(Error::into_compile_error));
            inherit_options(items, options);
        }
        let if_possible: Attribute = parse_quote!(#[#sandgate::__private::unmarked(#options)]);
        for item in &mut *items {
            match item {
                Item::Fn(function) if !function.attrs.iter().any(is_sandboxed) => {
                    if is_direct && is_visible(&function.vis) {
                        let options = Options { strict: None, ..options.clone() };
                        function.attrs.push(parse_quote!(#[#sandgate::sandboxed(#options)]));
                    } else if exports.has(at, &function.sig.ident, &function.vis) {
                        function.attrs.push(if_possible.clone());
                    }
                }
                Item::ForeignMod(block) if !block.attrs.iter().any(is_sandboxed) => {
                    let is_exported = |it: &ForeignItemFn| exports.has(at, &it.sig.ident, &it.vis);
                    added.extend(foreign::take_exported(
                        options,
                        block,
                        is_exported,
                        &self.used_as_values,
                    ));
                }
                Item::Mod(inner) if !inner.attrs.iter().any(is_sandboxed) => {
                    let is_direct = is_direct && is_visible(&inner.vis);
                    let (at, options) = (tree::child(at, &inner.ident), one_level_down(options));
                    match &mut inner.content {
                        Some((_, items)) => self.protect(&at, items, &options, is_direct),
                        // Its own expansion says that this cannot be done.
                        None if is_direct => {
                            inner.attrs.push(parse_quote!(#[#sandgate::sandboxed]))
                        }
                        None => {}
                    }
                }
                Item::Macro(definition) if definition.ident.is_some() => {
                    let mut reader = rules::Reader {
                        mark: invocations.marks(at, definition).then(|| quote!(#if_possible)),
                        stays_inside: invocations.stays_inside(definition),
                        ..rules::Reader::default()
                    };
                    definition.mac.tokens = reader.rules(definition.mac.tokens.clone());
                }
                _ => {}
            }
        }
        items.push(Item::Verbatim(added));
    }
}

/// The same options, as a module inside must spell them.
fn one_level_down(options: &Options) -> Options {
    let mut options = options.clone();
    if let Some(codec) = &mut options.codec {
        let anchor = &codec.ty;
        codec.ty = parse_quote!(super::#anchor);
    }
    options
}

/// Completes the options of the items that have an attribute of their own.
fn inherit_options(items: &mut [Item], module: &Options) {
    let proxied: Vec<OtherProxy> = items.iter().filter_map(proxied_type).collect();
    for item in items {
        let (attrs, siblings) = match item {
            Item::Fn(function) => (&mut function.attrs, None),
            Item::Mod(inner) => (&mut inner.attrs, None),
            Item::ForeignMod(block) => (&mut block.attrs, None),
            Item::Impl(block) => (&mut block.attrs, Some(&proxied)),
            _ => continue,
        };
        change_options(attrs, |options| {
            options.inherit(module);
            if let Some(siblings) = siblings {
                options.siblings.clone_from(siblings);
            }
        });
    }
}

fn change_options(attrs: &mut [Attribute], change: impl FnOnce(&mut Options)) {
    let Some(attr) = attrs.iter_mut().find(|attr| is_sandboxed(attr)) else { return };
    let own = match &attr.meta {
        Meta::Path(_) => Ok(Options::default()),
        _ => attr.parse_args::<Options>(),
    };
    // The item's own expansion reports a mistake in its options.
    let Ok(mut options) = own else { return };
    change(&mut options);
    let path = attr.path();
    attr.meta = parse_quote!(#path(#options));
}

/// Gives the place and the strictness to each module inside, also to one in a function's body.
struct HandDown<'a>(&'a Options);

impl VisitMut for HandDown<'_> {
    fn visit_item_mod_mut(&mut self, inner: &mut ItemMod) {
        if inner.attrs.iter().any(is_sandboxed) {
            let strict = self.0.strict.clone();
            return change_options(&mut inner.attrs, |own| {
                own.strict = own.strict.take().or(strict)
            });
        }
        visit_mut::visit_item_mod_mut(self, inner);
        inner.content.iter_mut().for_each(|(_, items)| items.push(place::import()));
    }

    fn visit_item_macro_mut(&mut self, item: &mut syn::ItemMacro) {
        drop_allowance(&mut item.attrs);
    }

    fn visit_impl_item_macro_mut(&mut self, item: &mut syn::ImplItemMacro) {
        drop_allowance(&mut item.attrs);
    }
}

/// Takes back what an outer module has handed down to one whose attribute it did not recognise.
struct ForgetPlace;

impl VisitMut for ForgetPlace {
    fn visit_item_mod_mut(&mut self, module: &mut ItemMod) {
        let name = place::name().to_string();
        let is_import = |item: &Item| matches!(item, Item::Use(_)) && tokens::has_word(item, &name);
        module.content.iter_mut().for_each(|(_, items)| items.retain(|item| !is_import(item)));
        visit_mut::visit_item_mod_mut(self, module);
    }
}

/// `#[allow(deprecated)]` on a macro's invocation was meant for the warning about it. The compiler
/// would call it unused.
fn drop_allowance(attrs: &mut Vec<Attribute>) {
    let allows =
        |attr: &Attribute| attr.parse_args::<syn::Ident>().is_ok_and(|lint| lint == "deprecated");
    attrs.retain(|attr| !(attr.path().is_ident("allow") && allows(attr)));
}

/// The names that are used without being called, as a function is for a pointer to it.
#[derive(Default)]
struct UsedAsValues(HashSet<String>);

impl Visit<'_> for UsedAsValues {
    fn visit_expr(&mut self, expr: &Expr) {
        match expr {
            Expr::Call(call) if matches!(*call.func, Expr::Path(_)) => {
                call.args.iter().for_each(|argument| self.visit_expr(argument));
            }
            Expr::Path(value) => {
                self.0.extend(value.path.segments.last().map(|last| last.ident.to_string()));
            }
            _ => visit::visit_expr(self, expr),
        }
    }
}

fn proxied_type(item: &Item) -> Option<OtherProxy> {
    let Item::Impl(block) = item else { return None };
    let attr = block.attrs.iter().find(|attr| is_sandboxed(attr))?;
    proxy::entry_for(&attr.parse_args().unwrap_or_default(), block)
}

pub fn is_sandboxed(attr: &Attribute) -> bool {
    attr.path().segments.last().is_some_and(|segment| segment.ident == "sandboxed")
}

pub fn is_visible(vis: &Visibility) -> bool {
    !matches!(vis, Visibility::Inherited)
}
