//! Finds out whether a function is this guest's own, where only the host can evaluate its `in`.

use std::borrow::Cow;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use sandgate_core::fault::{Cause, FaultKind, Outcome};
use sandgate_core::guest::{self, Guest};
use sandgate_core::os::process::is_guest_image;
use sandgate_core::protocol::{CallFlags, ToGuest, ToHost};
use serde_fast::Sink;

use super::upcalls::{decode_answer, wrong_answer};
use crate::settings::{ONE_CALL_FORK, Settings};

/// Where a guest's call goes.
pub enum Destination {
    /// To this guest, as a plain call.
    Here(LocalSandboxGuard),
    Elsewhere(Callee),
}

/// What a guest must know of another sandbox to call it.
pub struct Callee {
    pub name: Cow<'static, str>,
    pub codec_flag: Outcome<CallFlags>,
}

/// Two ways to recognise an `in` expression.
#[derive(Clone, Copy)]
pub struct PlaceKey {
    /// The address of the code that evaluates it.
    pub code: u64,
    /// A hash of its text, and of the module that it stands in.
    pub spelling: u64,
}

/// Whether this is a guest of the sandbox with this identity, whose functions are then plain calls.
#[inline]
pub fn is_inside(identity: u64, settings: &Settings) -> bool {
    guest::config().is_some_and(|config| {
        config.identity == identity
            || (config.identity == ONE_CALL_FORK && settings.family.is_some())
    })
}

/// Whether this guest may lack state that the host has. A one-call fork has all of it, and a guest
/// of the `none` backend shares it.
#[inline(always)]
pub fn lacks_host_state() -> bool {
    is_guest_image() && guest::config().is_some_and(|config| config.identity != ONE_CALL_FORK)
}

/// Where the host says that registered function number `function` runs, if it can be asked.
#[inline(always)]
pub fn through_host(place: PlaceKey, function: usize) -> Option<Destination> {
    let here = || Destination::Here(LocalSandboxGuard::NOTHING);
    match Guest::current() {
        Some(_) if LocalSandboxGuard::has(place.code) => Some(here()),
        Some(guest) => {
            ask(guest, function, || LocalSandboxGuard::add(place)).or_else(|| wrong_answer())
        }
        // Another thread cannot ask. All that it can call is its own sandbox.
        None => LocalSandboxGuard::has(place.spelling).then(here),
    }
}

/// Where the host says that a function runs for which an argument decides that. `hint` tells it
/// which, and `name` is all that the guest knows of that sandbox.
#[cold]
pub fn by_hint(function: usize, hint: u64, name: &str) -> Destination {
    let refused = |cause| {
        Destination::Elsewhere(Callee { name: name.to_owned().into(), codec_flag: Err(cause) })
    };
    let Some(guest) = Guest::current() else { return refused(other_thread()) };
    if let Err(error) = guest.mailbox.writer(guest.free_offset.get()).write(&hint.to_ne_bytes()) {
        return refused(error.into());
    }
    ask(guest, function, || LocalSandboxGuard::NOTHING).unwrap_or_else(|| {
        let text = "this guest may not call that sandbox; list it in allow_calls";
        refused(Cause::new(FaultKind::Denied, text))
    })
}

/// Returns `None` if the host knows of no such sandbox.
fn ask(
    guest: &Guest,
    function: usize,
    own: impl FnOnce() -> LocalSandboxGuard,
) -> Option<Destination> {
    match guest.ask(ToHost::Locate { function, answer_at: guest.free_offset.get() }) {
        Some(ToGuest::RunsHere) => Some(Destination::Here(own())),
        Some(ToGuest::RunsElsewhere(sandbox)) => {
            let (name, flags): (String, _) = decode_answer(guest, sandbox);
            let codec_flag = Ok(CallFlags::from_bits_retain(flags));
            Some(Destination::Elsewhere(Callee { name: name.into(), codec_flag }))
        }
        Some(ToGuest::Continue) => None,
        _ => wrong_answer(),
    }
}

/// The refusal of a nested call from a thread that cannot reach the host.
pub fn other_thread() -> Box<Cause> {
    let text =
        "a guest may call another sandbox only on the thread that runs its sandboxed function";
    Cause::new(FaultKind::Denied, text)
}

/// Stands for a place that is known to be this guest's own. All are forgotten when the first is
/// dropped, because the next call may find the host's state changed.
pub struct LocalSandboxGuard {
    is_first: bool,
}

/// Only the thread that serves calls writes these. A place that does not fit is asked about again.
static KEYS: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
static KEYS_IN_USE: AtomicUsize = AtomicUsize::new(0);

impl LocalSandboxGuard {
    pub const NOTHING: Self = Self { is_first: false };

    pub fn add(place: PlaceKey) -> Self {
        let keys = [place.code, place.spelling];
        let in_use = KEYS_IN_USE.load(Relaxed);
        if let Some(slots) = KEYS.get(in_use..in_use + keys.len()) {
            slots.iter().zip(keys).for_each(|(slot, key)| slot.store(key, Relaxed));
            KEYS_IN_USE.store(in_use + keys.len(), Release);
        }
        Self { is_first: in_use == 0 }
    }

    fn has(key: u64) -> bool {
        KEYS[..KEYS_IN_USE.load(Acquire)].iter().any(|slot| slot.load(Relaxed) == key)
    }
}

impl Drop for LocalSandboxGuard {
    #[inline]
    fn drop(&mut self) {
        if self.is_first {
            KEYS_IN_USE.store(0, Relaxed);
        }
    }
}
