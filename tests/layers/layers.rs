//! Checks the structure of each library: `cargo test -p sandgate-layers [CRATE]`.
//!
//! The order of the `mod` lines in a root is the order of its layers, lowest first.

mod paths;
mod tree;
mod order;
mod syscalls;
mod unsafe_code;
mod self_test;

use std::path::Path;

use tree::{Files, Module};

/// Modules whose children are layers, like those of a `lib.rs`.
const INNER_ROOTS: [&str; 1] = ["backend-mpk/src/x86/mod.rs"];

/// The crates that must deny unsafe code at the root.
const DENY_UNSAFE: [&str; 4] = ["", "core", "backend-mpk", "backend-process"];

/// Every breach of the rules by the crate in `folder`.
fn check(files: Files, folder: &str) -> Vec<String> {
    let root = Module::load(files, &Path::new(folder).join("src/lib.rs"));
    let mut roots = vec![&root];
    for file in INNER_ROOTS.map(Path::new) {
        if file.starts_with(root.source.file.parent().unwrap()) {
            let inner = root.descendants().into_iter().find(|module| module.source.file == file);
            roots.push(inner.unwrap_or_else(|| panic!("{} is not a module", file.display())));
        }
    }
    let mut errors = order::check(&roots);
    errors.extend(syscalls::check(&root));
    if DENY_UNSAFE.contains(&folder) {
        errors.extend(unsafe_code::check(&root));
    }
    errors
}

fn workspace_file(file: &Path) -> Option<String> {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(file)).ok()
}

macro_rules! crates {
    ($($test:ident: $folder:literal,)*) => {
        const CHECKED: &[&str] = &[$($folder),*];
        $(
            #[test]
            fn $test() {
                let errors = check(&workspace_file, $folder);
                assert!(errors.is_empty(), "\n{}\n", errors.join("\n"));
            }
        )*
    };
}

crates! {
    sandgate: "",
    core: "core",
    backend_mpk: "backend-mpk",
    backend_process: "backend-process",
    c_api: "c-api",
    macros: "macros",
    serde_fast: "serde-fast",
    compat_globals: "compat/globals",
    compat_sandcrust: "compat/sandcrust",
    compat_sdradrustffi: "compat/sdradrustffi",
    fixtures: "tests/fixtures",
}

#[test]
fn every_published_library_is_checked() {
    let manifest = |folder: &str| workspace_file(&Path::new(folder).join("Cargo.toml")).unwrap();
    let workspace = manifest("");
    let (members, _) = workspace.split_once("\nmembers = [").unwrap().1.split_once(']').unwrap();
    for member in members.split('"').skip(1).step_by(2) {
        let is_published = !manifest(member).lines().any(|line| line == "publish = false");
        assert!(!is_published || CHECKED.contains(&member), "add {member} to `crates!`");
    }
}

#[test]
fn every_path_in_the_architecture_page_exists() {
    let page = workspace_file(Path::new("docs/architecture.md")).unwrap();
    let is_path = |text: &&str| text.contains('/') && !text.contains(' ');
    let paths: Vec<&str> = page.split('`').skip(1).step_by(2).filter(is_path).collect();
    assert!(paths.len() > 50, "the page's paths were not found");
    for path in paths {
        let full = match path.split_once('/').unwrap() {
            ("mpk", rest) => format!("backend-mpk/src/x86/{rest}"),
            ("process", rest) => format!("backend-process/src/{rest}"),
            _ => path.into(),
        };
        assert!(Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(full).exists(), "{path}");
    }
}
