/* Real commands. These run on each backend, in each kind of host. */

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define DEFAULT SANDBOX_FD_DEFAULT

/* More than a pipe holds. */
static char large[1 << 20];

static void check_result(sandbox_result *result, int status, const char *output, const char *fact) {
    const sandbox_bytes *report = sandbox_result_report(result);
    check(sandbox_result_status(result) == status && holds(report, fact), sandbox_bytes_data(report),
          __FILE__, __LINE__);
    CHECK(equals(sandbox_result_stdout(result), output));
    sandbox_result_free(result);
}

static sandbox_result *wait_and_free(sandbox_child *child) {
    sandbox_result *result;
    OK(sandbox_child_wait(child, SANDBOX_WAIT_FOREVER, &result));
    sandbox_child_free(child);
    return result;
}

static void write_outside(const char *policy_file, const char *output) {
    sandbox_command *command = shell("", "echo > made && echo > ../outer/made && echo both; true");
    OK(sandbox_command_set_workspace(command, "inner"));
    if (policy_file) OK(sandbox_command_add_policy_file(command, policy_file));
    check_result(finish(command), 0, output, backend);
}

void test_confinement(void) {
    CHECK(!mkdir("inner", 0700) && !mkdir("outer", 0700));
    write_outside(NULL, "");
    CHECK(!access("inner/made", F_OK) && access("outer/made", F_OK));

    char directory[4096];
    FILE *file = fopen("wider.toml", "w");
    CHECK(file && getcwd(directory, sizeof directory));
    CHECK(fprintf(file, "filesystem.write = ['%s/outer']", directory) > 0 && !fclose(file));
    write_outside("wider.toml", "both\n");
    CHECK(!access("outer/made", F_OK));
}

static void bytes_pass_unchanged(void) {
    for (size_t index = 0; index < sizeof large; index++) large[index] = (char)(index % 251);
    sandbox_command *command = shell("", "cat; echo oops >&2; exit 3");
    OK(sandbox_command_set_input(command, large, sizeof large));
    sandbox_result *result = finish(command);
    const sandbox_bytes *output = sandbox_result_stdout(result);
    CHECK(sandbox_bytes_size(output) == sizeof large);
    CHECK(!memcmp(sandbox_bytes_data(output), large, sizeof large));
    CHECK(equals(sandbox_result_stderr(result), "oops\n") && sandbox_result_status(result) == 3);
    sandbox_result_free(result);
}

static void no_broken_pipe_reaches_the_host(void) {
    sandbox_command *command = shell("", "exit 0");
    OK(sandbox_command_set_input(command, large, sizeof large));
    check_result(finish(command), 0, "", "\"exited\"");

    /* Under a cap it is the library that writes to the caller's descriptor. */
    int ends[2];
    CHECK(!pipe(ends) && !close(ends[0]));
    sandbox_child *child;
    command = shell("limits.max_output = '1M'", "exec yes");
    OK(sandbox_command_spawn(command, DEFAULT, ends[1], DEFAULT, &child));
    check_result(wait_and_free(child), 128 + 13, "", "\"signaled\"");
    close(ends[1]);
    sandbox_command_free(command);
}

static void *run_shared(void *command) {
    sandbox_result *result;
    OK(sandbox_command_run(command, &result));
    check_result(result, 0, "\xff-", "\"sandbox-report-v1\"");
    return NULL;
}

static void threads_share_a_command(void) {
    sandbox_command *command = shell("env.inherit = 'all'", "cat; printf %s \"$ODD-$MY_API_KEY\"");
    OK(sandbox_command_set_parent_env(command, LIST("PATH=/usr/bin:/bin", "ODD=\xff", "MY_API_KEY=k")));
    pthread_t threads[8];
    for (int index = 0; index < 8; index++) {
        CHECK(!pthread_create(&threads[index], NULL, run_shared, command));
    }
    for (int index = 0; index < 8; index++) CHECK(!pthread_join(threads[index], NULL));
    sandbox_command_free(command);
}

void test_runs(void) {
    bytes_pass_unchanged();
    no_broken_pipe_reaches_the_host();
    threads_share_a_command();
    /* The command has none of the host's blocked signals. */
    check_result(finish(shell("", "kill -TERM $$; echo alive")), 128 + 15, "", "\"signaled\"");
    check_result(finish(shell("limits.timeout = '50ms'", "exec sleep 100")), 124, "", "\"timed_out\"");
}

/* A command that has said that it runs, and now copies its input to its output. */
struct echo {
    sandbox_child *child;
    int input, output;
};

static struct echo start_echo(void) {
    int in[2], out[2];
    CHECK(!pipe(in) && !pipe(out));
    struct echo echo = {.input = in[1], .output = out[0]};
    sandbox_command *command = shell("", "echo note >&2; echo; cat");
    OK(sandbox_command_spawn(command, in[0], out[1], DEFAULT, &echo.child));
    sandbox_command_free(command);
    char byte;
    CHECK(!close(in[0]) && !close(out[1]) && read(echo.output, &byte, 1) == 1);
    return echo;
}

static void check_gone(struct echo echo) {
    char byte;
    CHECK(read(echo.output, &byte, 1) == 0);
    close(echo.input);
    close(echo.output);
}

static void a_wait_has_a_deadline(void) {
    struct echo echo = start_echo();
    sandbox_result *result;
    FAILS(sandbox_child_wait(echo.child, 0, &result), SANDBOX_ERROR_STILL_RUNNING, "0 ms");
    FAILS(sandbox_child_wait(echo.child, 20, &result), SANDBOX_ERROR_STILL_RUNNING, "20 ms");
    FAILS(sandbox_child_wait(echo.child, 0, NULL), SANDBOX_ERROR_INVALID_ARGUMENT, "NULL");
    char byte;
    CHECK(!result && write(echo.input, "x", 1) == 1);
    CHECK(read(echo.output, &byte, 1) == 1 && byte == 'x' && !close(echo.input));
    echo.input = -1;

    OK(sandbox_child_wait(echo.child, INT64_MAX, &result));
    OK(sandbox_child_cancel(echo.child));
    check_result(wait_and_free(echo.child), 0, "", "\"exited\"");
    CHECK(equals(sandbox_result_stderr(result), "note\n"));
    sandbox_result_free(result);
    check_gone(echo);
}

static void *wait_for_cancel(void *child) {
    sandbox_result *result;
    OK(sandbox_child_wait(child, SANDBOX_WAIT_FOREVER, &result));
    check_result(result, 137, "", "\"cancelled\"");
    return NULL;
}

static void another_thread_cancels(void) {
    struct echo echo = start_echo();
    pthread_t one, other;
    CHECK(!pthread_create(&one, NULL, wait_for_cancel, echo.child));
    CHECK(!pthread_create(&other, NULL, wait_for_cancel, echo.child));
    OK(sandbox_child_cancel(echo.child));
    CHECK(!pthread_join(one, NULL) && !pthread_join(other, NULL));
    check_gone(echo);
    sandbox_child_free(echo.child);
}

void test_children(void) {
    a_wait_has_a_deadline();
    another_thread_cancels();
    struct echo abandoned = start_echo();
    sandbox_child_free(abandoned.child);
    check_gone(abandoned);
}
