use std::fs::{self, File};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use sandgate::{Fault, FaultKind};

/// A folder that is removed when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(name: &str) -> Self {
        let path = std::env::temp_dir().join(format!("portable-{name}-{}", std::process::id()));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    pub fn file(&self, name: &str, text: &str) -> File {
        fs::write(self.0.join(name), text).unwrap();
        File::options().read(true).write(true).open(self.0.join(name)).unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Asserts that the call failed for want of a backend, and that the message ends with `advice`.
#[track_caller]
pub fn assert_unavailable<T>(result: Result<T, impl Into<io::Error>>, advice: &str) {
    let error = result.err().expect("the call has run").into();
    let fault: Fault = error.downcast().expect("the error is a fault");
    let text = fault.to_string();
    assert_eq!(fault.kind(), FaultKind::Unavailable, "{text}");
    let reason = format!("sandgate cannot sandbox on {} (", std::env::consts::OS);
    assert!(text.contains(&reason) && text.ends_with(advice), "{text}");
}

/// The fault with which a function that returns no `Result` panics.
pub fn caught<T>(call: impl FnOnce() -> T) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|payload| *payload.downcast().unwrap())
}
