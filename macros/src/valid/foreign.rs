//! Checks the declaration of a C function.

use syn::{FnArg, PatType, Result, Signature, Type};

use super::values::parts;
use super::{function, refuse};
use crate::shape::{Access, Sequence, Shape};
use crate::types;

/// C knows no Rust strings, and no pointer that has a length.
pub fn foreign_function(sig: &Signature) -> Result<()> {
    let is_string = |ty| types::is_named(ty, &["str", "OsStr", "Path"]);
    let is_wide = |ty| {
        is_string(ty) || types::is_named(ty, &["CStr"]) || matches!(types::peel(ty), Type::Slice(_))
    };
    let not_for_c = "C has no such type; declare the function with a number, a `&CStr`, a slice or \
                     a reference, or with an `Option` of one of the last three for a pointer that may be null";
    for input in &sig.inputs {
        let FnArg::Typed(PatType { ty, .. }) = input else { continue };
        let shape = Shape::of(ty);
        let (shape, is_optional) = match &shape {
            Shape::Option(some) => (&**some, true),
            shape => (shape, false),
        };
        match *shape {
            Shape::Whole(Access::Shared | Access::Exclusive, target) if is_string(target) => {
                return refuse(ty, "C takes a string as `&CStr`");
            }
            Shape::Whole(Access::Value, _) if is_optional => return refuse(ty, not_for_c),
            Shape::Whole(_, target) if !has_reference(target) => {}
            Shape::List { sequence: Sequence::Slice, target, is_of_views: false }
                if !is_wide(target) => {}
            Shape::LongArray { .. } | Shape::Stream(_) => {}
            _ => return refuse(ty, not_for_c),
        }
    }
    function(sig)
}

fn has_reference(ty: &Type) -> bool {
    let find = |part: &Type| if let Type::Reference(_) = part { refuse(part, "") } else { Ok(()) };
    parts(ty, &find).is_err()
}
