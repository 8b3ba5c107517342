//! Signatures as people write them outside a sandbox.

/// Defines each function twice: as it is in `plain`, and sandboxed in `boxed`.
macro_rules! twins {
    ($options:tt $($function:item)*) => {
        mod plain {
            #[allow(unused_imports)]
            use crate::argument_forms::prelude::*;
            $($function)*
        }
        mod boxed {
            #[allow(unused_imports)]
            use crate::argument_forms::prelude::*;
            $(#[sandgate::sandboxed $options] $function)*
        }
    };
}

/// Checks that a call of one of the [`twins`] gives what the same call of the other does.
macro_rules! assert_same {
    ($($function:ident($($argument:expr),*)),+ $(,)?) => {$(
        let before = SB.stats().calls;
        assert_eq!(boxed::$function($($argument),*), plain::$function($($argument),*));
        assert_eq!(SB.stats().calls, before + 1);
    )+};
}

/// A `lease!` for tests that share a sandbox, which each shuts down as it ends.
macro_rules! in_turn {
    ($($sandbox:expr),+) => {
        let _turn = super::super::TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        lease!($($sandbox),+);
    };
}

static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());

mod arrays;
mod borrowing;
mod capabilities;
mod generic;
mod interfaces;
mod references;
mod spellings;

mod prelude {
    pub use std::borrow::Cow;
    pub use std::collections::BTreeMap;
    pub use std::ffi::{CStr, OsStr};
    pub use std::fmt::Debug;
    pub use std::io::{self, Read, Seek, Write};
    pub use std::os::unix::ffi::OsStrExt;
    pub use std::path::{Path, PathBuf};

    use serde::{Deserialize, Serialize};

    pub const SHORT: usize = 16;
    pub const LONG: usize = 100;

    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    pub struct Point {
        pub x: i32,
        pub y: i32,
    }

    #[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
    pub struct Query<'a> {
        pub text: &'a str,
        pub blob: &'a [u8],
        pub limit: Option<u32>,
        pub weights: Vec<f32>,
        #[serde(borrow)]
        pub filters: Vec<Filter<'a>>,
    }

    #[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
    pub enum Filter<'a> {
        All,
        Word(&'a str),
        Pair(&'a str, String),
        Under { directory: &'a Path },
        Not(Box<Filter<'a>>),
    }

    pub fn query(text: &str) -> Query<'_> {
        let filters = vec![
            Filter::All,
            Filter::Pair("", "owned".into()),
            Filter::Under { directory: Path::new("/etc") },
            Filter::Not(Box::new(Filter::Word(text))),
        ];
        Query { text, blob: text.as_bytes(), limit: Some(3), weights: vec![0.5; 3], filters }
    }

    pub fn not_utf8() -> &'static Path {
        Path::new(OsStr::from_bytes(b"/a/\xff"))
    }
}
