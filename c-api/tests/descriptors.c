// Descriptors that are lent, kept and returned.

#include "check.h"

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

static int open_descriptors(void) {
    int found = 0;
    DIR *dir = opendir("/proc/self/fd");
    while (readdir(dir))
        found++;
    closedir(dir);
    return found;
}

static int kept;
GUEST(greet) { return (int)write(kept = args[0].fd, "hello", 5); }
GUEST(greet_again) { return (int)write(kept, "again", 5); }
GUEST(duplicate) { return dup(args[0].fd) < 0; }

TEST(a_lent_descriptor_ends_with_the_call) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    int ends[2], written;
    char text[8] = "";
    CHECK(pipe(ends) == 0 && result_of(sandbox, count) == 1);
    sandgate_arg args[] = {sandgate_arg_fd(ends[1])};
    OK(CALL(sandbox, greet, args, &written));
    CHECK(written == 5 && read(ends[0], text, sizeof text) == 5 && !strcmp(text, "hello"));
    CHECK(result_of(sandbox, greet_again) == -1 && result_of(sandbox, count) == 2);

    OK(CALL(sandbox, duplicate, args, &written));
    CHECK(written == 0 && result_of(sandbox, count) == 1);
    CHECK(close(ends[1]) == 0 && read(ends[0], text, sizeof text) == 0);
}

TEST(a_kept_descriptor_stays_on_both_sides) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    int ends[2];
    char text[16] = "";
    CHECK(pipe(ends) == 0);
    sandgate_arg args[] = {sandgate_arg_kept_fd(ends[1])};
    OK(CALL(sandbox, greet, args, NULL));
    CHECK(write(ends[1], "!", 1) == 1 && close(ends[1]) == 0 && result_of(sandbox, greet_again) == 5);
    CHECK(read(ends[0], text, sizeof text) == 11 && !strcmp(text, "hello!again"));
    OK(sandgate_sandbox_free(sandbox));
    CHECK(read(ends[0], text, sizeof text) == 0);
}

GUEST(fill_a_pipe) {
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "made", 4) == 4 && close(ends[1]) == 0);
    args[0].fd = ends[0];
    args[1].used += (size_t)args[2].number;
    return ends[0];
}

GUEST(return_no_file) { return args[0].fd = 77; }

TEST(a_returned_descriptor_is_the_callers_alone) {
    sandgate_sandbox *sandbox = sandbox_with(settings());
    char text[8] = "";
    int first, second;
    sandgate_arg args[] = {sandgate_arg_returned_fd(), sandgate_arg_output(text, 1), sandgate_arg_number(0)};
    OK(CALL(sandbox, fill_a_pipe, args, &first));
    CHECK(fcntl(args[0].fd, F_GETFD) == FD_CLOEXEC && read(args[0].fd, text, sizeof text) == 4);
    CHECK(!strcmp(text, "made") && close(args[0].fd) == 0);
    OK(CALL(sandbox, fill_a_pipe, args, &second));
    CHECK(second == first && close(args[0].fd) == 0);

    OK(sandgate_shutdown(sandbox));
    int before = open_descriptors();
    args[2] = sandgate_arg_number(1);
    FAILS(CALL(sandbox, fill_a_pipe, args, NULL), SANDGATE_FAULT_BAD_REPLY, "used 2 of 1 bytes");
    CHECK(args[0].fd == -1);
    FAILS(CALL(sandbox, return_no_file, args, NULL), SANDGATE_FAULT_BAD_REPLY, "descriptor");
    OK(sandgate_shutdown(sandbox));
    CHECK(args[0].fd == -1 && open_descriptors() <= before);
}
