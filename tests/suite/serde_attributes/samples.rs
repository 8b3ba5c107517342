//! The catalogue: types with each of serde's attributes, and what a codec needs to carry each.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Needs, Route, Sample, Seed, check};

/// Sends every sample along `route`, and returns what went wrong.
pub(super) fn failures(route: &impl Route) -> Vec<String> {
    let mut outcomes = enums::check_all(route);
    // The whole catalogue would be a fifth of the code that is optimised for the emulator.
    if !cfg!(emulated) {
        let others = [named::check_all, unnamed::check_all, containers::check_all];
        outcomes.extend(others.iter().flat_map(|check| check(route)));
    }
    outcomes.into_iter().flatten().collect()
}

fn is_zero(number: &u8) -> bool {
    *number == 0
}

mod as_text {
    use super::*;

    pub fn serialize<S: Serializer>(number: &u8, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Declares a type and how to make one.
macro_rules! sample {
    ($name:ident, $item:item, |$seed:pat_param| $make:expr) => {
        #[derive(Serialize, Deserialize, Debug, PartialEq, Clone)]
        #[allow(dead_code, reason = "what is skipped may never be read or made")]
        $item

        impl Sample for $name {
            fn of($seed: Seed) -> Self {
                $make
            }
        }
    };
}

/// Puts the attributes of three fields on a struct and a struct variant.
macro_rules! named_fields {
    ($($name:ident: [$($a:tt)*] [$($b:tt)*] [$($c:tt)*] $needs:ident $kept:expr;)*) => {
        $(mod $name {
            use super::*;
            sample!(Struct, pub struct Struct {
                #[serde($($a)*)] a: u8, #[serde($($b)*)] b: u8, #[serde($($c)*)] c: u8,
            }, |[a, b, c]| Self { a, b, c });
            sample!(Variant, pub enum Variant {
                Only { #[serde($($a)*)] a: u8, #[serde($($b)*)] b: u8, #[serde($($c)*)] c: u8 },
            }, |[a, b, c]| Self::Only { a, b, c });
        })*

        pub fn check_all(route: &impl Route) -> Vec<Option<String>> {
            vec![$(
                check::<$name::Struct, _>(route, Needs::$needs, $kept),
                check::<$name::Variant, _>(route, Needs::$needs, $kept),
            )*]
        }
    };
}

/// Puts the attributes of three fields on a tuple struct and a tuple variant.
macro_rules! unnamed_fields {
    ($($name:ident: [$($a:tt)*] [$($b:tt)*] [$($c:tt)*] $needs:ident $kept:expr;)*) => {
        $(mod $name {
            use super::*;
            sample!(Struct, pub struct Struct(
                #[serde($($a)*)] u8, #[serde($($b)*)] u8, #[serde($($c)*)] u8,
            );, |[a, b, c]| Self(a, b, c));
            sample!(Variant, pub enum Variant {
                Only(#[serde($($a)*)] u8, #[serde($($b)*)] u8, #[serde($($c)*)] u8),
            }, |[a, b, c]| Self::Only(a, b, c));
        })*

        pub fn check_all(route: &impl Route) -> Vec<Option<String>> {
            vec![$(
                check::<$name::Struct, _>(route, Needs::$needs, $kept),
                check::<$name::Variant, _>(route, Needs::$needs, $kept),
            )*]
        }
    };
}

/// Puts attributes on an enum with every form of variant, and on its first variant, which is not sent.
macro_rules! variants {
    ($($name:ident: [$($whole:tt)*] [$($first:tt)*] [$($last:tt)*] $needs:ident;)*) => {
        $(mod $name {
            use super::*;
            sample!(Enum, #[serde($($whole)*)] pub enum Enum {
                #[serde($($first)*)] First,
                UnitOne,
                UnitTwo,
                Newtype(u8),
                Tuple(u8, u8),
                #[serde($($last)*)] Struct { some_field: u8 },
            }, |[a, b, c]| match a % 5 {
                0 => Self::UnitOne,
                1 => Self::UnitTwo,
                2 => Self::Newtype(b),
                3 => Self::Tuple(b, c),
                _ => Self::Struct { some_field: b },
            });
        })*

        pub fn check_all(route: &impl Route) -> Vec<Option<String>> {
            vec![$(check::<$name::Enum, _>(route, Needs::$needs, [1; 3]),)*]
        }
    };
}

mod named {
    use super::*;
    named_fields! {
        symmetric: [rename = "z", alias = "y"] [skip] [with = "as_text", default] Nothing [1, 0, 1];
        not_written: [skip_serializing, default] [] [default] Names [0, 1, 1];
        not_read: [skip_deserializing] [] [alias = "d", alias = "e"] Names [0, 1, 1];
        crossed: [skip_serializing, default] [skip_deserializing] [] Names [0, 0, 1];
        crossed_with_alias: [skip_serializing, default] [skip_deserializing] [alias = "d"] Names [0, 0, 1];
        sparse: [skip_serializing_if = "is_zero", default] [skip_serializing_if = "is_zero", default] [default] Names [1; 3];
        renamed_one_way: [rename(serialize = "z")] [] [] Luck [1; 3];
    }
}

/// A tuple's fields have no names, so a skip on one side leaves nothing to match the others by. Where
/// defaults or a second skip fill the gap, serde itself moves the values, as the manual says.
mod unnamed {
    use super::*;
    unnamed_fields! {
        symmetric: [with = "as_text"] [skip] [default] Nothing [1, 0, 1];
        not_written: [skip_serializing] [] [] Luck [0, 1, 1];
        last_not_written: [] [] [skip_serializing, default] Names [1, 1, 0];
        not_read: [skip_deserializing] [] [] Luck [0, 1, 1];
        sparse: [skip_serializing_if = "is_zero"] [] [] Luck [1; 3];
    }
}

mod enums {
    use super::*;
    variants! {
        symmetric: [rename = "E", rename_all = "kebab-case", rename_all_fields = "UPPERCASE"] [alias = "A"] [rename = "S"] Nothing;
        skipped: [] [skip] [] Nothing;
        skipped_with_alias: [] [skip] [alias = "S"] Nothing;
        not_written: [] [skip_serializing] [] Nothing;
        not_read: [] [skip_deserializing] [] Nothing;
        sent_but_not_read: [] [] [skip_deserializing] Luck;
        sent_but_not_written: [] [] [skip_serializing] Luck;
        adjacent: [tag = "t", content = "c"] [skip] [] Names;
        last_untagged: [] [skip] [untagged] Luck;
    }
}

mod containers {
    use super::*;

    sample!(
        Renamed,
        #[serde(
            rename = "R",
            rename_all = "camelCase",
            default,
            deny_unknown_fields,
            bound = "",
            expecting = "R"
        )]
        #[derive(Default)]
        struct Renamed {
            first_one: u8,
            second_one: u8,
        },
        |[a, b, _]| Self { first_one: a, second_one: b }
    );
    sample!(
        Transparent,
        #[serde(transparent)]
        struct Transparent {
            a: u8,
            #[serde(skip)]
            b: u8,
        },
        |[a, b, _]| Self { a, b }
    );
    sample!(
        Tagged,
        #[serde(tag = "type")]
        struct Tagged {
            #[serde(alias = "c", alias = "d")]
            a: u8,
            b: u8,
        },
        |[a, b, _]| Self { a, b }
    );
    sample!(
        Flat,
        struct Flat {
            a: u8,
            #[serde(flatten)]
            rest: Rest,
        },
        |[a, b, c]| Self { a, rest: Rest::of([b, c, 0]) }
    );
    sample!(
        Rest,
        #[serde(transparent)]
        struct Rest(BTreeMap<String, u8>);,
        |[a, b, _]| Self([(format!("key {a}"), b)].into())
    );
    sample!(
        Internal,
        #[serde(tag = "type")]
        enum Internal {
            #[serde(skip)]
            A,
            B {
                b: u8,
            },
            C {
                b: u8,
            },
        },
        |[a, b, _]| if a % 2 == 0 { Self::B { b } } else { Self::C { b } }
    );
    sample!(
        Untagged,
        #[serde(untagged)]
        enum Untagged {
            Number(u8),
            Pair(u8, u8),
        },
        |[a, b, c]| if a % 2 == 0 { Self::Number(b) } else { Self::Pair(b, c) }
    );
    sample!(
        Other,
        enum Other {
            #[serde(skip)]
            A,
            B,
            C,
            #[serde(other)]
            Unknown,
        },
        |[a, ..]| [Self::B, Self::C, Self::Unknown][usize::from(a % 3)].clone()
    );
    sample!(
        Hollow,
        enum Hollow {
            A(#[serde(skip_serializing)] u8),
            B(#[serde(skip)] u8),
        },
        |[a, b, _]| if a % 2 == 0 { Self::A(b) } else { Self::B(b) }
    );
    sample!(
        Converted,
        #[serde(into = "(u8, u8)", from = "(u8, u8)")]
        struct Converted(u8, u8);,
        |[a, b, _]| Self(a, b)
    );
    sample!(
        Unit,
        #[serde(rename = "U")]
        struct Unit;,
        |_| Self
    );
    sample!(Inside, struct Inside(Vec<Option<Box<Other>>>, BTreeMap<u8, Renamed>);, |seed| Self(
        vec![None, Some(Other::of(seed).into())],
        [(1, Renamed::of(seed))].into()
    ));

    sample!(
        Checked,
        #[serde(try_from = "u8", into = "u8")]
        struct Checked(u8);,
        |[a, ..]| Self(a)
    );
    sample!(
        Wrapped,
        enum Wrapped {
            #[serde(skip)]
            A,
            #[serde(with = "as_text")]
            B(u8),
            C(#[serde(with = "Remote")] Foreign),
        },
        |[a, b, c]| if a % 2 == 0 { Self::B(b) } else { Self::C(Foreign { open: b, private: c }) }
    );

    #[derive(Debug, PartialEq, Clone)]
    struct Foreign {
        open: u8,
        private: u8,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(remote = "Foreign")]
    struct Remote {
        #[serde(getter = "Foreign::private")]
        private: u8,
        open: u8,
    }

    impl Foreign {
        fn private(&self) -> u8 {
            self.private
        }
    }

    impl From<Remote> for Foreign {
        fn from(Remote { private, open }: Remote) -> Self {
            Self { open, private }
        }
    }

    impl From<u8> for Checked {
        fn from(number: u8) -> Self {
            Self(!number)
        }
    }

    impl From<Checked> for u8 {
        fn from(Checked(number): Checked) -> Self {
            !number
        }
    }

    impl From<(u8, u8)> for Converted {
        fn from((b, a): (u8, u8)) -> Self {
            Self(a, b)
        }
    }

    impl From<Converted> for (u8, u8) {
        fn from(Converted(a, b): Converted) -> Self {
            (b, a)
        }
    }

    pub fn check_all(route: &impl Route) -> Vec<Option<String>> {
        vec![
            check::<Renamed, _>(route, Needs::Nothing, [1; 3]),
            check::<Transparent, _>(route, Needs::Nothing, [1, 0, 1]),
            check::<Tagged, _>(route, Needs::Names, [1; 3]),
            check::<Flat, _>(route, Needs::Names, [1; 3]),
            check::<Internal, _>(route, Needs::Names, [1; 3]),
            check::<Untagged, _>(route, Needs::Names, [1; 3]),
            check::<Other, _>(route, Needs::Nothing, [1; 3]),
            check::<Hollow, _>(route, Needs::Luck, [1, 0, 1]),
            check::<Converted, _>(route, Needs::Nothing, [1; 3]),
            check::<Checked, _>(route, Needs::Nothing, [1; 3]),
            check::<Wrapped, _>(route, Needs::Nothing, [1; 3]),
            check::<Unit, _>(route, Needs::Nothing, [1; 3]),
            check::<Inside, _>(route, Needs::Nothing, [1; 3]),
        ]
    }
}
