#include "tests/support/daemon.h"

#include <assert.h>
#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/wire.h"

enum {
    START_TIMEOUT_MS = 30000, /* GPU workers warm NCCL up first */
    STOP_TIMEOUT_MS = 10000
};

char *program_path(const char *name) {
    char self[PATH_MAX] = "", *path;
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0 ||
        asprintf(&path, "%s/../bin/%s", dirname(self), name) < 0)
        abort();
    return path;
}

static _Noreturn void become_colld(const struct daemon *colld, const char *program) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Without a configuration file the list ends early. */
    execl(program, "colld", "--socket", colld->socket, "--node", colld->name,
          colld->config[0] ? "--config" : NULL, colld->config, NULL);
    perror(program);
    _exit(127);
}

static bool has_exited(struct daemon *colld, int *status) {
    if (waitpid(colld->pid, status, WNOHANG) == 0)
        return false;
    colld->pid = 0;
    return true;
}

bool daemon_runs(struct daemon *colld) {
    return colld->pid != 0 && !has_exited(colld, NULL);
}

static void report_exit(int status) {
    if (WIFSIGNALED(status))
        fprintf(stderr, "colld was killed by signal %d\n", WTERMSIG(status));
    else
        fprintf(stderr, "colld exited with %d\n", WEXITSTATUS(status));
}

static bool await_answer(struct daemon *colld) {
    int64_t deadline = now_ms() + START_TIMEOUT_MS;
    struct wire *wire;
    while (!(wire = wire_connect(colld->socket))) {
        int status;
        if (has_exited(colld, &status)) {
            report_exit(status);
            return false;
        }
        if (now_ms() > deadline) {
            fprintf(stderr, "colld does not listen on %s\n", colld->socket);
            return false;
        }
        sleep_ms(1);
    }
    wire->timeout_ms = START_TIMEOUT_MS;
    AUTO_JSON json_t *reply = wire_call(wire, "status", NULL);
    wire_close(wire);
    return json_at(reply, "result") != NULL;
}

bool daemon_relaunch(struct daemon *colld) {
    assert(colld->pid == 0);
    AUTO_FREE char *program = program_path("colld");
    pid_t pid = fork();
    if (pid == 0)
        become_colld(colld, program);
    if (pid < 0)
        return false;
    colld->pid = pid;
    return await_answer(colld);
}

static bool write_config(struct daemon *colld, const char *config) {
    snprintf(colld->config, sizeof colld->config, "%s/config.json", colld->directory);
    FILE *file = fopen(colld->config, "we");
    if (!file)
        return false;
    fputs(config, file);
    return fclose(file) == 0;
}

struct daemon *daemon_start(const char *config) {
    return daemon_start_as("test", config);
}

struct daemon *daemon_start_as(const char *node, const char *config) {
    struct daemon *colld = malloc(sizeof *colld);
    assert(colld);
    /* Not $TMPDIR, which may be too long for a socket address. */
    *colld = (struct daemon){.directory = "/tmp/colld-test-XXXXXX"};
    if (!mkdtemp(colld->directory)) {
        perror(colld->directory);
        free(colld);
        return NULL;
    }
    snprintf(colld->name, sizeof colld->name, "%s", node);
    snprintf(colld->socket, sizeof colld->socket, "%s/socket", colld->directory);
    if ((!config || write_config(colld, config)) && daemon_relaunch(colld))
        return colld;
    daemon_kill(colld);
    daemon_stop(colld);
    return NULL;
}

void daemon_kill(struct daemon *colld) {
    if (colld->pid == 0)
        return;
    kill(colld->pid, SIGKILL);
    waitpid(colld->pid, NULL, 0);
    colld->pid = 0;
}

bool daemon_terminate(struct daemon *colld) {
    int64_t deadline = now_ms() + STOP_TIMEOUT_MS;
    int status;
    kill(colld->pid, SIGTERM);
    while (!has_exited(colld, &status)) {
        if (now_ms() > deadline) {
            fprintf(stderr, "colld does not exit on SIGTERM\n");
            daemon_kill(colld);
            return false;
        }
        sleep_ms(1);
    }
    if (status != 0)
        report_exit(status);
    return status == 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

bool daemon_stop(struct daemon *colld) {
    if (!colld)
        return true;
    bool clean = colld->pid == 0 || daemon_terminate(colld);
    nftw(colld->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    free(colld);
    return clean;
}

json_t *daemon_ask(const struct daemon *colld, const char *method) {
    struct wire *wire = wire_connect(colld->socket);
    if (!wire)
        return NULL;
    AUTO_JSON json_t *reply = wire_call(wire, method, NULL);
    wire_close(wire);
    return json_incref(json_at(reply, "result"));
}

json_t *daemon_status(const struct daemon *colld) {
    return daemon_ask(colld, "status");
}

int64_t daemon_number(const struct daemon *colld, const char *path) {
    AUTO_JSON json_t *status = daemon_status(colld);
    return integer_at(status, path);
}

int64_t daemon_await_number(const struct daemon *colld, const char *path, int64_t wanted,
                            int timeout_ms) {
    int64_t deadline = now_ms() + timeout_ms, number;
    while ((number = daemon_number(colld, path)) != wanted && now_ms() < deadline)
        sleep_ms(5);
    return number;
}
