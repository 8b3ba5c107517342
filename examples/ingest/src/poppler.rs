//! Reads a PDF with poppler. Nothing here knows of the sandbox.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::path::Path;
use std::{fs, ptr, slice};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

/// The longer side of a thumbnail, in pixels.
const THUMBNAIL: f64 = 256.0;

#[derive(Serialize, Deserialize)]
pub struct Pdf {
    /// The text of each page.
    pub pages: Vec<String>,
    /// The first page, as a PNG.
    pub thumbnail: Vec<u8>,
}

type Object = *mut c_void;

#[repr(C)]
struct GError {
    domain: u32,
    code: c_int,
    message: *const c_char,
}

#[link(name = "poppler-glib")]
#[link(name = "gobject-2.0")]
#[link(name = "glib-2.0")]
#[link(name = "cairo")]
unsafe extern "C" {
    fn poppler_document_new_from_data(
        data: *const u8,
        len: c_int,
        password: *const c_char,
        error: &mut *mut GError,
    ) -> Object;
    fn poppler_document_get_n_pages(document: Object) -> c_int;
    fn poppler_document_get_page(document: Object, index: c_int) -> Object;
    fn poppler_page_get_size(page: Object, width: &mut f64, height: &mut f64);
    fn poppler_page_get_text(page: Object) -> Object;
    fn poppler_page_render(page: Object, context: Object);
    fn g_object_unref(object: Object);
    fn g_error_free(error: Object);
    fn g_free(memory: Object);
    fn cairo_image_surface_create(format: c_int, width: c_int, height: c_int) -> Object;
    fn cairo_surface_write_to_png_stream(
        surface: Object,
        write: unsafe extern "C" fn(Object, *const u8, c_uint) -> c_int,
        closure: Object,
    ) -> c_int;
    fn cairo_surface_destroy(surface: Object);
    fn cairo_create(surface: Object) -> Object;
    fn cairo_set_source_rgb(context: Object, red: f64, green: f64, blue: f64);
    fn cairo_paint(context: Object);
    fn cairo_scale(context: Object, x: f64, y: f64);
    fn cairo_destroy(context: Object);
}

const CAIRO_FORMAT_RGB24: c_int = 1;

/// Has fontconfig read its rules, and poppler find the usual fonts.
pub fn warm_up() -> Result<()> {
    // poppler forgets its tables and fonts when its last document closes, so this one stays open.
    ManuallyDrop::new(Document::open(include_bytes!("warm-up.pdf"))?).read().map(drop)
}

pub fn read(path: &Path) -> Result<Pdf> {
    #[cfg(feature = "bugs")]
    let path = crate::bugs::set_off(path)?;
    Document::open(&fs::read(path)?)?.read()
}

/// A live document, which borrows its bytes.
struct Document<'a>(Owned, PhantomData<&'a [u8]>);

impl<'a> Document<'a> {
    fn open(bytes: &'a [u8]) -> Result<Self> {
        let (data, len, mut error) = (bytes.as_ptr(), bytes.len().try_into()?, ptr::null_mut());
        // SAFETY: the bytes come with their length. An error that is not null has a C string.
        unsafe {
            let document = poppler_document_new_from_data(data, len, ptr::null(), &mut error);
            if let Some(_free) = Owned::new(error.cast(), g_error_free) {
                bail!("not a readable PDF: {}", CStr::from_ptr((*error).message).to_string_lossy());
            }
            let document = Owned::new(document, g_object_unref).context("not a readable PDF")?;
            Ok(Self(document, PhantomData))
        }
    }

    fn read(&self) -> Result<Pdf> {
        let (document, mut pdf) = (self.0.0, Pdf { pages: Vec::new(), thumbnail: Vec::new() });
        // SAFETY: the document is live. A page or a text is checked for null, and a text is a C string.
        unsafe {
            for index in 0..poppler_document_get_n_pages(document) {
                let damaged = || format!("page {} is damaged", index + 1);
                let page = Owned::new(poppler_document_get_page(document, index), g_object_unref);
                let page = page.with_context(damaged)?;
                if index == 0 {
                    pdf.thumbnail = thumbnail(page.0)?;
                }
                let text =
                    Owned::new(poppler_page_get_text(page.0), g_free).with_context(damaged)?;
                pdf.pages.push(CStr::from_ptr(text.0.cast()).to_string_lossy().into_owned());
            }
        }
        ensure!(!pdf.pages.is_empty(), "the PDF has no pages");
        Ok(pdf)
    }
}

/// # Safety
/// `page` is a live page.
unsafe fn thumbnail(page: Object) -> Result<Vec<u8>> {
    unsafe extern "C" fn append(png: Object, data: *const u8, len: c_uint) -> c_int {
        // SAFETY: cairo passes on the vector below, with `len` bytes for it.
        unsafe { (*png.cast::<Vec<u8>>()).extend(slice::from_raw_parts(data, len as usize)) };
        0
    }
    let (mut width, mut height, mut png) = (0.0, 0.0, Vec::new());
    // SAFETY: the page is live. cairo never returns null: a failed object ignores what it is told,
    // and cannot be written.
    unsafe {
        poppler_page_get_size(page, &mut width, &mut height);
        let scale = THUMBNAIL / width.max(height);
        let [width, height] = [width, height].map(|side| ((side * scale).round() as c_int).max(1));
        let surface = cairo_image_surface_create(CAIRO_FORMAT_RGB24, width, height);
        let surface = Owned(surface, cairo_surface_destroy);
        let context = Owned(cairo_create(surface.0), cairo_destroy);
        cairo_set_source_rgb(context.0, 1.0, 1.0, 1.0);
        cairo_paint(context.0);
        cairo_scale(context.0, scale, scale);
        poppler_page_render(page, context.0);
        let status = cairo_surface_write_to_png_stream(surface.0, append, (&raw mut png).cast());
        ensure!(status == 0, "the first page cannot be drawn");
    }
    Ok(png)
}

/// An object, and the function that frees it.
struct Owned(Object, unsafe extern "C" fn(Object));

impl Owned {
    fn new(object: Object, free: unsafe extern "C" fn(Object)) -> Option<Self> {
        (!object.is_null()).then(|| Self(object, free))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this file pairs each object with its own function, and frees it nowhere else.
        unsafe { self.1(self.0) }
    }
}
