// Decodes PNG files with libpng in a sandbox, and survives a crash in the decoder.
//
//   cc png.c $(pkg-config --cflags --libs sandgate libpng) -o png && ./png a.png b.png
//
// It compiles as C and as C++.

#include <fcntl.h>
#include <png.h>
#include <sandgate.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct description {
    uint32_t width, height;
    char error[64];
};

enum { FILE_ARG, BUG_ARG, DESCRIPTION_ARG, PIXELS_ARG, ARG_COUNT };

// Runs in the sandbox. It returns 0, or 1 for a file that libpng refuses.
static int decode(sandgate_arg *args, size_t count) {
    struct description *description = (struct description *)args[DESCRIPTION_ARG].data;
    FILE *file = fdopen(args[FILE_ARG].fd, "rb");
    png_image image;
    memset(&image, 0, sizeof image);
    image.version = PNG_IMAGE_VERSION;
    if (count != ARG_COUNT || !file)
        abort();

    if (png_image_begin_read_from_stdio(&image, file)) {
        image.format = PNG_FORMAT_RGBA;
        size_t size = (size_t)image.width * image.height * 4;
        args[PIXELS_ARG].data = malloc(size);
        args[PIXELS_ARG].size = size;
        // The planted bug has libpng write its rows to a wild address.
        void *pixels = args[BUG_ARG].number ? (void *)64 : args[PIXELS_ARG].data;
        png_image_finish_read(&image, NULL, pixels, 0, NULL);
    }
    fclose(file);
    description->width = image.width;
    description->height = image.height;
    memcpy(description->error, image.message, sizeof description->error);
    return PNG_IMAGE_FAILED(image);
}

// Runs in the host. It returns whether there was an image.
static bool show(const sandgate_sandbox *sandbox, const char *path, bool with_bug) {
    int fd = open(path, O_RDONLY), failed = 1;
    if (fd < 0) {
        perror(path);
        return false;
    }
    struct description image;
    sandgate_arg args[ARG_COUNT] = {
        sandgate_arg_fd(fd),
        sandgate_arg_number(with_bug),
        sandgate_arg_inout(memset(&image, 0, sizeof image), sizeof image),
        sandgate_arg_allocated(),
    };
    sandgate_status status = sandgate_call(sandbox, decode, args, ARG_COUNT, &failed);
    const unsigned char *pixels = (const unsigned char *)args[PIXELS_ARG].data;
    size_t size = args[PIXELS_ARG].size;

    // What comes back is the guest's word: its text may be anything, and its numbers may not agree.
    if (status != SANDGATE_OK) {
        printf("%s: %s: %s\n", path, sandgate_status_name(status), sandgate_last_fault()->message);
    } else if (failed || size / 4 != (uint64_t)image.width * image.height) {
        failed = 1;
        printf("%s: refused: ", path);
        for (size_t at = 0; at < sizeof image.error && image.error[at]; at++)
            putchar(image.error[at] >= ' ' && image.error[at] <= '~' ? image.error[at] : '?');
        putchar('\n');
    } else {
        unsigned long sum = 0;
        for (size_t at = 0; at < size; at++)
            sum += pixels[at];
        printf("%s: %u x %u pixels, whose bytes add up to %lu\n", path, image.width, image.height, sum);
    }
    free(args[PIXELS_ARG].data);
    close(fd);
    return !failed;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s FILE.png...\n", argv[0]);
        return 2;
    }
    sandgate_config *config;
    sandgate_sandbox *sandbox;
    sandgate_config_new(&config);
    sandgate_config_timeout_ms(config, 10000);
    sandgate_config_memory_limit(config, 512 << 20);
    if (sandgate_sandbox_new("png", config, &sandbox) != SANDGATE_OK) {
        fprintf(stderr, "%s\n", sandgate_last_fault()->message);
        return 1;
    }
    sandgate_config_free(config);

    puts("With a bug:");
    show(sandbox, argv[1], true);
    puts("Without it:");
    bool are_all_images = true;
    for (int at = 1; at < argc; at++)
        are_all_images &= show(sandbox, argv[at], false);
    sandgate_sandbox_free(sandbox);
    return !are_all_images;
}
