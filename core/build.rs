//! Sets `cfg(has_backends)` on the targets that can sandbox. All others get the stubs.
//!
//! `sandgate` and `sandgate-core` each have this file, and their manifests repeat its condition.

fn main() {
    let is = |key: &str, values: &[&str]| {
        std::env::var(format!("CARGO_CFG_TARGET_{key}")).is_ok_and(|it| values.contains(&&*it))
    };
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(has_backends)");
    if is("OS", &["linux"])
        && is("ENV", &["gnu", "musl"])
        && is("ARCH", &["x86_64", "aarch64"])
        && is("POINTER_WIDTH", &["64"])
    {
        println!("cargo::rustc-cfg=has_backends");
    }
}
