/* A private colld: the real program, on a socket in a directory of its own. It logs to the test's
 * stderr and dies with the test. Nothing here asserts; a failure is explained on stderr. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define HOST_ONLY_CONFIG "{\"host_threads\": 2, \"gpus\": []}"

struct daemon {
    pid_t pid; /* 0 while it does not run */
    char name[32];
    char directory[64];
    char socket[96];
    char config[96]; /* empty without a configuration file */
};

/* The path of a program of this build, such as "colld". The caller frees it. */
char *program_path(const char *name);

/* Returns once colld answers, or NULL. config is the text of its configuration file, or NULL. */
struct daemon *daemon_start(const char *config);
struct daemon *daemon_start_as(const char *node, const char *config);

/* Terminates colld and frees the handle. False unless it exits with 0, so that a crash or a
 * sanitizer's report fails the test. Accepts NULL, and a daemon that has been killed. */
bool daemon_stop(struct daemon *colld);

/* The same for one that runs, but keeps the handle. */
bool daemon_terminate(struct daemon *colld);

/* Sends SIGKILL and waits. daemon_relaunch() then starts another colld on the same socket. */
void daemon_kill(struct daemon *colld);
bool daemon_relaunch(struct daemon *colld);

/* Also notices that someone else has killed it. */
bool daemon_runs(struct daemon *colld);

/* The result of a method without parameters, on a connection of its own, or NULL. The caller owns
 * it. */
json_t *daemon_ask(const struct daemon *colld, const char *method);
json_t *daemon_status(const struct daemon *colld);

/* One number of the status by its path, such as "batches.nccl", or -1. */
int64_t daemon_number(const struct daemon *colld, const char *path);

/* Polls until that number is as wanted or the time is over, and returns its last value. */
int64_t daemon_await_number(const struct daemon *colld, const char *path, int64_t wanted,
                            int timeout_ms);
