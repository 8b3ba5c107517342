//! Reads a sandboxed `impl` block: its type, and the methods that its proxy gets.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::{
    Attribute, Error, ForeignItemFn, Generics, ImplItem, ItemImpl, Path, PathArguments, Result,
    Signature, Type, Visibility,
};

use super::{borrows, default_name, proxied};
use crate::expand::module::is_visible;
use crate::options::{Options, OtherProxy};

pub struct Block {
    pub attrs: Vec<Attribute>,
    /// These two have a name for the lifetime, even if the user wrote `'_`.
    pub generics: Generics,
    pub self_ty: Type,
    pub type_name: Ident,
    pub proxy: Ident,
    /// Whether it lists signatures, as for a type of another crate.
    pub is_list: bool,
    pub methods: Vec<Method>,
    own_entry: OtherProxy,
}

pub struct Method {
    pub attrs: Vec<Attribute>,
    pub vis: Visibility,
    pub sig: Signature,
    pub source: Source,
}

/// Where the code is that the guest runs.
pub enum Source {
    /// In the block, which stays.
    Inherent,
    /// In the type's own method of this name, whose signature may differ a little.
    Listed,
    /// In a list, which does not stay.
    Added(syn::Block),
}

impl Block {
    pub fn new(options: &Options, written: &ItemImpl) -> Result<Self> {
        if let Some((name, _)) = &written.trait_ {
            let message = "`#[sandboxed]` goes on an inherent `impl` block, not a trait's";
            return Err(Error::new_spanned(name, message));
        }
        let Some(own_entry) = entry_for(options, written) else {
            return Err(Error::new_spanned(&written.self_ty, "only a named type can have a proxy"));
        };
        let (generics, self_ty) = borrows::of_block(written)?;
        let is_list = is_list(written);
        let type_name = name_of(&own_entry.ty);
        Ok(Block {
            attrs: written.attrs.clone(),
            generics,
            self_ty,
            type_name: type_name.unraw(),
            proxy: options.proxy.clone().unwrap_or_else(|| default_name(type_name)),
            is_list,
            methods: if is_list { list(written)? } else { interface(written) },
            own_entry,
        })
    }

    /// The types that stay in the guest. No trait leads from another crate's type to its proxy, so
    /// a list finds proxies by name.
    pub fn known_types(&self, options: &Options) -> Vec<OtherProxy> {
        let (named, unnamed): (Vec<_>, _) =
            options.proxies.iter().flatten().cloned().partition(|entry| entry.proxy.is_some());
        let by_name = |OtherProxy { ty, .. }| OtherProxy {
            proxy: self.is_list.then(|| default_name(name_of(&ty)).into()),
            ty,
        };
        let surer = [named, vec![self.own_entry.clone()], options.siblings.clone()];
        surer.into_iter().flatten().chain(unnamed.into_iter().map(by_name)).collect()
    }
}

/// How this block, and the others of its module, find its proxy.
pub fn entry_for(options: &Options, block: &ItemImpl) -> Option<OtherProxy> {
    let mut ty = proxied::path_of(&block.self_ty)?.clone();
    if block.generics.params.len() > block.generics.lifetimes().count() {
        ty.segments.last_mut()?.arguments = PathArguments::None;
    }
    let name = options.proxy.clone().unwrap_or_else(|| default_name(name_of(&ty)));
    Some(OtherProxy { proxy: is_list(block).then(|| name.into()), ty })
}

fn name_of(path: &Path) -> &Ident {
    &path.segments.last().expect("a path has a segment").ident
}

/// The item, if it is a function without a body.
pub fn declaration(item: &ImplItem) -> Option<ForeignItemFn> {
    let ImplItem::Verbatim(tokens) = item else { return None };
    syn::parse2(tokens.clone()).ok()
}

pub fn is_list(block: &ItemImpl) -> bool {
    block.items.iter().any(|item| declaration(item).is_some())
}

fn list(block: &ItemImpl) -> Result<Vec<Method>> {
    let read = |item: &ImplItem| match (declaration(item), item.clone()) {
        (Some(ForeignItemFn { attrs, vis, sig, .. }), _) => {
            Ok(Method { attrs, vis, sig, source: Source::Listed })
        }
        (None, ImplItem::Fn(it)) => Ok(Method {
            attrs: it.attrs,
            vis: it.vis,
            sig: it.sig,
            source: Source::Added(it.block),
        }),
        (None, _) => {
            let message = "a block that lists signatures holds only functions; move this out of it";
            Err(Error::new_spanned(item, message))
        }
    };
    block.items.iter().map(read).collect()
}

/// The block's functions that have a visibility, or all if none has.
fn interface(block: &ItemImpl) -> Vec<Method> {
    let methods = block.items.iter().filter_map(|item| match item.clone() {
        ImplItem::Fn(it) => {
            Some(Method { attrs: it.attrs, vis: it.vis, sig: it.sig, source: Source::Inherent })
        }
        _ => None,
    });
    let (visible, private): (Vec<_>, _) = methods.partition(|method| is_visible(&method.vis));
    if visible.is_empty() { private } else { visible }
}
