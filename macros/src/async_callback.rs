//! Warns of a `Callback` that an `async fn` takes. The call runs on another thread than the closure's.
//!
//! It is no error, so that a program which has such a function still builds.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit::{self, Visit};
use syn::{FnArg, Signature, Type};

use crate::{types, warning};

const MESSAGE: &str = "an `async fn` cannot run a `Callback`, so a call that passes one fails; \
                       call a plain function on a thread that may block";

/// An item for each such argument.
pub fn warnings(sig: &Signature) -> Vec<TokenStream> {
    let warn = |input: &FnArg| {
        let FnArg::Typed(typed) = input else { return None };
        let mut finder = FindCallback(None);
        finder.visit_type(&typed.ty);
        let name = &types::last_segment(finder.0?)?.ident;
        let conditions = warning::conditions(&typed.attrs);
        let item = warning::warn("CallbackInAsyncFn", name.span(), MESSAGE);
        Some(quote!(#(#conditions)* #item))
    };
    sig.inputs.iter().filter(|_| sig.asyncness.is_some()).filter_map(warn).collect()
}

struct FindCallback<'a>(Option<&'a Type>);

impl<'a> Visit<'a> for FindCallback<'a> {
    fn visit_type(&mut self, ty: &'a Type) {
        if types::is_callback(ty) {
            self.0.get_or_insert(ty);
        } else if !types::is_named(ty, &["Handle", "PhantomData"]) {
            visit::visit_type(self, ty);
        }
    }
}
