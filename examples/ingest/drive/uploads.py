"""PDFs and archives, good and bad. Python's own zipfile and tarfile write the archives."""

import io
import tarfile
import zipfile
import zlib

# The fonts that every reader has, and so that a PDF need not embed.
FONTS = (
    "Helvetica Helvetica-Bold Helvetica-Oblique Times-Roman Times-Bold Times-Italic Courier Courier-Bold"
).split()


def stream(data, entries=""):
    return f"<< {entries} /Length {len(data)} >>\nstream\n".encode() + data + b"\nendstream"


def assemble(contents, resources="", more=()):
    """A PDF with a page for each stream in `contents`. Those in `more` are objects 3, 4 and so on."""
    first = 3 + len(more)
    kids = " ".join(f"{first + 2 * page} 0 R" for page in range(len(contents)))
    fonts = "".join(
        f"\n/F{index} << /Type /Font /Subtype /Type1 /BaseFont /{name} >>" for index, name in enumerate(FONTS)
    )
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(contents)} /MediaBox [0 0 595 842]\n"
        f"/Resources << /Font <<{fonts} >> {resources} >> >>".encode(),
        *more,
    ]
    for content in contents:
        objects += [f"<< /Type /Page /Parent 2 0 R /Contents {len(objects) + 2} 0 R >>".encode(), content]
    body, index = b"%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, value in enumerate(objects, 1):
        index += f"{len(body):010} 00000 n \n"
        body += b"%d 0 obj\n%s\nendobj\n" % (number, value)
    trailer = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R >>\nstartxref\n{len(body)}\n%%EOF\n"
    return body + (index + trailer).encode()


def pdf(*pages):
    """A PDF with these texts, one on each page."""

    def content(text):
        lines = " ".join(f"({line}) '" for line in text.split("\n"))
        return stream(f"BT /F0 11 Tf 16 TL 50 800 Td {lines} ET".encode())

    return assemble([content(text) for text in pages])


def endless_pdf():
    """Each of 40 forms draws the next twice, which would take poppler years."""
    form = "/Subtype /Form /BBox [0 0 9 9] /Resources << /XObject << /X %d 0 R >> >>"
    forms = [stream(b"/X Do /X Do", form % (4 + level)) for level in range(40)]
    last = stream(b"", "/Subtype /Form /BBox [0 0 9 9]")
    return assemble([stream(b"/X Do")], "/XObject << /X 3 0 R >>", [*forms, last])


def greedy_pdf():
    """A small file with a path of so many lines that poppler needs gigabytes for it."""
    packer = zlib.compressobj()
    lines = packer.compress(b"0 0 m ") + packer.flush(zlib.Z_FULL_FLUSH)
    lines += (packer.compress(b"1 1 m 2 2 l " * 100_000) + packer.flush(zlib.Z_FULL_FLUSH)) * 200
    return assemble([stream(lines, "/Filter /FlateDecode")])


def zip_of(files, method=zipfile.ZIP_DEFLATED):
    """`files` maps names, or `ZipInfo`s, to bytes."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return out.getvalue()


def tar_of(files, compression="gz", format=tarfile.PAX_FORMAT):
    """`files` maps names to bytes, or to a type and the target of a link."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=f"w:{compression}", format=format) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (entry.type, entry.linkname), data = data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return out.getvalue()


def zip_link(name):
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o120777 << 16
    return entry
