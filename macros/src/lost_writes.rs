//! Warns of a `&T`, an `Arc` or an `Rc` that the body could write through. The guest has only a copy.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::visit::{self, Visit};
use syn::{FnArg, PathSegment, Signature, Type};

use crate::warning;

const CELLS: [&str; 9] = [
    "AtomicCell",
    "AtomicPtr",
    "Cell",
    "Mutex",
    "OnceCell",
    "OnceLock",
    "RefCell",
    "RwLock",
    "UnsafeCell",
];

/// An item for each such argument. `stays` says which types are not copied.
pub fn warnings(sig: &Signature, stays: &dyn Fn(&Type) -> bool) -> Vec<TokenStream> {
    let warn = |input: &FnArg| {
        let FnArg::Typed(typed) = input else { return None };
        let mut finder = FindCell { is_shared: false, stays, found: None };
        finder.visit_type(&typed.ty);
        let cell = finder.found?;
        let message = format!(
            "the guest gets a copy of this shared `{cell}`, so writes to it never reach the \
             caller; take its value by `&mut`, or return the new one"
        );
        let conditions = warning::conditions(&typed.attrs);
        let item = warning::warn("WritesAreLost", cell.span(), &message);
        Some(quote!(#(#conditions)* #item))
    };
    sig.inputs.iter().filter_map(warn).collect()
}

struct FindCell<'a> {
    /// Whether the caller has another way to what is being visited.
    is_shared: bool,
    stays: &'a dyn Fn(&Type) -> bool,
    found: Option<&'a Ident>,
}

impl<'a> Visit<'a> for FindCell<'a> {
    fn visit_type(&mut self, ty: &'a Type) {
        let outside = self.is_shared;
        self.is_shared |= matches!(ty, Type::Reference(it) if it.mutability.is_none());
        if !(self.stays)(ty) {
            visit::visit_type(self, ty);
        }
        self.is_shared = outside;
    }

    fn visit_path_segment(&mut self, segment: &'a PathSegment) {
        let name = segment.ident.to_string();
        // A `Cell` with no argument is some other thing, such as a spreadsheet's.
        let is_cell = is_atomic(&name) || (CELLS.contains(&&*name) && !segment.arguments.is_none());
        if is_cell && self.is_shared {
            self.found.get_or_insert(&segment.ident);
        } else if name != "Handle" && name != "PhantomData" {
            let outside = self.is_shared;
            self.is_shared |= ["Arc", "AsRef", "Rc"].contains(&&*name);
            visit::visit_path_segment(self, segment);
            self.is_shared = outside;
        }
    }
}

fn is_atomic(name: &str) -> bool {
    let width = name.strip_prefix("AtomicU").or(name.strip_prefix("AtomicI"));
    name == "AtomicBool" || matches!(width, Some("8" | "16" | "32" | "64" | "128" | "size"))
}
