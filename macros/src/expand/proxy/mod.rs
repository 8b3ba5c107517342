//! An `impl` block gains a proxy type, whose methods run the block's in the guest.
//!
//! A block of the user's own methods stays as it is. One that lists signatures is only a description
//! of methods that exist elsewhere, and leaves nothing but the proxy.

mod block;
mod borrows;
mod chaining;
mod guest_call;
mod listed;
mod method;
mod operand;
mod parts;
mod proxied;
mod unfit;
mod views;

pub use block::{declaration, entry_for};

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::{Error, FnArg, ImplItem, ItemImpl, Result, parse_quote};

use self::block::{Block, Method};
use self::proxied::Proxied;
use crate::options::Options;
use crate::{async_callback, lost_writes, warning};

pub fn expand(options: Result<Options>, written: &ItemImpl) -> Result<TokenStream> {
    // The proxy exists even if the options are wrong, or each of its uses would be an error too.
    let error = options.as_ref().err().map(Error::to_compile_error);
    let mut options = options.unwrap_or_default();
    let block = match Block::new(&options, written) {
        Err(error) if block::is_list(written) => return Ok(error.into_compile_error()),
        block => block?,
    };
    options.is_in_argument |= block.methods.iter().any(|it| options.is_in_argument_of(&it.sig));
    let proxied = Proxied {
        sandgate: options.sandgate(),
        self_ty: &block.self_ty,
        known: block.known_types(&options),
        is_list: block.is_list,
        is_in_data: false,
    };
    let proxy = Proxy { options: &options, block: &block, proxied, stubs_only: error.is_some() };
    let items = proxy.items();
    let written = (!block.is_list).then(|| allow_unused_sandbox(&options, written.clone()));
    Ok(quote!(#error #written #items))
}

/// The argument that `in` names is there for the proxy, even if the method has no use for it.
fn allow_unused_sandbox(options: &Options, mut block: ItemImpl) -> ItemImpl {
    for item in &mut block.items {
        let ImplItem::Fn(function) = item else { continue };
        let sandbox = function.sig.inputs.iter_mut().find(|input| options.is_in_input(input));
        if let Some(FnArg::Typed(typed)) = sandbox {
            typed.attrs.push(parse_quote!(#[allow(unused_variables)]));
        }
    }
    block
}

struct Proxy<'a> {
    options: &'a Options,
    block: &'a Block,
    proxied: Proxied<'a>,
    stubs_only: bool,
}

impl Proxy<'_> {
    fn items(&self) -> TokenStream {
        let Block { self_ty, type_name, proxy: name, methods, attrs, .. } = self.block;
        let private = self.private();
        let warnings = methods.iter().map(|method| self.warnings(method));
        let methods = methods.iter().map(|method| self.method(method));

        let mut generics = self.block.generics.clone();
        for parameter in self.block.generics.type_params().map(|parameter| &parameter.ident) {
            generics.make_where_clause().predicates.push(parse_quote!(#parameter: 'static));
        }
        let (parameters, arguments, bounds) = generics.split_for_impl();
        let (proxy, handle) = (quote!(#name #arguments), self.proxied.handle_of(self_ty));
        let kept = self.proxied.kept_as(self_ty);
        let borrows = proxied::lifetime_of(self_ty).is_some();
        let marker = borrows.then(|| quote!(#private::Borrows<#self_ty>));
        let new_marker = borrows.then(|| quote!(#private::Borrows::NEW));

        // The orphan rule allows it only for a type of the user's own.
        let link = (!self.block.is_list).then(|| {
            quote! {
                impl #parameters #private::Proxied for #self_ty #bounds {
                    type Proxy = #proxy;
                }
            }
        });
        // A bare handle would not borrow the parent.
        let conversions = (!borrows).then(|| {
            quote! {
                impl #parameters ::core::convert::From<#handle> for #proxy #bounds {
                    fn from(handle: #handle) -> Self {
                        Self(handle)
                    }
                }

                impl #parameters ::core::convert::From<#proxy> for #handle #bounds {
                    fn from(proxy: #proxy) -> Self {
                        proxy.0
                    }
                }

                impl #parameters ::core::convert::AsRef<#handle> for #proxy #bounds {
                    fn as_ref(&self) -> &#handle {
                        &self.0
                    }
                }
            }
        });
        let doc = format!("The host's side of a `{type_name}` that lives in a sandbox.");
        let label = name.unraw().to_string();
        // A list leaves no other place for its documentation and its lints.
        let attrs = attrs.iter().filter(|_| self.block.is_list);
        // The proxy is `pub` because it must be as visible as the type, which is not known here.
        quote! {
            #(#warnings)*

            #[doc = #doc]
            pub struct #name #parameters (#handle, #marker) #bounds;

            #(#attrs)*
            #[allow(clippy::type_complexity)]
            impl #parameters #proxy #bounds {
                #(#methods)*
            }

            impl #parameters #private::Proxy<#self_ty, #kept> for #proxy #bounds {
                #[inline]
                fn from_handle(handle: #handle) -> Self {
                    Self(handle, #new_marker)
                }

                #[inline]
                fn into_handle(self) -> #handle {
                    self.0
                }

                #[inline]
                fn handle(&self) -> &#handle {
                    &self.0
                }
            }

            #link
            #conversions

            impl #parameters ::core::fmt::Debug for #proxy #bounds {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(#label).finish_non_exhaustive()
                }
            }
        }
    }

    /// They stand outside the proxy's methods, which allow what is deprecated.
    fn warnings(&self, method: &Method) -> TokenStream {
        let conditions = warning::conditions(&self.block.attrs);
        let conditions: Vec<_> = conditions.chain(warning::conditions(&method.attrs)).collect();
        let mut warnings = lost_writes::warnings(&method.sig, &|ty| self.proxied.contains(ty));
        warnings.extend(async_callback::warnings(&method.sig));
        warnings.iter().map(|warning| quote!(#(#conditions)* #warning)).collect()
    }

    /// The runtime's part of a proxy.
    fn private(&self) -> TokenStream {
        let sandgate = &self.proxied.sandgate;
        quote!(#sandgate::__private::proxies)
    }
}

fn default_name(type_name: &Ident) -> Ident {
    quote::format_ident!("{}Proxy", type_name.unraw(), span = type_name.span())
}
