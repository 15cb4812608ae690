#include "tests/service/program.h"

#include <assert.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

const char *private_path(const char *name) {
    return text("%s/%s", colld->directory, name);
}

const char *file_with(const char *name, const char *content) {
    const char *path = private_path(name);
    FILE *file = fopen(path, "we");
    assert(file);
    fputs(text("%s", content), file);
    assert_int_equal(fclose(file), 0);
    return path;
}

static void release_program(void *object) {
    struct program *program = object;
    if (program->pid > 0) {
        kill(program->pid, SIGKILL);
        waitpid(program->pid, NULL, 0);
    }
    close(program->output);
    free(program);
}

static struct program *program_new(void) {
    struct program *program = malloc(sizeof *program);
    assert(program);
    *program = (struct program){.output = memfd_create("output", MFD_CLOEXEC)};
    return defer(release_program, program);
}

struct program *launch_as(const struct account *account, const char **arguments) {
    if (account)
        require_root();
    /* Another user may have no way to the build directory. */
    int file = open(defer(free, program_path(arguments[0])), O_RDONLY | O_CLOEXEC);
    assert_true(file >= 0);
    struct program *program = program_new();
    program->pid = fork();
    if (program->pid == 0) {
        if (account && (setgroups(1, &account->also_in) != 0 || setgid(account->gid) != 0 ||
                        setuid(account->uid) != 0))
            _exit(126);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        dup2(program->output, STDOUT_FILENO);
        dup2(program->output, STDERR_FILENO);
        if (account)
            fexecve(file, (char **)arguments, environ);
        else
            execv(program_path(arguments[0]), (char **)arguments);
        _exit(127);
    }
    close(file);
    assert_true(program->pid > 0);
    return program;
}

static void show_log(void *program) {
    char chunk[4096];
    int log = ((struct program *)program)->output;
    for (ssize_t at = 0, n; (n = pread(log, chunk, sizeof chunk, at)) > 0; at += n)
        fwrite(chunk, 1, (size_t)n, stderr);
}

struct program *restart_logging(const char *config) {
    struct program *log = defer(show_log, program_new());
    int own = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    dup2(log->output, STDERR_FILENO);
    bool restarted = try_restart_with(config);
    dup2(own, STDERR_FILENO);
    close(own);
    assert_true(restarted);
    return log;
}

int exit_code_of(struct program *program) {
    int status = 0;
    for (int64_t deadline = now_ms() + PATIENCE_MS; waitpid(program->pid, &status, WNOHANG) == 0;) {
        assert_true(now_ms() < deadline);
        sleep_ms(1);
    }
    program->pid = 0;
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

const char *output_of(const struct program *program) {
    enum {
        CAPACITY = 16384
    };
    char *output = defer(free, calloc(1, CAPACITY));
    assert_true(pread(program->output, output, CAPACITY - 1, 0) >= 0);
    return output;
}

/* Returns what it printed. */
const char *assert_fails(struct program *program) {
    assert_int_not_equal(exit_code_of(program), 0);
    const char *output = output_of(program);
    /* A sanitizer's report also ends in a failure. */
    if (strstr(output, "Sanitizer") || strstr(output, "runtime error"))
        fail_msg("%s", output);
    return output;
}

json_t *status_at(const char *socket) {
    struct wire *wire;
    for (int64_t deadline = now_ms() + PATIENCE_MS; !(wire = wire_connect(socket)); sleep_ms(1))
        assert_true(now_ms() < deadline);
    json_t *reply = keep(wire_call(wire, "status", NULL));
    wire_close(wire);
    return reply;
}
