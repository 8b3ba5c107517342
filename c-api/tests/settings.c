// That each setting reaches the sandbox. The Rust suite tests what they do.

#include "check.h"

#include <fcntl.h>
#include <unistd.h>

static bool reports(const sandgate_sandbox *sandbox, const char *part) {
    char *report;
    OK(sandgate_report(sandbox, &report));
    bool is_there = strstr(report, part);
    free(report);
    return is_there;
}

TEST(the_report_shows_the_settings) {
    static const struct {
        sandgate_status (*set)(sandgate_config *);
        const char *shown;
    } switches[] = {
        {sandgate_config_transient, "transient"},
        {sandgate_config_forward_logs, "logs:"},
        {sandgate_config_allow_network, "network on"},
        {sandgate_config_allow_system_data, "allow_system_data"},
        {sandgate_config_allow_links, "allow_links"},
        {sandgate_config_allow_jit, "allow_jit"},
        {sandgate_config_allow_fault_handlers, "allow_fault_handlers"},
    };
    for (size_t on = 0; on < LENGTH(switches); on++) {
        sandgate_config *config = settings();
        OK(switches[on].set(config));
        sandgate_sandbox *sandbox = sandbox_with(config);
        for (size_t at = 0; at < LENGTH(switches); at++)
            CHECK(reports(sandbox, switches[at].shown) == (at == on));
        OK(sandgate_sandbox_free(sandbox));
    }

    sandgate_config *config = settings();
    sandgate_config_backend(config, SANDGATE_BACKEND_PROCESS);
    sandgate_config_timeout_ms(config, 1);
    sandgate_config_timeout_ms(config, 61000);
    sandgate_config_memory_limit(config, 99000000);
    sandgate_config_stack_size(config, 1 << 20);
    sandgate_config_max_message(config, 70000);
    sandgate_config_instances(config, 3);
    sandgate_config_spares(config, 2);
    sandgate_config_deadline_ms(config, 62000);
    sandgate_config_max_queue(config, 4);
    sandgate_config_max_calls(config, 5);
    sandgate_config_idle_timeout_ms(config, 63000);
    sandgate_sandbox *sandbox = sandbox_with(config);
    CHECK(reports(sandbox, "backend: process"));
    CHECK(reports(sandbox, "timeout 61s; memory 99000000 bytes; stack 1048576 bytes; message 70000 bytes; "
                           "instances 3; spares 2"));
    CHECK(reports(sandbox, "deadline 62s; max_queue 4; max_calls 5; idle_timeout 63s"));
}

TEST(mpk_is_refused_for_hostile_code) {
    sandgate_config *config = settings();
    OK(sandgate_config_threat(config, SANDGATE_THREAT_HOSTILE_CODE));
    OK(sandgate_config_backend(config, SANDGATE_BACKEND_MPK));
    FAILS(CALL0(sandbox_with(config), count), SANDGATE_FAULT_UNAVAILABLE, "HostileCode");
}

GUEST(opens) { return open(args[0].data, (int)args[1].number, 0600) >= 0; }

static bool can_open(const sandgate_sandbox *sandbox, const char *path, int flags) {
    sandgate_arg args[] = {sandgate_arg_string(path), sandgate_arg_number(flags)};
    int opened;
    OK(CALL(sandbox, opens, args, &opened));
    return opened;
}

TEST(grants_add_up) {
    char first[] = "/tmp/sandgate-\xff-XXXXXX", second[] = "/tmp/sandgate-XXXXXX", third[] = "/tmp/sandgate-XXXXXX";
    CHECK(mkstemp(first) >= 0 && mkstemp(second) >= 0 && mkstemp(third) >= 0);
    sandgate_config *config = settings();
    OK(sandgate_config_allow_read(config, first));
    OK(sandgate_config_allow_read(config, second));
    OK(sandgate_config_allow_write(config, third));
    OK(sandgate_config_temp_dir(config, 1 << 20));
    sandgate_sandbox *sandbox;
    OK(sandgate_sandbox_new("lenient", config, &sandbox));
    CHECK(can_open(sandbox, first, O_RDONLY) && can_open(sandbox, second, O_RDONLY));
    CHECK(!can_open(sandbox, second, O_WRONLY) && can_open(sandbox, third, O_WRONLY));
    CHECK(can_open(sandbox, "/tmp/new", O_CREAT | O_WRONLY) && !can_open(sandbox, "/etc/passwd", O_RDONLY));
    CHECK(reports(sandbox, "/etc/passwd"));
    CHECK(unlink(first) == 0 && unlink(second) == 0 && unlink(third) == 0);

    OK(sandgate_config_on_refusal(config, SANDGATE_ON_REFUSAL_FAULT));
    sandgate_arg args[] = {sandgate_arg_string("/etc/passwd"), sandgate_arg_number(O_RDONLY)};
    FAILS(CALL(sandbox_with(config), opens, args, NULL), SANDGATE_FAULT_DENIED, "/etc/passwd");
    CHECK(!can_open(sandbox, "/etc/passwd", O_RDONLY));
}

GUEST(has_variables) {
    return !strcmp(getenv("PASSED"), "host") && !strcmp(getenv("GIVEN"), "last") && !getenv("SECRET");
}

TEST(variables_are_passed_or_set) {
    sandgate_config *config = settings();
    CHECK(setenv("PASSED", "host", 1) == 0 && setenv("SECRET", "host", 1) == 0);
    OK(sandgate_config_allow_env(config, "PASS*"));
    OK(sandgate_config_env(config, "GIVEN", "first"));
    OK(sandgate_config_env(config, "GIVEN", "last"));
    CHECK(result_of(sandbox_with(config), has_variables) == 1 && !getenv("GIVEN"));
}

GUEST(complain) { return fputs("no \x1b[1m font\n", stderr); }

static void note(void *context, sandgate_log_level level, const char *target, const char *text) {
    char *notes = context;
    snprintf(notes + strlen(notes), 4096 - strlen(notes), "%u %s %s\n", level, target, text);
}

TEST(the_log_handler_gets_faults_and_a_guests_lines) {
    static char notes[4096];
    sandgate_config *config = settings();
    OK(sandgate_config_forward_logs(config));
    OK(sandgate_set_log_handler(SANDGATE_LOG_WARN, note, notes));
    INVALID(sandgate_set_log_handler(SANDGATE_LOG_WARN, note, notes), "already");
    sandgate_sandbox *sandbox = sandbox_with(config);
    OK(CALL0(sandbox, complain));
    CHECK(!strcmp(notes, "62 sandgate::stderr no \\u{1b}[1m font sandbox=\"tested\"\n"));
    FAILS(CALL0(sandbox, crash), SANDGATE_FAULT_MEMORY, "crash");
    CHECK(strstr(notes, "\n62 sandgate call faulted sandbox=\"tested\" kind=Memory"));
}
