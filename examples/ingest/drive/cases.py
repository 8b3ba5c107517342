"""Uploads, and what the service must say to each."""

import gzip
import random
import tarfile
import zipfile

from uploads import greedy_pdf, pdf, tar_of, zip_link, zip_of


def good():
    """Maps a title to an archive, and the pages of each PDF in it."""
    one, two, first, second = pdf("One"), pdf("Two", "Three"), ["One"], ["Two", "Three"]
    both, found = {"b.pdf": two, "a.pdf": one, "notes.txt": b"x"}, {"a.pdf": first, "b.pdf": second}
    foreign = "Überweisung/報告 №1.pdf"
    macos = {"x.pdf": one, "__MACOSX/": b"", "__MACOSX/._x.pdf": b"\0\5\26\7", ".DS_Store": b"\0"}
    return {
        "zip": (zip_of(both), found),
        "tar": (tar_of(both, ""), found),
        "tar.gz": (tar_of(both), found),
        "tar.bz2": (tar_of(both, "bz2"), found),
        "tar.xz": (tar_of(both, "xz"), found),
        "nested folders": (
            zip_of({"a/": b"", "a/x.pdf": one, "b/c.pdf/x.pdf": two}),
            {"a/x.pdf": first, "b/c.pdf/x.pdf": second},
        ),
        "tar of .": (tar_of({".": (tarfile.DIRTYPE, ""), "./x.pdf": one}), {"x.pdf": first}),
        "a later version": (tar_of({"x.pdf": one, "./x.pdf": two}), {"x.pdf": second}),
        "capitals": (zip_of({"SCAN.PDF": one}), {"SCAN.PDF": first}),
        "UTF-8 in a zip": (zip_of({foreign: one}), {foreign: first}),
        "UTF-8 in a tar": (tar_of({foreign: one}), {foreign: first}),
        "an old Windows code page": (
            zip_of({"caf~.pdf": one}).replace(b"caf~", b"caf\x82"),
            {"caf\ufffd.pdf": first},
        ),
        "macOS": (zip_of(macos), {"x.pdf": first}),
        "no PDF": (zip_of({"notes.txt": b"x"}), {}),
        "an empty zip": (zip_of({}), {}),
        "an empty tar.gz": (tar_of({}), {}),
    }


def bad(outside, small):
    """Maps a title to an upload, and words that its 422 must have. Some aim at the folder `outside`."""
    one = pdf("One")
    noise = {"x.pdf": one, "noise": random.Random(1).randbytes(200_000)}
    stored = zip_of({"x.pdf": one}, zipfile.ZIP_STORED)
    locked = bytearray(stored)
    locked[6] = locked[stored.index(b"PK\1\2") + 8] = 1
    huge = tarfile.TarInfo("zeros")
    huge.size = 4 << 30
    # These take too long on an emulated machine.
    slow = {} if small else {
        "a zip bomb": (zip_of(dict.fromkeys("abc", bytes(22 << 20))), "c: the archive holds more than 64 MiB"),
        "many files": (zip_of({str(n): b"" for n in range(20_000)}), "more than 1000 entries"),
        "a greedy PDF": (zip_of({"x.pdf": greedy_pdf()}), "x.pdf: needs too much memory"),
    }
    return slow | {
        "a tar bomb": (gzip.compress(huge.tobuf()) + gzip.compress(bytes(1 << 20)) * 4096, "more than 64 MiB"),
        "many folders": (gzip.compress(tarfile.TarInfo("x/").tobuf() * 1001), "more than 1000 entries"),
        "deep folders": (zip_of({"a/" * 1000 + "x.pdf": one}), "more than 16 levels"),
        "a long name": (zip_of({"a" * 300: one}), "File name too long"),
        "..": (zip_of({"a/../../../../outside/x.pdf": one}), 'has ".."'),
        "an absolute path": (tar_of({f"{outside}/x.pdf": one}), "is absolute"),
        "a link in a tar": (tar_of({"out": (tarfile.SYMTYPE, str(outside)), "out/x.pdf": one}), "out: links"),
        "a link in a zip": (zip_of({zip_link("x.pdf"): f"{outside}/secret.pdf"}), "x.pdf: links"),
        "a hard link": (tar_of({"x.pdf": (tarfile.LNKTYPE, f"{outside}/secret.pdf")}), "x.pdf: links"),
        "a FIFO": (tar_of({"x.pdf": (tarfile.FIFOTYPE, "")}), "special files"),
        "a truncated zip": (zip_of(noise)[:100_000], "noise: damaged"),
        "a truncated tar.gz": (tar_of(noise)[:100_000], "truncated gzip"),
        "a tar cut between entries": (tar_of(noise, "")[: 512 + -(-len(one) // 512) * 512], "ends too early"),
        "a flipped bit": (stored.replace(b"(One)", b"(Ond)"), "CRC"),
        "a password": (bytes(locked), "Passphrase"),
        "no archive": (one, "not a whole zip or tar"),
        "no bytes": (b"", "not a whole zip or tar"),
        "a broken PDF": (zip_of({"a.pdf": one, "b.pdf": one[:200]}), "b.pdf: not a readable PDF"),
        "an empty PDF": (zip_of({"x.pdf": b""}), "x.pdf: not a readable PDF"),
        "a forged log line": (zip_of({"\nFORGED\x1b[2J.pdf": b"x"}), "not a readable PDF"),
    }
