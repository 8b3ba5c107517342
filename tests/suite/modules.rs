//! What a `#[sandboxed] mod` protects besides its `pub` functions, and in which sandbox.
//! `macros/tests` has the warnings about the rest.
#![deny(deprecated, unused_imports)]

use std::ffi::c_int;

use sandgate::in_guest;

use crate::harness::*;

/// Whether `call` made exactly one call of `sandbox`.
fn goes_to<R>(sandbox: &'static Sandbox, call: impl FnOnce() -> R) -> bool {
    let before = sandbox.stats().calls;
    call();
    sandbox.stats().calls == before + 1
}

macro_rules! defined_outside {
    ($name:ident) => {
        #[sandgate::sandboxed]
        pub fn $name() {}
    };
}

both_backends!(
    static EXPORTS: Sandbox = Sandbox::named("exports").backend(BACKEND);

    #[sandboxed(in = EXPORTS, strict)]
    mod exports {
        mod private {
            use sandgate::{Fault, in_guest};

            pub fn by_name() -> bool {
                helper(&in_guest())
            }

            pub fn by_other_name(text: &str, out: &mut Vec<u8>) -> bool {
                out.extend(text.bytes());
                in_guest()
            }

            pub fn crash() -> Result<(), Fault> {
                panic!("on purpose")
            }

            /// Its error cannot hold a fault.
            pub fn plain_error() -> Result<bool, u8> {
                Ok(in_guest())
            }

            /// Not exported, so it may take what cannot cross.
            pub fn helper(flag: *const bool) -> bool {
                // SAFETY: `by_name` passes a reference.
                unsafe { *flag }
            }

            pub use self::deep::by_two_steps;

            mod deep {
                pub fn by_two_steps() -> bool {
                    sandgate::in_guest()
                }
            }

            pub mod whole {
                pub fn by_module() -> bool {
                    sandgate::in_guest()
                }
            }
        }

        mod globbed {
            pub fn by_glob() -> bool {
                for_the_parent(&sandgate::in_guest())
            }

            pub(super) fn for_the_parent(flag: *const bool) -> bool {
                // SAFETY: `by_glob` passes a reference.
                unsafe { *flag }
            }
        }

        pub use self::globbed::*;
        use self::private as alias;
        pub use alias::by_two_steps;
        pub use private::{by_name, by_other_name as renamed, crash, plain_error, whole};

        pub mod open {
            pub use super::closed::from_above;
        }

        mod closed {
            pub fn from_above() -> bool {
                sandgate::in_guest()
            }
        }
    }

    #[test]
    fn a_function_exported_from_a_private_module_is_sandboxed() {
        lease!(EXPORTS);
        let mut out = Vec::new();
        let ran_in_guest = [
            exports::by_name(),
            exports::renamed("ab", &mut out),
            exports::plain_error().unwrap(),
            exports::by_two_steps(),
            exports::whole::by_module(),
            exports::by_glob(),
            exports::open::from_above(),
        ];
        assert_eq!((ran_in_guest, EXPORTS.stats().calls), ([true; 7], 7));
        assert_eq!(out, b"ab");
        assert_eq!(kind_of(exports::crash()), FaultKind::Panic);
    }

    static FOREIGN: Sandbox = Sandbox::named("foreign").backend(BACKEND);

    #[sandboxed(in = FOREIGN)]
    mod foreign {
        use std::ffi::{c_char, c_int};

        #[link(name = "m")]
        unsafe extern "C" {
            pub safe fn ordinary_count() -> u32;
            pub fn frexp(number: f64, exponent: &mut c_int) -> f64;
            #[cfg_attr(all(), link_name = "abs")]
            pub safe fn magnitude(magnitude: c_int) -> c_int;
            fn strlen(text: *const c_char) -> usize;
        }

        #[cfg(any())]
        unsafe extern "C" {
            pub safe fn ordinary_count() -> u8;
        }

        mod sys {
            unsafe extern "C" {
                pub safe fn toupper(letter: super::c_int) -> super::c_int;
            }
        }
        pub use sys::toupper;

        pub fn count_and_measure() -> (u32, usize) {
            // SAFETY: the text ends in a NUL.
            (ordinary_count(), unsafe { strlen(c"sand".as_ptr()) })
        }
    }

    #[test]
    fn a_visible_declaration_of_an_extern_block_is_sandboxed() {
        lease!(FOREIGN);
        assert_eq!((foreign::ordinary_count(), foreign::count_and_measure()), (1, (2, 4)));
        let mut exponent = 0;
        // SAFETY: it writes one `int`.
        assert_eq!((unsafe { foreign::frexp(8.0, &mut exponent) }, exponent), (0.5, 4));
        assert_eq!((foreign::magnitude(-3), foreign::toupper('a' as c_int)), (3, 'A' as c_int));
        assert_eq!(FOREIGN.stats().calls, 5);
    }

    static WRITTEN: Sandbox = Sandbox::named("written").backend(BACKEND);

    #[sandboxed(in = WRITTEN)]
    mod written {
        macro_rules! functions {
            ($($(#[$attr:meta])* $vis:vis $name:ident),*) => {$(
                $(#[$attr])*
                $vis fn $name() -> bool {
                    sandgate::in_guest()
                }
            )*};
        }
        functions!(#[inline] pub first, private);

        macro_rules! scale {
            ($name:ident, $factor:expr) => {
                pub unsafe fn $name(number: u32) -> (u32, bool) {
                    (number * $factor, private())
                }
            };
        }
        scale!(triple, 1 + 2);

        macro_rules! pair {
            ([$($vis:tt)*] $body:block) => {
                $($vis)* fn left() -> bool $body
                $($vis)* fn right() -> bool $body
            };
        }
        pair!([pub] { sandgate::in_guest() });
    }

    #[test]
    fn a_function_that_the_modules_own_macro_writes_is_sandboxed() {
        lease!(WRITTEN);
        // SAFETY: it has no precondition.
        assert_eq!((written::first(), unsafe { written::triple(5) }), (true, (15, true)));
        assert_eq!((written::left(), written::right()), (true, true));
        assert_eq!(WRITTEN.stats().calls, 4);
    }

    #[test]
    fn a_macros_expression_keeps_its_precedence() {
        sandboxes!(SB);
        struct Scale;
        macro_rules! with {
            ($sum:expr, $negative:expr, $ty:ty) => {
                #[sandboxed(in = SB)]
                fn function(number: i32) -> (i32, i32, usize) {
                    (number * $sum, $negative.abs(), size_of::<$ty>())
                }

                #[sandboxed(in = SB)]
                impl Scale {
                    fn method(number: i32) -> i32 {
                        if matches!(number, $negative..=9) { $sum * number } else { 0 }
                    }
                }
            };
        }
        with!(1 + 2, -4_i32, &u8);
        assert_eq!((function(5), ScaleProxy::method(5)), ((15, 4, 8), 15));
    }

    static UNFIT: Sandbox = Sandbox::named("unfit").backend(BACKEND);

    /// Each of these gets a warning.
    #[sandboxed(in = UNFIT)]
    #[allow(deprecated)]
    mod unfit {
        mod private {
            use std::borrow::Cow;

            pub struct Opaque(pub u8);
            pub struct Words<'a>(pub &'a str);
            type Kept<'a> = Vec<&'a str>;

            pub fn opaque(value: &Opaque) -> u8 {
                value.0
            }

            pub fn wrapped(byte: u8) -> Result<(Option<Opaque>, u8), sandgate::Fault> {
                Ok((Some(Opaque(byte)), byte))
            }

            pub fn generic<T: Clone>(value: &T) -> T {
                value.clone()
            }

            pub fn anonymous(value: impl TryInto<u8>) -> u8 {
                value.try_into().unwrap_or(0)
            }

            #[allow(unknown_lints, mismatched_lifetime_syntaxes)]
            pub fn words(text: &str) -> Words {
                Words(text)
            }

            pub fn trim(text: &str) -> Cow<'_, str> {
                text.trim().into()
            }

            pub fn keep<'a>(text: &'a str, kept: &mut Kept<'a>) {
                kept.push(text);
            }

            pub const fn constant() -> u8 {
                1
            }
        }
        pub use private::*;

        #[repr(C)]
        pub struct Quotient(pub i32, pub i32);

        unsafe extern "C" {
            pub safe fn div(dividend: i32, divisor: i32) -> Quotient;
            pub fn atoi(text: *const std::ffi::c_char) -> i32;
            pub safe fn tolower(letter: i32) -> i32;
        }

        pub fn through_a_pointer() -> i32 {
            let pointer: extern "C" fn(i32) -> i32 = tolower;
            pointer(65)
        }
    }

    #[test]
    fn what_cannot_cross_still_compiles_and_runs_in_the_host() {
        lease!(UNFIT);
        let mut kept = Vec::new();
        unfit::keep("a", &mut kept);
        assert_eq!((kept[0], unfit::words("b").0, &*unfit::trim(" c ")), ("a", "b", "c"));
        assert_eq!((unfit::opaque(&unfit::Opaque(1)), unfit::generic(&2)), (1, 2));
        assert_eq!(unfit::wrapped(3).unwrap().1, 3);
        assert_eq!((unfit::anonymous(true), const { unfit::constant() }), (1, 1));
        let unfit::Quotient(quotient, remainder) = unfit::div(7, 2);
        // SAFETY: the text ends in a NUL.
        assert_eq!((quotient, remainder, unsafe { unfit::atoi(c"4".as_ptr()) }), (3, 1, 4));
        assert_eq!(UNFIT.stats().calls, 0);
        assert_eq!((unfit::through_a_pointer(), in_guest()), (97, false));
    }

    static OUTER: Sandbox = Sandbox::named("outer").backend(BACKEND);
    static INNER: Sandbox = Sandbox::named("inner").backend(BACKEND);

    #[sandboxed(in = OUTER)]
    mod placed {
        use sandgate::sandboxed;

        pub struct Png;

        impl Png {
            #[sandboxed]
            pub fn associated() {}

            pub fn in_a_body() {
                #[sandboxed]
                fn local() {}
                local();
            }

            pub fn in_a_local_module() {
                mod local {
                    #[sandgate::sandboxed]
                    pub fn run() {}
                }
                local::run();
            }
        }

        mod private {
            use sandgate::sandboxed as protected;

            #[protected]
            pub(super) fn by_other_name() {}

            #[cfg_attr(all(), protected(on_fault = panic))]
            pub(super) fn conditional() {}

            pub struct Value;

            #[sandgate::sandboxed]
            impl Value {
                pub fn method() {}
            }

            #[sandgate::sandboxed]
            unsafe extern "C" {
                pub safe fn getppid() -> i32;
            }

            #[sandgate::sandboxed]
            pub mod marked {
                pub fn run() {}
            }
        }
        pub use private::{ValueProxy, getppid, marked};

        pub const PRIVATE: [fn(); 2] = [private::by_other_name, private::conditional];

        macro_rules! module {
            ($name:ident) => {
                pub mod $name {
                    #[sandgate::sandboxed]
                    pub fn run() {}
                }
            };
        }
        module!(written);

        #[allow(deprecated)]
        defined_outside!(from_outside);

        #[cfg_attr(all(), sandboxed(in = super::INNER))]
        pub mod conditional {
            pub mod inner {
                pub fn run() {}
            }
        }

        #[sandboxed(in = super::INNER)]
        pub mod elsewhere {
            mod private {
                #[sandgate::sandboxed]
                pub fn run() {}
            }
            pub use private::run;
        }
    }

    #[test]
    fn a_bare_attribute_means_the_sandbox_of_the_module_around_it() {
        lease!(OUTER, INNER);
        let functions: [fn(); 10] = [
            placed::Png::associated,
            placed::Png::in_a_body,
            placed::Png::in_a_local_module,
            placed::PRIVATE[0],
            placed::PRIVATE[1],
            placed::ValueProxy::method,
            || _ = placed::getppid(),
            placed::marked::run,
            placed::written::run,
            placed::from_outside,
        ];
        assert_eq!(functions.map(|function| goes_to(&OUTER, function)), [true; 10]);
        assert!(goes_to(&INNER, placed::elsewhere::run));
        assert!(goes_to(&INNER, placed::conditional::inner::run));
    }

    mod importer {
        pub use super::placed::*;

        #[sandgate::sandboxed]
        pub fn run() {}
    }

    #[test]
    fn importing_a_module_does_not_import_its_sandbox() {
        alone!("SANDGATE_BACKEND" = name_of(BACKEND));
        assert!(goes_to(sandgate::default_sandbox!(), importer::run));
        assert!(goes_to(&OUTER, importer::Png::associated));
    }
);
