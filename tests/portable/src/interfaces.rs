//! The attribute on modules, `extern` blocks and `impl` blocks.

use std::ffi::CStr;

use sandgate::{Fault, sandboxed};

use crate::ran;
use crate::settings::PLAIN;

#[sandboxed(in = crate::settings::PLAIN, strict)]
pub mod text {
    pub fn shout(text: &str) -> Result<String, sandgate::Fault> {
        Ok(loud(text))
    }

    fn loud(text: &str) -> String {
        crate::ran(text.to_uppercase())
    }
}

#[sandboxed(in = PLAIN)]
unsafe extern "C" {
    pub safe fn strlen(text: &CStr) -> Result<usize, Fault>;
}

pub struct Book(Vec<String>);
pub struct Page<'a>(&'a str);

#[sandboxed(in = PLAIN, proxies(Page))]
impl Book {
    pub fn new(pages: Vec<String>) -> Result<Self, Fault> {
        ran(Ok(Self(pages)))
    }

    pub fn page(&self, number: usize) -> Page<'_> {
        Page(&self.0[number])
    }
}

#[sandboxed(in = PLAIN)]
impl Page<'_> {
    pub fn text(&self) -> &str {
        self.0
    }
}

#[sandboxed(in = PLAIN, proxy = Text)]
impl String {
    pub fn new() -> Result<Self, Fault>;
    pub fn push_str(&mut self, text: &str);
    pub fn to_uppercase(&self) -> Result<Box<str>, Fault>;
}
