//! Wasmtime, running the fixtures' libpng. `wasmtime/run` compiles that module and fetches
//! Wasmtime's C library. Both are loaded at run time, so that no build has to compile Wasmtime.

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fs, mem, ptr, slice};

use crate::data::Scattered;
use crate::guests::Rows;
use crate::measure::Contender;

pub const NAME: &str = "Wasmtime";

/// One of the library's objects, or null. None is ever freed.
type Object = *mut c_void;

/// `wasmtime_extern_t`: a function or a memory of an instance.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Export {
    kind: u8,
    item: [u64; 3],
}

/// `wasm_name_t`.
#[repr(C)]
struct Text {
    len: usize,
    bytes: *const u8,
}

/// `wasmtime_val_raw_t`, holding an `i32`.
type RawValue = u128;

/// Declares `Api`, which holds the library's functions of these names.
macro_rules! api {
    ($(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        struct Api {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl Api {
            /// # Safety
            /// The file must be Wasmtime's C library, of the version that `wasmtime/run` names.
            unsafe fn load(path: &Path) -> Self {
                let path = CString::new(path.as_os_str().as_bytes()).expect("a path has no NUL");
                // SAFETY: the caller vouches for the library's constructors and for each signature.
                // The library is never closed, and a null handle or function ends the benchmark.
                unsafe {
                    let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                    assert!(!library.is_null(), "{:?}", CStr::from_ptr(libc::dlerror()));
                    Self {$($name: {
                        let name = concat!(stringify!($name), "\0");
                        let function = libc::dlsym(library, name.as_ptr().cast());
                        assert!(!function.is_null(), "{path:?} lacks {}", stringify!($name));
                        mem::transmute::<Object, unsafe extern "C" fn($($argument),*) $(-> $result)?>(
                            function,
                        )
                    },)*}
                }
            }
        }
    };
}

// Those that can fail return an error, and those that run code may also store a trap.
api! {
    fn wasm_engine_new() -> Object;
    fn wasmtime_store_new(Object, Object, Object) -> Object;
    fn wasmtime_store_context(Object) -> Object;
    fn wasmtime_module_new(Object, *const u8, usize, &mut Object) -> Object;
    fn wasmtime_linker_new(Object) -> Object;
    fn wasmtime_linker_define_unknown_imports_as_traps(Object, Object) -> Object;
    fn wasmtime_linker_instantiate(Object, Object, Object, &mut [u64; 2], &mut Object) -> Object;
    fn wasmtime_instance_export_get(Object, &[u64; 2], *const c_char, usize, &mut Export) -> bool;
    fn wasmtime_func_call_unchecked(Object, &[u64; 3], *mut RawValue, usize, &mut Object) -> Object;
    fn wasmtime_memory_data(Object, &[u64; 3]) -> *mut u8;
    fn wasmtime_memory_data_size(Object, &[u64; 3]) -> usize;
    fn wasmtime_error_message(Object, &mut Text);
}

impl Api {
    /// # Safety
    /// `error` must be what one of the library's functions has returned as its error.
    unsafe fn expect_success(&self, error: Object) {
        if error.is_null() {
            return;
        }
        let mut text = Text { len: 0, bytes: ptr::null() };
        // SAFETY: the library describes its own error in `len` bytes, which are ours to keep.
        let text = unsafe {
            (self.wasmtime_error_message)(error, &mut text);
            slice::from_raw_parts(text.bytes, text.len)
        };
        panic!("{NAME}: {}", String::from_utf8_lossy(text));
    }
}

/// One instance, kept between calls, with Wasmtime's default settings. So it has no timeout.
pub struct Wasmtime {
    api: Api,
    store: Object,
    memory: Export,
    allocate: Export,
    decode: Export,
}

impl Wasmtime {
    /// `None` without the feature `wasmtime`.
    pub fn start() -> Option<Self> {
        cfg!(feature = "wasmtime").then(|| {
            let folder = env::var_os("WASMTIME_FOLDER").expect("benches/wasmtime/run sets this up");
            Self::load(&PathBuf::from(folder))
        })
    }

    fn load(folder: &Path) -> Self {
        let code = fs::read(folder.join("libpng.wasm")).expect("the module has been compiled");
        let null = ptr::null_mut();
        let (mut module, mut instance, mut trap) = (null, [0; 2], null);
        // SAFETY: the script has put that library there. Each call gets objects of one engine that
        // earlier calls have made without an error.
        unsafe {
            let api = Api::load(&folder.join("libwasmtime.so"));
            let engine = (api.wasm_engine_new)();
            let store = (api.wasmtime_store_context)((api.wasmtime_store_new)(engine, null, null));
            let linker = (api.wasmtime_linker_new)(engine);
            let check = |error| api.expect_success(error);
            check((api.wasmtime_module_new)(engine, code.as_ptr(), code.len(), &mut module));
            // libpng imports stdio, and uses it only to print an error.
            check((api.wasmtime_linker_define_unknown_imports_as_traps)(linker, module));
            let instantiate = api.wasmtime_linker_instantiate;
            check(instantiate(linker, store, module, &mut instance, &mut trap));
            assert!(trap.is_null(), "the module trapped as it started");
            let names = ["_initialize", "memory", "allocate", "decode"];
            let [initialize, memory, allocate, decode] = names.map(|name| {
                let (get, mut export) = (api.wasmtime_instance_export_get, Export::default());
                let is_found = get(store, &instance, name.as_ptr().cast(), name.len(), &mut export);
                assert!(is_found, "the module lacks {name}");
                export
            });
            let wasmtime = Self { api, store, memory, allocate, decode };
            wasmtime.call(&initialize, [0; 2]).expect("the module starts");
            wasmtime
        }
    }

    /// Decodes `file`, which must give the rows of the direct call.
    pub fn contender<'a>(&'a self, file: &'a Scattered, expected: &'a [Vec<u8>]) -> Contender<'a> {
        let check = move |rows: &Rows| rows.as_deref() == Ok(expected);
        Contender::checked(NAME, |round| self.decode_rows(file.get(round)), check)
    }

    /// As `bodies::decode_rows`, which also copies the rows once. So only the file's copy is extra.
    fn decode_rows(&self, file: &[u8]) -> Rows {
        let call = |function, arguments| {
            self.call(function, arguments).filter(|&at| at != 0).ok_or("the module has failed")
        };
        let at = call(&self.allocate, [file.len(), 0])?;
        self.with_memory(|memory| memory[at..][..file.len()].copy_from_slice(file));
        let image = call(&self.decode, [at, file.len()])?;
        Ok(self.with_memory(|memory| {
            let words = memory[image..].as_chunks().0;
            let [width, height, pixels] = [0, 1, 2].map(|n| u32::from_le_bytes(words[n]) as usize);
            memory[pixels..][..width * height * 4].chunks(width * 4).map(<[u8]>::to_vec).collect()
        }))
    }

    /// Calls a function that takes at most two `i32` and returns at most one. `None` is a trap.
    fn call(&self, function: &Export, arguments: [usize; 2]) -> Option<usize> {
        let (mut values, mut trap) = (arguments.map(|it| it as RawValue), ptr::null_mut());
        let call = self.api.wasmtime_func_call_unchecked;
        // SAFETY: the function is this store's, and `values` has room for its arguments and result.
        // Any bits are a valid `i32`.
        unsafe {
            let error = call(self.store, &function.item, values.as_mut_ptr(), 2, &mut trap);
            self.api.expect_success(error);
        }
        trap.is_null().then_some(values[0] as u32 as usize)
    }

    /// `work` must not use `self`.
    fn with_memory<R>(&self, work: impl FnOnce(&mut [u8]) -> R) -> R {
        let Self { api, store, memory, .. } = self;
        // SAFETY: the memory is this store's. Only a call moves or changes it, and none runs until
        // `work` has returned, since `Self` is not `Sync`.
        work(unsafe {
            let start = (api.wasmtime_memory_data)(*store, &memory.item);
            slice::from_raw_parts_mut(start, (api.wasmtime_memory_data_size)(*store, &memory.item))
        })
    }
}
