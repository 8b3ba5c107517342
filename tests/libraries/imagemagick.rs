//! ImageMagick converts a picture under Debian's `policy.xml`, and its refusals lead to the
//! settings for that in one step.

use std::ffi::{c_char, c_int, c_void};
use std::slice;

use libraries::*;
use sandgate::Sandbox;
use serde::{Deserialize, Serialize};

type Wand = *mut c_void;

#[link(name = "MagickWand-6.Q16")]
unsafe extern "C" {
    fn MagickWandGenesis();
    fn NewMagickWand() -> Wand;
    fn MagickReadImageBlob(wand: Wand, data: *const u8, len: usize) -> c_int;
    fn MagickResizeImage(
        wand: Wand,
        width: usize,
        height: usize,
        filter: c_int,
        blur: f64,
    ) -> c_int;
    fn MagickStripImage(wand: Wand) -> c_int;
    fn MagickSetImageFormat(wand: Wand, format: *const c_char) -> c_int;
    fn MagickGetImageBlob(wand: Wand, len: &mut usize) -> *mut u8;
    fn MagickGetException(wand: Wand, severity: &mut c_int) -> *mut c_char;
    fn MagickRelinquishMemory(memory: *mut c_void) -> *mut c_void;
    fn DestroyMagickWand(wand: Wand) -> Wand;
}

const LANCZOS: c_int = 22;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Conversions {
    ordinary: Result<Vec<u8>, String>,
    /// Wider than the 16,000 pixels that the policy allows.
    too_wide: Result<Vec<u8>, String>,
}

fn thumbnail(width: usize, height: usize) -> Result<Vec<u8>, String> {
    let mut picture = format!("P6 {width} {height} 255\n").into_bytes();
    picture.extend((0..3 * width * height).map(|index| (index * index / 7) as u8));
    // SAFETY: the wand is used until it is destroyed. Each buffer comes with its length, and what
    // ImageMagick returns is copied before it is given back.
    unsafe {
        let wand = NewMagickWand();
        let converted = MagickReadImageBlob(wand, picture.as_ptr(), picture.len()) != 0
            && MagickResizeImage(wand, 32, 24, LANCZOS, 1.0) != 0
            && MagickStripImage(wand) != 0
            && MagickSetImageFormat(wand, c"PNG".as_ptr()) != 0;
        let mut len = 0;
        let png = converted.then(|| MagickGetImageBlob(wand, &mut len));
        let (result, memory) = match png.filter(|png| !png.is_null()) {
            Some(png) => (Ok(slice::from_raw_parts(png, len).to_vec()), png.cast()),
            None => {
                let message = MagickGetException(wand, &mut 0);
                (Err(copy_text(message)), message.cast())
            }
        };
        MagickRelinquishMemory(memory);
        DestroyMagickWand(wand);
        result
    }
}

fn convert((): ()) -> Conversions {
    // SAFETY: it has no precondition.
    unsafe { MagickWandGenesis() };
    Conversions { ordinary: thumbnail(96, 72), too_wide: thumbnail(17_000, 1) }
}

/// Does what a newcomer would: adds every setting that the text names.
fn with_settings_from(refusals: &str) -> Sandbox {
    let paths_of = |setting: &str| -> &'static [&'static str] {
        let lists = refusals.split(setting).skip(1).map(|rest| rest.split_once("])").unwrap().0);
        let paths = lists.flat_map(|list| list.split('"').skip(1).step_by(2));
        paths.map(|path| &*path.to_owned().leak()).collect::<Vec<_>>().leak()
    };
    let sandbox = sandbox("advised").allow_read(paths_of("allow_read(&["));
    let sandbox = sandbox.allow_write(paths_of("allow_write(&["));
    if refusals.contains("allow_system_data()") { sandbox.allow_system_data() } else { sandbox }
}

fn main() {
    let outside = convert(());
    assert!(outside.ordinary.as_ref().unwrap().starts_with(b"\x89PNG"));
    assert!(outside.too_wide.as_ref().unwrap_err().contains("exceeds limit"), "{outside:?}");

    // The second folder has the texts of its errors.
    static CONFIGURED: Sandbox =
        sandbox("ImageMagick").allow_read(&["/etc/ImageMagick-6", "/usr/share/ImageMagick-6"]);
    assert_gives(&CONFIGURED, convert, &outside);

    static BARE: Sandbox = sandbox("bare");
    assert_needs("/etc/ImageMagick-6", &BARE, convert, &outside);
    assert_gives(keep(with_settings_from(&refusals(&BARE))), convert, &outside);
}
