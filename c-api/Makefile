# Builds and installs sandgate for C and C++ programs. docs/c.md is the manual.
#
#   make install [PREFIX=/usr/local] [DESTDIR=]   sandgate.h, libsandgate.a and sandgate.pc
#   make                                          only builds them
#   make header                                   generates include/sandgate.h again, with cbindgen

PREFIX = /usr/local
LIBDIR = $(PREFIX)/lib
INCLUDEDIR = $(PREFIX)/include
CARGO = cargo
# Such as `--features none`, or `--target` and a triple.
CARGOFLAGS =
HEADER = include/sandgate.h

build = $(or $(CARGO_TARGET_DIR),../target)/c-api
version = $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)

.PHONY: all install header

all:
	mkdir -p '$(build)'
	$(CARGO) rustc --locked --release --lib --crate-type staticlib $(CARGOFLAGS) \
		--message-format json-render-diagnostics >'$(build)/built.json'
	cp "$$(grep -o '[^"]*/libsandgate_c\.a' '$(build)/built.json')" '$(build)/libsandgate.a'
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
		-e 's|@VERSION@|$(version)|' -e '/^[a-z]*=/s/ /\\ /g' sandgate.pc.in >'$(build)/sandgate.pc'

install: all
	install -D -m 644 -t '$(DESTDIR)$(INCLUDEDIR)' include/sandgate.h
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)' '$(build)/libsandgate.a'
	install -D -m 644 -t '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(build)/sandgate.pc'

header:
	cbindgen --quiet --config cbindgen.toml --output '$(HEADER)' src/lib.rs
