//! Runs the code blocks of the manual as doctests. The README's are sandgate's own.

#![doc(test(attr(deny(warnings))))]

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/service.md")]
struct Service;
