//! The sandboxes under test. Each route has the same functions.

pub mod bodies;
pub mod fresh;
pub mod from_c;
pub mod limited;
pub mod streams;

use std::sync::LazyLock;
use std::time::Duration;

use sandgate::{Backend, Callback, Fault, Format, Handle, HostMemory, Sandbox, Shared};
use sandgate::{Transport, sandboxed};
use sandgate_fixtures::snappy;
use serde::{Deserialize, Serialize};

use crate::codecs::{self, Bitcode, Payload, Postcard};
use crate::data::GIB;
use crate::measure::Contender;
use bodies::Chore;

/// The name of the contender that uses no sandbox.
pub const DIRECT: &str = "direct";

/// The codecs that the sections on real libraries compare.
pub const CODECS: [&str; 3] = *codecs::NAMES.first_chunk().unwrap();

/// A function in one version for each of `CODECS`.
pub type PerCodec<F> = [F; 3];
pub type BytesFn<R> = fn(&[u8]) -> R;
pub type SharedFn = fn(&Shared, &mut Shared) -> Option<usize>;
pub type Rows = Result<Vec<Vec<u8>>, String>;

/// The most threads that call one pool.
pub const POOL_SIZE: usize = 8;

/// A backend, with the settings that decide how data reaches it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Route {
    Readable,
    Hidden,
    Process,
    IpcChannel,
}

impl Route {
    /// The routes that most tables show.
    pub const MAIN: [Self; 3] = [Self::Readable, Self::Hidden, Self::Process];
    pub const MPK: [Self; 2] = [Self::Readable, Self::Hidden];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Readable => "mpk readable",
            Self::Hidden => "mpk hidden",
            Self::Process => "process",
            Self::IpcChannel => "process over ipc-channel",
        }
    }

    pub const fn sandbox(self) -> Sandbox {
        let sandbox =
            Sandbox::named(self.name()).max_message(6 * GIB).allow_read(&[bodies::MANIFEST]);
        match self {
            Self::Readable => sandbox.backend(Backend::Mpk).host_memory(HostMemory::Readable),
            Self::Hidden => sandbox.backend(Backend::Mpk),
            Self::Process => sandbox.backend(Backend::Process),
            Self::IpcChannel => sandbox.backend(Backend::Process).transport(Transport::IpcChannel),
        }
    }

    /// How often a long run of bytes has to be copied on its way in, and on its way out.
    pub fn copies(self) -> (f64, f64) {
        match self {
            Self::Readable => (0.0, 1.0),
            Self::Hidden => (1.0, 1.0),
            Self::Process | Self::IpcChannel => (1.0, 2.0),
        }
    }

    pub fn is_available(self) -> bool {
        !Self::MPK.contains(&self) || why_no_mpk().is_none()
    }

    /// Those of `MAIN` that this machine can run.
    pub fn available() -> impl Iterator<Item = Self> {
        Self::MAIN.into_iter().filter(|route| route.is_available())
    }

    pub fn guest(self) -> &'static Guest {
        match self {
            Self::Readable => &readable::GUEST,
            Self::Hidden => &hidden::GUEST,
            Self::Process => &process::GUEST,
            Self::IpcChannel => &ipc_channel::GUEST,
        }
    }

    /// Functions that return a clone of their argument, for the first of `codecs::NAMES`.
    pub fn echoes<T: Payload>(self) -> Vec<fn(&T) -> T> {
        match self {
            // It differs from `Hidden` only for slices.
            Self::Readable => Vec::new(),
            Self::Hidden => [&hidden::echoes()[..], &hidden::other_echoes()].concat(),
            Self::Process => [&process::echoes()[..], &process::other_echoes()].concat(),
            Self::IpcChannel => ipc_channel::echoes().into(),
        }
    }
}

