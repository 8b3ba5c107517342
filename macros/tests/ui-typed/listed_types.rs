use std::borrow::Cow;
use std::cell::Cell;
use std::path::PathBuf;

use sandgate::sandboxed;

#[sandboxed]
impl PathBuf {
    fn capacity(&self) -> String;
    fn size(&self) -> usize;
    fn read_link(&self) -> Vec<Self>;
}

struct Text(Cell<u8>, String);
struct Part<'a>(&'a Cell<u8>);

#[sandboxed(proxies(Part))]
impl Text {
    #[allow(mismatched_lifetime_syntaxes)]
    fn hidden_borrow(&self) -> (Part<'_>, Cow<str>) {
        (Part(&self.0), Cow::Borrowed(&self.1))
    }
}

#[sandboxed]
impl Part<'_> {
    fn get(&self) -> u8 {
        self.0.get()
    }
}

fn main() {}
