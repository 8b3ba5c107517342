//! tree-sitter's JSON grammar, with a lexer that writes through a wild pointer at a stray `@`.

use std::ptr;
use std::sync::OnceLock;

use tree_sitter_json::LANGUAGE as JSON;
use tree_sitter_language::LanguageFn;

/// The grammar, as any grammar crate exports it.
// SAFETY: the tables are those that tree-sitter generated for JSON. The lexer is wrong on purpose.
pub const LANGUAGE: LanguageFn = unsafe { LanguageFn::from_raw(language) };

unsafe extern "C" {
    fn add_lexer_bug(original: *const ()) -> *const ();
}

extern "C" fn language() -> *const () {
    static GRAMMAR: OnceLock<usize> = OnceLock::new();
    // SAFETY: JSON's function returns a static grammar, and the lock lets C write its copy only once.
    let copy = || unsafe { add_lexer_bug(JSON.into_raw()()) }.expose_provenance();
    ptr::with_exposed_provenance(*GRAMMAR.get_or_init(copy))
}
