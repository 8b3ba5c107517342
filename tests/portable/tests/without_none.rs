//! Without the feature `none`, not even `SANDGATE_BACKEND=none` runs a body.
#![cfg(not(any(
    feature = "optional",
    all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))
)))]

use sandgate::FaultKind;
use sandgate_portable::{bodies_run, values};

#[test]
fn the_fault_names_the_feature() {
    assert_eq!(std::env::var("SANDGATE_BACKEND").as_deref(), Ok("none"));
    let fault = values::is_in_guest().unwrap_err();
    assert_eq!((fault.kind(), bodies_run()), (FaultKind::Unavailable, 0));
    assert!(fault.to_string().contains("turn on sandgate's feature `none`"), "{fault}");
}
