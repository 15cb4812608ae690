/* What collctl's commands share. */
#pragma once

#include <argp.h>
#include <collclient.h>
#include <jansson.h>

#include "protocol/util.h"

enum {
    EXIT_REFUSED = 1, /* or a check failed */
    EXIT_USAGE = 2,
    EXIT_NO_DAEMON = 3,
};

struct invocation {
    const char *socket; /* NULL for the library's default */
    bool json;
    const char *operand;
    char **rest; /* of the command line, from the operand on */
};

/* Each returns the exit status. */
int command_status(const struct invocation *invocation);
int command_nodes(const struct invocation *invocation);
int command_groups(const struct invocation *invocation);
int command_group(const struct invocation *invocation);
int command_bench(const struct invocation *invocation);
int command_run(const struct invocation *invocation);

extern const struct argp bench_argp, run_argp;

int exit_status_for(coll_status status);

/* Makes one request on a connection of its own. params may be NULL. On failure it says why and
 * returns the exit status. */
int query(const struct invocation *invocation, const char *method, const json_t *params,
          json_t **result);

/* Makes the request and prints its result, with print_text unless JSON was asked for. */
int query_and_print(const struct invocation *invocation, const char *method, const json_t *params,
                    void (*print_text)(const json_t *result));

void print_json(const json_t *value);

/* A member of an object, or "" or 0 if it is missing. */
const char *text_at(const json_t *object, const char *key);
long long integer_at(const json_t *object, const char *key);
