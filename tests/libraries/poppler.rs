//! poppler draws text in fonts that the document does not embed, so fontconfig must find them.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use libraries::*;
use sandgate::Sandbox;

type Object = *mut c_void;

#[link(name = "poppler-glib")]
unsafe extern "C" {
    fn poppler_document_new_from_data(
        data: *const u8,
        len: c_int,
        password: *const c_char,
        error: *mut Object,
    ) -> Object;
    fn poppler_document_get_page(document: Object, index: c_int) -> Object;
    fn poppler_page_render(page: Object, context: Object);
}

#[link(name = "cairo")]
unsafe extern "C" {
    fn cairo_image_surface_create_for_data(
        pixels: *mut u8,
        format: c_int,
        width: c_int,
        height: c_int,
        stride: c_int,
    ) -> Object;
    fn cairo_create(surface: Object) -> Object;
    fn cairo_surface_finish(surface: Object);
}

const FORMAT_A8: c_int = 2;
const WIDTH: c_int = 200;
const HEIGHT: c_int = 60;

/// One font is installed under its name. For the other, fontconfig's rules choose a substitute.
fn document(number: u32) -> String {
    let text = format!(
        "BT /A 18 Tf 8 36 Td (Sphinx of black {number}) Tj /B 18 Tf 0 -26 Td (quartz, judge) Tj ET"
    );
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".to_owned(),
        format!(
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 {WIDTH} {HEIGHT}] /Contents 4 0 R \
             /Resources << /Font << /A 5 0 R /B 6 0 R >> >> >>"
        ),
        format!("<< /Length {} >>\nstream\n{text}\nendstream", text.len()),
        "<< /Type /Font /Subtype /TrueType /BaseFont /DejaVuSans >>".to_owned(),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Courier >>".to_owned(),
    ];
    let size = objects.len() + 1;
    let mut body = "%PDF-1.4\n".to_owned();
    let mut index = format!("xref\n0 {size}\n0000000000 65535 f \n");
    for (number, object) in (1..).zip(objects) {
        index += &format!("{:010} 00000 n \n", body.len());
        body += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    let start = body.len();
    format!("{body}{index}trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{start}\n%%EOF\n")
}

/// How much ink each pixel has.
fn render(number: u32) -> Vec<u8> {
    let pdf = document(number).leak();
    let mut pixels = vec![0; (WIDTH * HEIGHT) as usize];
    // SAFETY: the document's bytes are never freed. The pixels fill the surface, which is finished
    // before they move.
    unsafe {
        let (data, len) = (pdf.as_ptr(), pdf.len() as c_int);
        let document = poppler_document_new_from_data(data, len, ptr::null(), ptr::null_mut());
        assert!(!document.is_null());
        let surface = cairo_image_surface_create_for_data(
            pixels.as_mut_ptr(),
            FORMAT_A8,
            WIDTH,
            HEIGHT,
            WIDTH,
        );
        poppler_page_render(poppler_document_get_page(document, 0), cairo_create(surface));
        cairo_surface_finish(surface);
    }
    pixels
}

fn main() {
    let outside = render(0);
    for line in outside.chunks(outside.len() / 2) {
        assert!(line.iter().filter(|&&ink| ink > 0).count() > 300, "a line of text is missing");
    }

    static WITH_FONTS: Sandbox = sandbox("poppler").allow_system_data();
    static WITHOUT: Sandbox = sandbox("without fonts");
    assert_gives(&WITH_FONTS, |()| render(0), &outside);
    assert_needs("allow_system_data", &WITHOUT, |()| render(0), &outside);

    // A first page makes fontconfig read its rules and its cache.
    let service = Service {
        sandbox: || sandbox("poppler, afresh").allow_system_data(),
        start: |()| drop(render(u32::MAX)),
        after_fork: None,
        serve: render,
    };
    service.check().shutdown();
}
