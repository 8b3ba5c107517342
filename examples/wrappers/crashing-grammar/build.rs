//! Compiles the faulty lexer.

use std::env;
use std::path::Path;

fn main() {
    println!("cargo::rerun-if-changed=lexer.c");
    let public = env::var_os("DEP_TREE_SITTER_INCLUDE").expect("tree-sitter names its headers");
    // The layout of a grammar is in a header beside the library's source.
    let source = Path::new(&public).with_file_name("src");
    cc::Build::new().file("lexer.c").include(source).compile("crashing_grammar");
}
