use sandgate::{Sandbox, sandboxed};
use std::sync::Arc;

#[sandboxed(in = sandbox)]
fn owned(sandbox: &Arc<Sandbox>) {}

struct Parser;

#[sandboxed(in = sandbox)]
impl Parser {
    fn new(sandbox: &Sandbox) -> Self {
        Self
    }

    fn version() -> u32 {
        1
    }
}

#[sandboxed(in = sandbox)]
mod library {
    pub fn open(sandbox: &sandgate::Sandbox) {}

    pub fn version() {}

    mod inner {
        #[sandgate::sandboxed]
        fn hidden() {}
    }
}

fn main() {}
