//! libvips blurs and shrinks a picture on its thread pool, with code that Orc generates.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Mutex;
use std::{ptr, slice};

use libraries::*;
use sandgate::Sandbox;

type Image = *mut c_void;
type LogHandler = unsafe extern "C" fn(*const c_char, c_int, *const c_char, *mut c_void);

#[link(name = "vips")]
unsafe extern "C" {
    fn vips_init(program: *const c_char) -> c_int;
    fn vips_image_new_from_memory_copy(
        pixels: *const u8,
        len: usize,
        width: c_int,
        height: c_int,
        bands: c_int,
        format: c_int,
    ) -> Image;
    fn vips_gaussblur(input: Image, output: &mut Image, sigma: f64, ...) -> c_int;
    fn vips_resize(input: Image, output: &mut Image, scale: f64, ...) -> c_int;
    fn vips_image_write_to_buffer(
        input: Image,
        suffix: *const c_char,
        data: &mut *mut u8,
        len: &mut usize,
        ...
    ) -> c_int;
    fn vips_error_buffer() -> *const c_char;
}

#[link(name = "glib-2.0")]
unsafe extern "C" {
    fn g_log_set_handler(
        domain: *const c_char,
        levels: c_int,
        handler: LogHandler,
        data: *mut c_void,
    ) -> c_uint;
}

const FORMAT_UCHAR: c_int = 0;
const LOG_LEVEL_INFO: c_int = 1 << 6;
const END: *const c_char = ptr::null();

/// The operations that have said that they run generated code.
static COMPILED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

unsafe extern "C" fn note(_: *const c_char, _: c_int, message: *const c_char, _: *mut c_void) {
    // SAFETY: GLib passes a C string.
    if let Some(operation) = unsafe { copy_text(message) }.strip_suffix(": using vector path") {
        COMPILED.lock().unwrap().insert(operation.to_owned());
    }
}

fn thumbnail((): ()) -> (BTreeSet<String>, Vec<u8>) {
    const SIDE: c_int = 160;
    let pixels: Vec<u8> =
        (0..3 * SIDE as usize * SIDE as usize).map(|n| (n * n / 7) as u8).collect();
    let (mut blurred, mut small) = (ptr::null_mut(), ptr::null_mut());
    let (mut png, mut len) = (ptr::null_mut(), 0);
    // SAFETY: the pixels fill the picture, each list of options ends with null, and a result is
    // used only after its operation has succeeded. Nothing is freed.
    let png = unsafe {
        let check = |status| assert!(status == 0, "{}", copy_text(vips_error_buffer()));
        check(vips_init(c"libvips".as_ptr()));
        g_log_set_handler(c"VIPS".as_ptr(), LOG_LEVEL_INFO, note, ptr::null_mut());
        let (data, size) = (pixels.as_ptr(), pixels.len());
        let picture = vips_image_new_from_memory_copy(data, size, SIDE, SIDE, 3, FORMAT_UCHAR);
        check(vips_gaussblur(picture, &mut blurred, 1.5, END));
        check(vips_resize(blurred, &mut small, 0.4, END));
        check(vips_image_write_to_buffer(small, c".png".as_ptr(), &mut png, &mut len, END));
        slice::from_raw_parts(png, len).to_vec()
    };
    (COMPILED.lock().unwrap().clone(), png)
}

fn main() {
    let outside = thumbnail(());
    assert!(!outside.0.is_empty(), "libvips has generated no code");

    static WITH_JIT: Sandbox = sandbox("libvips").allow_jit();
    static WITHOUT: Sandbox = sandbox("without JIT");
    assert_gives(&WITH_JIT, thumbnail, &outside);
    assert_needs("allow_jit", &WITHOUT, thumbnail, &outside);
}
