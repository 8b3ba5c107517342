//! Errors that have sources: boxed ones, `io::Error`, and `anyhow::Error`.

use std::error::Error;
use std::io::ErrorKind;
use std::{fmt, io, iter};

use sandgate::{Codec, CodecError};
use sandgate_fixtures::bugs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::harness::*;

type AnyError = Box<dyn Error + Send + Sync>;

#[derive(Debug)]
struct Wrapped(String, AnyError);

impl fmt::Display for Wrapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for Wrapped {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.1)
    }
}

#[derive(Debug)]
struct Cycle;

impl fmt::Display for Cycle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("again")
    }
}

impl Error for Cycle {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self)
    }
}

fn wrap(message: impl ToString, source: impl Into<AnyError>) -> Wrapped {
    Wrapped(message.to_string(), source.into())
}

fn missing() -> io::Error {
    io::Error::from_raw_os_error(libc::ENOENT)
}

const SAMPLES: usize = 5;

fn sample(number: usize) -> io::Error {
    match number {
        0 => missing(),
        1 => ErrorKind::UnexpectedEof.into(),
        2 => io::Error::new(ErrorKind::InvalidData, "bad magic"),
        3 => io::Error::new(ErrorKind::InvalidData, wrap("no header", wrap("no block", "empty"))),
        _ => io::Error::new(ErrorKind::TimedOut, wrap("no font", missing())),
    }
}

/// A message, with the kind and errno of an `io::Error`.
type Link = (String, Option<(ErrorKind, Option<i32>)>);

