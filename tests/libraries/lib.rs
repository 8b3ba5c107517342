//! What the programs beside this file share.
//!
//! Each runs one library outside a sandbox, and then inside one with the fewest settings that it
//! needs. `SANDGATE_BACKEND` names the backend. A program starts in an empty folder, and fills it.

mod requests;

use std::ffi::{CStr, CString, c_char};
use std::fmt::Debug;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use sandgate::Sandbox;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::requests::Service;

/// A sandbox with the default policy. Its timeout is generous because of emulators.
pub const fn sandbox(name: &'static str) -> Sandbox {
    Sandbox::named(name).timeout(Duration::from_secs(120))
}

/// Makes a sandbox whose settings are not constant last like a static one.
pub fn keep(sandbox: Sandbox) -> &'static Sandbox {
    Box::leak(Box::new(sandbox))
}

/// Makes an empty folder in the working directory, and returns its absolute path.
pub fn new_folder(name: &str) -> PathBuf {
    let path = env::current_dir().unwrap().join(name);
    fs::create_dir(&path).unwrap();
    path
}

/// A path as a setting takes it.
pub fn grant(path: &Path) -> &'static [&'static str] {
    vec![&*path.to_str().unwrap().to_owned().leak()].leak()
}

/// A path as C takes it.
pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap()
}

/// Copies a library's text. Null is the empty text.
///
/// # Safety
/// `text` is null or a C string.
pub unsafe fn copy_text(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: it is not null, so the caller says that it is a C string.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// The backend under test, as `SANDGATE_BACKEND` names it.
pub fn backend() -> String {
    env::var("SANDGATE_BACKEND").expect("SANDGATE_BACKEND names the backend to test")
}

/// Checks that the sandbox has not fallen back to the other backend.
#[track_caller]
pub fn assert_backend(sandbox: &'static Sandbox) {
    let active = format!("{:?}", sandbox.active_backend().unwrap());
    assert_eq!(active.to_lowercase(), backend(), "{}", sandbox.report());
}

/// What the sandbox's guests were refused, a line each.
pub fn refusals(sandbox: &'static Sandbox) -> String {
    sandbox.refusals().iter().map(|refusal| format!("{refusal}\n")).collect()
}

/// Calls `work` in a guest. A fault fails the test.
#[track_caller]
pub fn inside<A, R>(sandbox: &'static Sandbox, work: fn(A) -> R, argument: A) -> R
where
    A: Serialize + DeserializeOwned,
    R: Serialize + DeserializeOwned,
{
    assert_backend(sandbox);
    match sandbox.call(work, argument) {
        Ok(result) => result,
        Err(fault) => panic!("{fault}\n{}", refusals(sandbox)),
    }
}

/// Checks a guest's result against the one from outside.
#[track_caller]
pub fn assert_same<R: Debug + PartialEq>(sandbox: &'static Sandbox, inside: &R, outside: &R) {
    if inside == outside {
        return;
    }
    // A picture is too long to print.
    let texts = [inside, outside].map(|result| format!("{result:?}"));
    let alike = texts[0].chars().zip(texts[1].chars()).take_while(|(a, b)| a == b).count();
    let [inside, outside] = texts
        .map(|text| text.chars().skip(alike.saturating_sub(100)).take(600).collect::<String>());
    panic!("the results differ\n inside: {inside}\noutside: {outside}\n{}", refusals(sandbox));
}

/// Checks that `work` gives the result from outside in a first guest, and again in a fresh one.
#[track_caller]
pub fn assert_gives<R>(sandbox: &'static Sandbox, work: fn(()) -> R, outside: &R)
where
    R: Debug + PartialEq + Serialize + DeserializeOwned,
{
    for _ in 0..2 {
        assert_same(sandbox, &inside(sandbox, work, ()), outside);
        sandbox.reset();
    }
    sandbox.shutdown();
}

/// Checks that a sandbox that lacks `setting` does not give the result from outside, and that a
/// refusal names the setting.
#[track_caller]
pub fn assert_needs<R>(setting: &str, lacking: &'static Sandbox, work: fn(()) -> R, outside: &R)
where
    R: PartialEq + Serialize + DeserializeOwned,
{
    assert_backend(lacking);
    assert!(lacking.call(work, ()).ok().as_ref() != Some(outside), "{setting} is not needed");
    assert_asks_for(setting, lacking);
    lacking.shutdown();
}

/// Checks that one of the sandbox's refusals names `setting`.
#[track_caller]
pub fn assert_asks_for(setting: &str, sandbox: &'static Sandbox) {
    let refusals = refusals(sandbox);
    assert!(refusals.contains(setting), "no refusal names {setting}:\n{refusals}");
}