/// One contender for each available route.
pub fn contenders<'a>(make: impl Fn(&str, &'static Guest) -> Contender<'a>) -> Vec<Contender<'a>> {
    Route::available().map(|route| make(route.name(), route.guest())).collect()
}

pub fn why_no_mpk() -> Option<&'static Fault> {
    static REASON: LazyLock<Option<Fault>> = LazyLock::new(|| {
        let sandbox = Route::Hidden.guest().sandbox;
        let reason = sandbox.warm_up().err();
        sandbox.shutdown();
        reason
    });
    REASON.as_ref()
}

/// Frees every key and worker, so that one section leaves nothing to the next.
pub fn shut_down() {
    for route in Route::MAIN.into_iter().chain([Route::IpcChannel]) {
        route.guest().all_sandboxes.iter().for_each(|sandbox| sandbox.shutdown());
    }
    limited::available().for_each(|guest| guest.sandbox.shutdown());
    streams::available().for_each(|readers| readers.sandbox.shutdown());
}

pub struct Guest {
    /// Where a function runs unless its name or codec says otherwise.
    pub sandbox: &'static Sandbox,
    all_sandboxes: [&'static Sandbox; 5],
    pub empty: fn(),
    pub increment: fn(i32) -> i32,
    pub read: fn(&u64) -> u64,
    pub call_back: fn(u64, Callback<'_, (), ()>),
    pub new_handle: fn(u64) -> Handle<u64>,
    pub read_handle: fn(&Handle<u64>) -> u64,
    pub last_shared_byte: fn(&Shared) -> u8,
    pub count_call: fn() -> u32,
    pub time_chore: fn(Chore, u64) -> Option<Duration>,
    pub echo_bytes: BytesFn<Vec<u8>>,
    pub checksum: BytesFn<u64>,
    pub compress: PerCodec<BytesFn<Vec<u8>>>,
    pub uncompress: PerCodec<BytesFn<Option<Vec<u8>>>>,
    pub compress_shared: SharedFn,
    pub uncompress_shared: SharedFn,
    pub decode_rows: BytesFn<Rows>,
    pub pool: &'static Sandbox,
    pub increment_in_pool: fn(i32) -> i32,
    pub compress_in_pool: BytesFn<Vec<u8>>,
}

/// Makes a `PerCodec` from a function's generics, arguments, result and body.
macro_rules! per_codec {
    ([$($generics:tt)*] $($function:tt)*) => {{
        #[sandboxed(in = PLAIN)]
        fn fast<$($generics)*> $($function)*

        #[sandboxed(in = BINCODE)]
        fn bincode<$($generics)*> $($function)*

        #[sandboxed(in = PLAIN, unsafe(codec = sandgate::Abomonation))]
        fn abomonation<$($generics)*> $($function)*

        [fast, bincode, abomonation]
    }};
}

macro_rules! route {
    ($module:ident, $route:expr) => {
        mod $module {
            use super::*;

            static PLAIN: Sandbox = $route.sandbox();
            static BINCODE: Sandbox = $route.sandbox().codec(Format::Bincode);
            static CBOR: Sandbox = $route.sandbox().codec(Format::Cbor);
            static POOL: Sandbox = $route.sandbox().instances(POOL_SIZE);
            static IMAGES: Sandbox =
                $route.sandbox().timeout(Duration::from_secs(60)).memory_limit(2 * GIB);

            #[sandboxed(in = PLAIN)]
            fn empty() {}

            #[sandboxed(in = PLAIN)]
            fn increment(number: i32) -> i32 {
                number + 1
            }

            #[sandboxed(in = PLAIN)]
            fn read(number: &u64) -> u64 {
                *number
            }

            #[sandboxed(in = PLAIN)]
            fn call_back(times: u64, callback: Callback<'_, (), ()>) {
                (0..times).for_each(|_| callback.call(()));
            }

            #[sandboxed(in = PLAIN)]
            fn new_handle(number: u64) -> Handle<u64> {
                Handle::new(number)
            }

            #[sandboxed(in = PLAIN)]
            fn read_handle(handle: &Handle<u64>) -> u64 {
                handle.with(|number| *number)
            }

            #[sandboxed(in = PLAIN)]
            fn last_shared_byte(buffer: &Shared) -> u8 {
                buffer[buffer.len() - 1]
            }

            #[sandboxed(in = PLAIN)]
            fn count_call() -> u32 {
                bodies::count_call()
            }

            #[sandboxed(in = PLAIN)]
            fn time_chore(chore: Chore, times: u64) -> Option<Duration> {
                chore.time(times)
            }

            #[sandboxed(in = PLAIN)]
            fn echo_bytes(bytes: &[u8]) -> Vec<u8> {
                bytes.to_vec()
            }

            #[sandboxed(in = PLAIN)]
            fn checksum(bytes: &[u8]) -> u64 {
                bodies::checksum(bytes)
            }

            #[sandboxed(in = PLAIN)]
            fn compress_shared(input: &Shared, output: &mut Shared) -> Option<usize> {
                snappy::compress_into(input, output)
            }

            #[sandboxed(in = PLAIN)]
            fn uncompress_shared(input: &Shared, output: &mut Shared) -> Option<usize> {
                snappy::uncompress_into(input, output)
            }

            #[sandboxed(in = IMAGES)]
            fn decode_rows(file: &[u8]) -> Rows {
                bodies::decode_rows(file)
            }

            #[sandboxed(in = POOL)]
            fn increment_in_pool(number: i32) -> i32 {
                number + 1
            }

            #[sandboxed(in = POOL)]
            fn compress_in_pool(bytes: &[u8]) -> Vec<u8> {
                snappy::compress(bytes)
            }

            #[allow(dead_code, reason = "some routes are left out of the serializers' table")]
            pub fn echoes<T: Payload>() -> PerCodec<fn(&T) -> T> {
                per_codec!([T: Payload] (value: &T) -> T { value.clone() })
            }

            #[allow(dead_code, reason = "as above")]
            pub fn other_echoes<T: Payload>() -> [fn(&T) -> T; 4] {
                #[sandboxed(in = CBOR)]
                fn cbor<T: Payload>(value: &T) -> T {
                    value.clone()
                }

                #[sandboxed(in = PLAIN, codec = Postcard)]
                fn postcard<T: Payload>(value: &T) -> T {
                    value.clone()
                }

                #[sandboxed(in = PLAIN, codec = Bitcode)]
                fn bitcode<T: Payload>(value: &T) -> T {
                    value.clone()
                }

                #[sandboxed(in = PLAIN)]
                fn rkyv<T: Payload>(bytes: &[u8]) -> Vec<u8> {
                    T::unarchive(bytes).clone().archive(Vec::new())
                }

                [cbor, postcard, bitcode, |value| T::unarchive(&rkyv::<T>(&value.archive(Vec::new())))]
            }

            pub static GUEST: Guest = Guest {
                sandbox: &PLAIN,
                all_sandboxes: [&PLAIN, &BINCODE, &CBOR, &POOL, &IMAGES],
                empty,
                increment,
                read,
                call_back,
                new_handle,
                read_handle,
                last_shared_byte,
                count_call,
                time_chore,
                echo_bytes,
                checksum,
                compress: per_codec!([] (bytes: &[u8]) -> Vec<u8> { snappy::compress(bytes) }),
                uncompress: per_codec!([] (bytes: &[u8]) -> Option<Vec<u8>> { snappy::uncompress(bytes) }),
                compress_shared,
                uncompress_shared,
                decode_rows,
                pool: &POOL,
                increment_in_pool,
                compress_in_pool,
            };
        }
    };
}

route!(readable, Route::Readable);
route!(hidden, Route::Hidden);
route!(process, Route::Process);
route!(ipc_channel, Route::IpcChannel);