fn links(error: &(dyn Error + 'static)) -> Vec<Link> {
    let io = |error: &io::Error| (error.kind(), error.raw_os_error());
    iter::successors(Some(error), |&error| error.source())
        .map(|error| (error.to_string(), error.downcast_ref().map(io)))
        .collect()
}

#[derive(Debug, Serialize, Deserialize)]
enum LoadError {
    Io {
        #[serde(with = "sandgate::io_error")]
        source: io::Error,
        line: u32,
    },
    Crashed(Fault),
}

impl From<Fault> for LoadError {
    fn from(fault: Fault) -> Self {
        Self::Crashed(fault)
    }
}

struct Cbor;

impl Codec for Cbor {
    fn encode<T: Serialize>(value: &T, out: impl io::Write) -> Result<(), CodecError> {
        Ok(ciborium::into_writer(value, out)?)
    }

    fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, CodecError> {
        Ok(ciborium::from_reader(bytes)?)
    }
}

fn fail_to_load(number: usize) -> Result<(), LoadError> {
    Err(LoadError::Io { source: sample(number), line: 7 })
}

#[track_caller]
fn assert_fields_cross(load: impl Fn(usize) -> Result<(), LoadError>) {
    for number in 0..SAMPLES {
        match load(number) {
            Err(LoadError::Io { source, line: 7 }) => {
                assert_eq!(links(&source), links(&sample(number)));
            }
            other => panic!("{other:?}"),
        }
    }
}

fn crash_guest() {
    assert!(sandgate::in_guest());
    // SAFETY: this is a guest, as checked above.
    unsafe { bugs::write_null() };
}

both_backends!(
    #[test]
    fn io_errors_and_boxed_errors_keep_their_sources() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn plain(number: usize) -> io::Result<()> {
            Err(sample(number))
        }
        #[sandboxed(in = SB)]
        fn boxed(number: usize) -> Result<(), AnyError> {
            Err(wrap("cannot load", sample(number)).into())
        }
        for number in 0..SAMPLES {
            assert_eq!(links(&plain(number).unwrap_err()), links(&sample(number)));
            let outside = wrap("cannot load", sample(number));
            assert_eq!(links(&*boxed(number).unwrap_err()), links(&outside));
        }
    }

    #[test]
    fn a_nested_calls_fault_is_found_among_the_sources() {
        static CALLEES: [&Sandbox; 1] = [&INNER];
        sandboxes!(OUTER.allow_calls(&CALLEES), INNER);
        #[sandboxed(in = INNER)]
        fn inner() -> io::Result<()> {
            crash_guest();
            Ok(())
        }
        #[sandboxed(in = OUTER)]
        fn outer() -> Result<(), AnyError> {
            Ok(inner().map_err(|error| wrap("cannot render", error))?)
        }
        let error = outer().unwrap_err();
        let fault = error.source().unwrap().downcast_ref::<Fault>().unwrap();
        assert_eq!((fault.kind(), fault.is_from_guest()), (FaultKind::Memory, true));
    }

    #[test]
    fn a_long_chain_keeps_its_start_and_its_root_and_says_what_it_lacks() {
        sandboxes!(SB);
        fn chain_of(len: usize) -> AnyError {
            (1..len).rfold(missing().into(), |source, depth| wrap(depth, source).into())
        }
        #[sandboxed(in = SB)]
        fn fail(len: usize) -> Result<(), AnyError> {
            Err(chain_of(len))
        }
        assert_eq!(links(&*fail(128).unwrap_err()), links(&*chain_of(128)));
        for len in [129, 1000] {
            let mut expected = links(&*chain_of(len));
            expected.splice(126..len - 1, [(format!("{} causes are left out", len - 127), None)]);
            assert_eq!(links(&*fail(len).unwrap_err()), expected);
        }
    }

    #[test]
    fn a_cyclic_chain_ends_with_a_note() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn fail() -> Result<(), AnyError> {
            Err(Cycle.into())
        }
        let links = links(&*fail().unwrap_err());
        assert_eq!((links.len(), &*links[125].0), (127, "again"));
        assert_mentions(&links[126].0, "no end");
    }

    #[test]
    fn an_io_error_is_a_field_with_the_default_codec_and_with_a_custom_one() {
        sandboxes!(SB);
        #[sandboxed(in = SB)]
        fn load(number: usize) -> Result<(), LoadError> {
            fail_to_load(number)
        }
        #[sandboxed(in = SB, codec = Cbor)]
        fn load_as_cbor(number: usize) -> Result<(), LoadError> {
            fail_to_load(number)
        }
        assert_fields_cross(load);
        assert_fields_cross(load_as_cbor);
    }

    #[test]
    #[cfg(feature = "bincode")]
    fn an_io_error_is_a_field_with_bincode() {
        sandboxes!(SB.codec(sandgate::Format::Bincode));
        assert_fields_cross(|number| SB.call(fail_to_load, number).unwrap());
    }

    #[test]
    #[cfg(feature = "anyhow")]
    fn an_anyhow_error_reads_as_it_does_outside() {
        sandboxes!(SB);
        fn in_context(number: usize) -> anyhow::Error {
            let inner =
                if number < SAMPLES { sample(number).into() } else { anyhow::anyhow!("no") };
            inner.context("page 3").context("cannot render")
        }
        #[sandboxed(in = SB)]
        fn render(number: Option<usize>) -> anyhow::Result<u8> {
            number.map_or(Ok(9), |number| Err(in_context(number)))
        }
        assert_eq!(render(None).unwrap(), 9);
        for number in 0..=SAMPLES {
            let [crossed, outside] =
                [render(Some(number)).unwrap_err(), in_context(number)].map(|error| {
                    let io = error.downcast_ref::<io::Error>().map(|io| links(io));
                    (format!("{error:#}"), links(error.as_ref()), io)
                });
            assert_eq!(crossed, outside);
        }
    }

    #[test]
    #[cfg(feature = "anyhow")]
    fn anyhow_finds_the_calls_own_fault_and_a_nested_one() {
        use anyhow::Context;
        static CALLEES: [&Sandbox; 1] = [&INNER];
        sandboxes!(OUTER.allow_calls(&CALLEES), INNER);
        #[sandboxed(in = INNER)]
        fn inner() -> anyhow::Result<()> {
            crash_guest();
            Ok(())
        }
        #[sandboxed(in = OUTER)]
        fn outer(inside_io: bool) -> anyhow::Result<()> {
            let result = inner().context("page 3");
            let result =
                if inside_io { result.map_err(|it| io::Error::other(it).into()) } else { result };
            result.context("cannot render")
        }
        let describe = |error: &anyhow::Error| {
            error.downcast_ref::<Fault>().map(|fault| (fault.kind(), fault.is_from_guest()))
        };
        assert_eq!(describe(&inner().unwrap_err()), Some((FaultKind::Memory, false)));
        for inside_io in [false, true] {
            let error = outer(inside_io).unwrap_err();
            assert_eq!(describe(&error), Some((FaultKind::Memory, true)));
            assert_eq!(error.is::<io::Error>(), inside_io);
            assert_mentions(format!("{error:#}"), "cannot render: page 3: the guest reports: ");
        }
    }
);
