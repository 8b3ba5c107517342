/* The WebAssembly side of src/wasmtime.rs. It does for the fixtures' wrapper what their png.rs does. */

#include <stdlib.h>
#include <string.h>

#include "../../tests/fixtures/c/png_wrapper.c"

struct file {
    const uint8_t *bytes;
    size_t len;
};

/* The host reads these three words. */
static struct image {
    uint32_t width, height;
    uint8_t *pixels;
} image;

static bool read_file(void *stream, uint8_t *bytes, size_t len) {
    struct file *file = stream;
    if (len > file->len)
        return false;
    memcpy(bytes, file->bytes, len);
    file->bytes += len;
    file->len -= len;
    return true;
}

static uint8_t *allocate_pixels(void *unused, uint32_t width, uint32_t height) {
    image = (struct image){width, height, calloc(height, (size_t)width * 4)};
    return image.pixels;
}

/* Room for a file, which `decode` frees. */
__attribute__((export_name("allocate"))) uint8_t *allocate(size_t len) { return malloc(len); }

/* The image lasts until the next call. */
__attribute__((export_name("decode"))) struct image *decode(uint8_t *bytes, size_t len) {
    struct file file = {bytes, len};
    struct io io = {.transfer = read_file, .stream = &file};
    free(image.pixels);
    image.pixels = NULL;
    bool done = fixture_png_decode(&io, allocate_pixels, NULL);
    free(bytes);
    return done ? &image : NULL;
}
