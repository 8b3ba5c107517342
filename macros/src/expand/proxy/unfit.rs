//! Refuses the uses of a proxied type that would otherwise get an obscure error, or the wrong advice.

use syn::{Error, FnArg, ReceiverKind, Result, Signature, Type};

use super::parts::Parts;
use super::proxied::Proxied;
use crate::shape::Shape;
use crate::{tokens, types, valid};

const LIFETIME: &str = "this type borrows, so its proxy does: write `'_` for its lifetime, or a lifetime \
                        parameter of the method if it borrows from nothing";
const REFERENCE: &str = "a reference needs a proxy of its own: name it, as in `type RowRef<'a> = &'a Row;`, \
                         give that name a list, and return `RowRef<'_>`";
const LISTED: &str = "a call passes a fixed number of proxies; take each as an argument";
const BORROWED: &str = "a result that is copied cannot borrow from the sandbox; return an owned type, or \
                        give this one a proxy and name it in `proxies(..)`";

/// `sig` has `Self` spelled out.
pub fn check(sig: &Signature, proxied: &Proxied) -> Result<()> {
    let refuse_if = |is_unfit: bool, ty: &Type, message: &str| match is_unfit {
        true => Err(Error::new_spanned(ty, message)),
        false => Ok(()),
    };
    for input in &sig.inputs {
        let FnArg::Typed(typed) = input else { continue };
        for leaf in Shape::of(&typed.ty).leaves() {
            match *leaf {
                Shape::Whole(_, ty) => refuse_if(proxied.lacks_lifetime(ty), ty, LIFETIME)?,
                Shape::List { target, .. } => {
                    refuse_if(proxied.in_data().contains(target), &typed.ty, LISTED)?;
                }
                _ => {}
            }
        }
    }
    let output = types::output(&sig.output);
    let output = types::ok_type(&output).unwrap_or(&output);
    valid::parts(output, &|part| match part {
        Type::Reference(it) => refuse_if(proxied.contains(&it.elem), part, REFERENCE),
        _ => refuse_if(proxied.lacks_lifetime(part), part, LIFETIME),
    })?;
    let data = proxied.map_type(output, &mut |_| syn::parse_quote!(()));
    let is_lent = sig.receiver().is_some_and(|it| matches!(it.kind, ReceiverKind::Reference(..)));
    let elides = tokens::lifetimes(&data).iter().any(|name| name == "_");
    refuse_if(is_lent && elides, output, BORROWED)
}
