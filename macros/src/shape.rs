//! Takes an argument's type apart, into the parts that the runtime carries.

use syn::Type;

use crate::bounds::{self, Ability};
use crate::types;

pub enum Shape<'a> {
    /// `T`, `&T` or `&mut T`, with a `T` that the runtime carries whole.
    Whole(Access, &'a Type),
    /// `&mut dyn Trait`.
    Stream(&'a Type),
    /// `impl Read` or the like, by value or by `&mut`.
    GenericStream {
        access: Access,
        ty: &'a Type,
        name: &'static str,
        is_send: bool,
    },
    /// `impl AsRef<T>`, by value or by `&`.
    View(Access, &'a Type),
    /// A reference to an array of `T` that may be too long for serde. It crosses as a slice.
    LongArray {
        access: Access,
        element: &'a Type,
        len: &'a syn::Expr,
    },
    /// A sequence of `&T` or of `impl AsRef<T>`.
    List {
        sequence: Sequence<'a>,
        target: &'a Type,
        is_of_views: bool,
    },
    Option(Box<Shape<'a>>),
    Tuple(Vec<Shape<'a>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Value,
    Shared,
    Exclusive,
}

#[derive(Clone, Copy)]
pub enum Sequence<'a> {
    Slice,
    Vec(Access),
    Array(Access, &'a syn::Expr),
}

impl<'a> Shape<'a> {
    pub fn of(ty: &'a Type) -> Self {
        Self::inside(0, ty)
    }

    /// `options` counts the `Option`s around `ty`. The stub can borrow from its own variables in one
    /// of them, and from its temporaries in none.
    fn inside(options: usize, ty: &'a Type) -> Self {
        let (access, inner) = match types::peel(ty) {
            Type::Reference(it) if it.mutability.is_some() => (Access::Exclusive, &*it.elem),
            Type::Reference(it) => (Access::Shared, &*it.elem),
            _ => (Access::Value, ty),
        };
        if let Some(object) = types::lent_object(ty) {
            return Shape::Stream(object);
        }
        match (access, bounds::ability(inner)) {
            (Access::Value | Access::Shared, Some(Ability::AsRef(target))) if options < 2 => {
                return Shape::View(access, target);
            }
            (_, Some(Ability::Stream { name, is_send }))
                if (access == Access::Value && options < 2)
                    || (access == Access::Exclusive && options == 0) =>
            {
                return Shape::GenericStream { access, ty: inner, name, is_send };
            }
            _ => {}
        }
        if let Some(list) = Self::list(access, inner).filter(|_| options < 2) {
            return list;
        }
        let split = match (access, types::peel(inner)) {
            (Access::Value, Type::Tuple(tuple)) => {
                Shape::Tuple(tuple.elems.iter().map(|part| Self::inside(options, part)).collect())
            }
            (Access::Value, _) => match types::only_argument(inner, "Option") {
                Some(some) => Shape::Option(Box::new(Self::inside(options + 1, some))),
                None => return Shape::Whole(access, inner),
            },
            (_, Type::Array(array)) if !types::is_short_array(inner) => {
                return Shape::LongArray { access, element: &array.elem, len: &array.len };
            }
            _ => return Shape::Whole(access, inner),
        };
        if split.leaves().iter().all(|it| it.is_data()) {
            Shape::Whole(access, inner)
        } else {
            split
        }
    }

    fn list(access: Access, ty: &'a Type) -> Option<Self> {
        let (sequence, item) = match (access, types::peel(ty)) {
            (Access::Exclusive, _) => return None,
            (_, Type::Slice(slice)) => (Sequence::Slice, &*slice.elem),
            (_, Type::Array(array)) => (Sequence::Array(access, &array.len), &*array.elem),
            _ => (Sequence::Vec(access), types::only_argument(ty, "Vec")?),
        };
        let (target, is_of_views) = match (types::peel(item), bounds::ability(item)) {
            (Type::Reference(it), _) if it.mutability.is_none() => (&*it.elem, false),
            (_, Some(Ability::AsRef(target))) => (target, true),
            _ => return None,
        };
        Some(Shape::List { sequence, target, is_of_views })
    }

    /// Whether it is a value that a codec can carry as part of a larger one.
    fn is_data(&self) -> bool {
        let capabilities = ["BorrowedFd", "Callback", "File", "Handle", "OwnedFd"];
        matches!(self, Shape::Whole(Access::Value, ty) if !types::is_named(ty, &capabilities))
    }

    /// The parts that are neither an `Option` nor a tuple.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Shape::Option(some) => some.leaves(),
            Shape::Tuple(parts) => parts.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }

    /// Whether every value of it has a handle.
    pub fn has_handle(&self) -> bool {
        match self {
            Shape::Whole(_, ty) => types::is_named(ty, &["Handle"]),
            Shape::Tuple(parts) => parts.iter().any(Self::has_handle),
            _ => false,
        }
    }
}
