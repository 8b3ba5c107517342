//! Runs the code blocks of the manual as doctests. The README's are sandgate's own.

#![doc(test(attr(deny(warnings))))]

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/arguments.md")]
struct Arguments;

#[cfg(doctest)]
#[doc = include_str!("../../docs/proxies.md")]
struct Proxies;

#[cfg(doctest)]
#[doc = include_str!("../../docs/sandboxes.md")]
struct Sandboxes;

#[cfg(doctest)]
#[doc = include_str!("../../docs/c-libraries.md")]
struct CLibraries;

#[cfg(doctest)]
#[doc = include_str!("../../docs/service.md")]
struct Service;
