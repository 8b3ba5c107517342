//! A reply that the host has no memory for fails the call, and the host lives on.

use std::collections::{HashMap, LinkedList};
use std::ffi::CString;
use std::sync::Arc;

use sandgate::Format;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};

use crate::harness::*;
use crate::probes::page_size;

const ROOM: usize = 12 << 20;

/// Is sent as `count` copies of an element, and received as a `Collection`. An `mpk` guest shares
/// the host's limit, so it must not need the memory itself.
struct Many<Collection, Element> {
    count: usize,
    element: Element,
    _received: Option<Collection>,
}

impl<C, E: Serialize> Serialize for Many<C, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(std::iter::repeat_n(&self.element, self.count))
    }
}

impl<'de, C: Deserialize<'de>, E: Default> Deserialize<'de> for Many<C, E> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let _received = Some(C::deserialize(deserializer)?);
        Ok(Self { count: 0, element: E::default(), _received })
    }
}

fn many<C, E: Default>(count: usize) -> Many<C, E> {
    Many { count, element: E::default(), _received: None }
}

/// Runs `work` with only `room` more bytes of address space.
fn with_room<R>(room: usize, work: impl FnOnce() -> R) -> R {
    let limit = |bytes| {
        let limit = libc::rlimit { rlim_cur: bytes, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the call only reads `limit`.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
    };
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = statm.split(' ').next().unwrap().parse().unwrap();
    limit((pages * page_size() + room) as u64);
    let result = work();
    limit(libc::RLIM_INFINITY);
    result
}

#[track_caller]
fn assert_too_large<R: Serialize + DeserializeOwned>(
    sandbox: &'static Sandbox,
    make: fn(usize) -> R,
    size: usize,
) {
    // This starts the guest, and shows that only the lack of memory fails the next call.
    sandbox.call(make, 1).map(drop).unwrap();
    let fault = with_room(ROOM, || sandbox.call(make, size).map(drop)).unwrap_err();
    assert_eq!(fault.kind(), FaultKind::TooLarge, "{fault}");
    assert_mentions(fault, "memory");
}

/// Larger in memory than in a message.
type Wide = Option<[u64; 31]>;

fn assert_collections_fail(sandbox: &'static Sandbox) {
    assert_too_large(sandbox, many::<Vec<Wide>, Wide>, 100_000);
    assert_too_large(sandbox, many::<Vec<Box<Wide>>, Wide>, 100_000);
    assert_too_large(sandbox, many::<LinkedList<Option<u128>>, Wide>, 400_000);
    assert_too_large(sandbox, |count| vec![vec![None::<[u64; 31]>; 100]; count], 1000);
    assert_too_large(
        sandbox,
        |count| (0..count).map(|key| (key, None)).collect::<HashMap<usize, Wide>>(),
        60_000,
    );
    // What fits still arrives.
    with_room(ROOM, || sandbox.call(many::<Vec<Wide>, Wide>, 6000).map(drop)).unwrap();
}

/// With one arena, glibc has no address space in store that the limit has already counted.
macro_rules! alone_with_one_arena {
    () => {
        alone!("MALLOC_ARENA_MAX" = "1", "MALLOC_MMAP_THRESHOLD_" = "131072");
    };
}

both_backends!(
    #[test]
    fn collections_that_do_not_fit_fail_the_call() {
        alone_with_one_arena!();
        sandboxes!(SB.codec(Format::Fast));
        assert_collections_fail(&SB);
    }

    #[test]
    fn runs_that_do_not_fit_fail_the_call() {
        alone_with_one_arena!();
        sandboxes!(SB.codec(Format::Fast));
        // A worker's mailbox takes as much room again as a run that is sent through it.
        let fits_once = if BACKEND == Backend::Mpk { ROOM * 2 / 3 } else { ROOM * 2 / 5 };
        assert_too_large(&SB, |len| vec![1u8; len], ROOM * 2);
        assert_too_large(&SB, |len| Arc::<[u8]>::from(vec![1; len]), fits_once);
        assert_too_large(&SB, |len| Arc::<str>::from("a".repeat(len)), fits_once);
        assert_too_large(&SB, |len| CString::new(vec![1; len]).unwrap(), fits_once);
    }

    #[test]
    #[cfg(feature = "cbor")]
    fn cbor_fails_the_call_too() {
        alone_with_one_arena!();
        sandboxes!(SB.codec(Format::Cbor));
        assert_collections_fail(&SB);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn other_codecs_fail_the_call_too() {
        alone_with_one_arena!();
        sandboxes!(SB.codec(Format::Bincode));
        assert_collections_fail(&SB);
        let fits_once = if BACKEND == Backend::Mpk { ROOM * 2 / 3 } else { ROOM * 2 / 5 };
        assert_too_large(&SB, |len| "a".repeat(len), fits_once);
    }
);
