use sandgate::sandboxed;

#[sandboxed]
fn in_a_row(_rows: &[(&str, &[u32])]) {}

#[sandboxed]
fn written_back(_words: &mut Vec<&str>) {}

#[sandboxed]
fn each_mutably(_chunks: Vec<&mut [u8]>) {}

#[sandboxed]
fn for_ever(_name: Option<&'static str>) {}

#[sandboxed]
fn many_handles(_all: &[&sandgate::Handle<u8>]) {}

#[sandboxed]
fn many_callbacks(_all: Vec<sandgate::Callback<'_, u8, ()>>) {}

fn main() {}
