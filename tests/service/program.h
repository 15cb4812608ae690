/* Programs of this build that a case runs beside the fixture's daemon, and what they print. */
#pragma once

#include "tests/service/fixture.h"

struct program {
    pid_t pid;
    int output; /* both streams */
};

/* The first argument is the program's path from bin/. account is NULL for the test's own user. */
struct program *launch_as(const struct account *account, const char **arguments);
#define launch_program(...) launch_as(NULL, (const char *[]){__VA_ARGS__, NULL})
#define launch(...) launch_program("colld", __VA_ARGS__)

/* As restart_with(). The result's output is the daemons' log. */
struct program *restart_logging(const char *config);

int exit_code_of(struct program *program);
const char *output_of(const struct program *program);

/* Returns what it printed. */
const char *assert_fails(struct program *program);

/* Waits for a colld to listen there. */
json_t *status_at(const char *socket);

/* In the directory of the fixture's daemon. */
const char *private_path(const char *name);
const char *file_with(const char *name, const char *content);
