//! Proxies for other crates' types, from lists of signatures. The other crate here is `std`.

use std::fs::DirBuilder;
use std::io::{self, BufRead, Cursor, Read, Seek, SeekFrom};
use std::num::ParseIntError;
use std::ops::Range;
use std::str::{Chars, FromStr};
use std::string::Drain;

use sandgate::Handle;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::*;

/// Stands in for `SeekFrom`, which is no serde type.
#[derive(Serialize, Deserialize)]
struct FromEnd(i64);

impl From<FromEnd> for SeekFrom {
    fn from(offset: FromEnd) -> Self {
        SeekFrom::End(offset.0)
    }
}

/// With another name, so that a listed `String` is still a plain value.
type Line = String;

both_backends!(
    #[test]
    fn results_are_converted_to_the_listed_types() {
        sandboxes!(SB);
        #[sandboxed(in = SB, proxies(Chars, Drain as Drained))]
        impl Line {
            /// A trait's function, and one that cannot fail.
            fn from_str(text: &str) -> Result<Self, Fault>;
            fn clone(&self) -> Self;
            fn push_str(&mut self, text: &str);
            fn trim(&self) -> io::Result<String>;
            fn split_whitespace(&self) -> Vec<String>;
            fn split_once(&self, at: char) -> Option<(String, Box<str>)>;
            fn as_bytes(&self) -> Vec<u8>;
            fn parse<T>(&self) -> Result<T, String>
            where
                T: FromStr<Err = ParseIntError> + Serialize + DeserializeOwned;
            fn chars(&self) -> Chars<'_>;
            fn drain(&mut self, range: Range<usize>) -> Drain<'_>;
            fn into_bytes(self) -> Vec<u8>;

            fn len(&self) -> (usize, bool) {
                (self.len(), sandgate::in_guest())
            }
        }

        #[sandboxed(in = SB)]
        impl Chars<'_> {
            fn next(&mut self) -> Option<char>;
            fn as_str(&self) -> String;
            fn count(self) -> usize;
        }

        #[sandboxed(in = SB, proxy = Drained)]
        impl<'a> Drain<'a> {
            fn next_back(&mut self) -> Option<char>;
        }

        let plain = " 12 é ";
        let mut text = LineProxy::from_str(" 12").unwrap();
        text.push_str(" é ");
        assert_eq!(text.trim().unwrap(), plain.trim());
        assert_eq!(text.split_whitespace(), plain.split_whitespace().collect::<Vec<_>>());
        assert_eq!(text.split_once('2'), Some((" 1".into(), " é ".into())));
        assert_eq!((text.as_bytes(), text.len()), (plain.into(), (plain.len(), true)));
        assert_eq!(text.parse::<u8>(), Err(plain.parse::<u8>().unwrap_err().to_string()));
        assert_eq!(LineProxy::from_str("-7").unwrap().parse::<i16>(), Ok(-7));

        let mut chars = text.chars();
        assert_eq!((chars.next(), chars.as_str(), chars.count()), (Some(' '), "12 é ".into(), 5));
        let copy = text.clone();
        assert_eq!(text.drain(0..3).next_back(), Some('2'));
        assert_eq!((text.into_bytes(), copy.into_bytes()), (" é ".into(), plain.into()));
    }

    #[test]
    fn a_list_reaches_traits_and_converts_marked_arguments() {
        sandboxes!(SB);
        #[sandboxed(in = sandbox)]
        impl Cursor<Vec<u8>> {
            fn new(sandbox: &Sandbox, bytes: Vec<u8>) -> io::Result<Self>;
            fn read_line(&mut self, line: &mut String) -> io::Result<usize>;
            fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()>;
            fn seek(&mut self, #[into] to: FromEnd) -> io::Result<u64>;
        }

        let mut cursor = CursorProxy::new(&SB, b"one\ntwo".into()).unwrap();
        let (mut line, mut bytes) = (String::new(), [0; 2]);
        assert_eq!((cursor.read_line(&mut line).unwrap(), &*line), (4, "one\n"));
        assert_eq!(cursor.seek(FromEnd(-2)).unwrap(), 5);
        cursor.read_exact(&mut bytes).unwrap();
        assert_eq!(&bytes, b"wo");
        assert_eq!(cursor.read_exact(&mut bytes).unwrap_err().kind(), io::ErrorKind::UnexpectedEof);

        let handle: &Handle<Cursor<Vec<u8>>> = cursor.as_ref();
        assert_eq!(handle.call(|cursor, ()| cursor.get_ref().len(), ()).unwrap(), 7);
    }

    #[test]
    fn the_lists_of_a_module_know_each_other() {
        sandboxes!(SB);
        #[sandboxed]
        mod maps {
            use std::collections::BTreeMap;

            use sandgate::{Sandbox, sandboxed};
            use serde::Serialize;
            use serde::de::DeserializeOwned;

            /// A reference with a name is a type that borrows.
            type Text<'a> = &'a String;

            #[sandboxed(in = sandbox, proxy = Map)]
            impl<K: Ord + Serialize + DeserializeOwned> BTreeMap<K, String> {
                pub fn new(sandbox: &Sandbox) -> Self;
                pub fn insert(&mut self, key: K, value: String) -> Option<String>;
                pub fn get(&self, key: &K) -> Option<Text<'_>>;
                pub fn append(&mut self, other: &mut Self);
            }

            #[sandboxed]
            impl Text<'_> {
                pub fn to_uppercase(&self) -> String;
            }
        }

        let (mut map, mut other) = (maps::Map::new(&SB), maps::Map::new(&SB));
        assert_eq!(other.insert(1, "a".into()), None);
        assert_eq!(other.insert(1, "b".into()).as_deref(), Some("a"));
        map.append(&mut other);
        assert_eq!(map.get(&1).unwrap().to_uppercase(), "B");
        assert!(other.get(&1).is_none());
    }

    #[test]
    fn text_and_slices_that_a_method_lends_arrive_as_copies() {
        use std::borrow::Cow;
        use std::ffi::OsStr;
        use std::path::{Path, PathBuf};

        sandboxes!(SB);
        #[sandboxed(in = SB)]
        impl PathBuf {
            fn from(path: String) -> Self;
            fn parent(&self) -> Option<&Path>;
            fn iter(&self) -> Vec<&OsStr>;
            fn to_string_lossy(&self) -> Result<Cow<'_, str>, Fault>;
        }

        struct Name(Vec<u8>);

        #[sandboxed(in = SB)]
        impl Name {
            const fn new(bytes: Vec<u8>) -> Self {
                Name(bytes)
            }

            fn unbound<'a>() -> Cow<'a, str> {
                "any".into()
            }

            fn parts<'a>(&'a self, other: &'a str) -> (&'a [u8], &'a str, &'static str, Self) {
                (&self.0[1..], other.trim(), "name", Name(vec![7, 8]))
            }
        }

        let (proxy, plain) = (PathBufProxy::from("a/b".into()), Path::new("a/b"));
        assert_eq!(proxy.parent().as_deref(), plain.parent());
        assert_eq!(proxy.iter(), plain.iter().collect::<Vec<_>>());
        assert_eq!(proxy.to_string_lossy().unwrap(), "a/b");
        let (bytes, text, lasting, next) = NameProxy::new(vec![1, 2]).parts(" c ");
        assert_eq!((bytes, text, lasting), (vec![2], "c".to_owned(), "name".to_owned()));
        assert_eq!(next.parts("").0, [8]);
        assert_eq!(NameProxy::unbound(), Cow::Borrowed("any"));
        assert!(matches!(NameProxy::unbound(), Cow::Owned(_)));
    }

    #[test]
    fn a_block_with_bodies_keeps_data_as_data_and_finds_each_instantiation() {
        sandboxes!(SB);
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Number<T>(T);

        #[sandboxed(in = SB, proxy = Narrow)]
        impl Number<u8> {
            fn new(other: Option<Self>) -> Self {
                other.unwrap_or(Number(0))
            }

            fn copies(&self) -> Vec<Self> {
                vec![Number(self.0)]
            }

            fn widen(&self) -> Number<u16> {
                Number(self.0.into())
            }
        }

        #[sandboxed(in = SB, proxy = Wide, proxies(Number<u16> as Wide))]
        impl Number<u16> {
            fn copies(&self) -> Vec<Self> {
                vec![Number(self.0)]
            }

            fn get(&self) -> u16 {
                self.0
            }
        }

        let number = Narrow::new(Some(Number(7)));
        assert_eq!((number.copies(), number.widen().copies()[0].get()), (vec![Number(7)], 7));
    }

    #[test]
    fn a_builders_methods_chain_unless_they_return_another_value() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        impl DirBuilder {
            fn new() -> Self;
            fn recursive(&mut self, recursive: bool) -> Result<&mut Self, Fault>;

            fn describe(&self) -> String {
                format!("{self:?}")
            }

            fn another(&mut self) -> Result<&mut Self, Fault> {
                Ok(Box::leak(Box::new(Self::new())))
            }
        }

        let mut builder = DirBuilderProxy::new();
        let described = builder.recursive(true).unwrap().describe();
        assert_eq!(described, format!("{:?}", DirBuilder::new().recursive(true)));
        assert_mentions(builder.another().unwrap_err(), "another value than its `self`");
    }
);
