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
    const char *operand, *second_operand; /* NULL if not given */
    char **rest;                          /* of the command line, from the operand on */
};

/* Each returns the exit status. */
int command_status(const struct invocation *invocation);
int command_nodes(const struct invocation *invocation);
int command_groups(const struct invocation *invocation);
int command_group(const struct invocation *invocation);
int command_gpus(const struct invocation *invocation);
int command_clients(const struct invocation *invocation);
int command_buffers(const struct invocation *invocation);
int command_values(const struct invocation *invocation);
int command_create(const struct invocation *invocation);
int command_abort(const struct invocation *invocation);
int command_destroy(const struct invocation *invocation);
int command_evict(const struct invocation *invocation);
int command_call(const struct invocation *invocation);
int command_top(const struct invocation *invocation);
int command_events(const struct invocation *invocation);
int command_trace(const struct invocation *invocation);
int command_metrics(const struct invocation *invocation);
int command_doctor(const struct invocation *invocation);
int command_bench(const struct invocation *invocation);
int command_run(const struct invocation *invocation);

extern const struct argp bench_argp, create_argp, abort_argp, evict_argp, call_argp, top_argp,
    events_argp, trace_argp, metrics_argp, doctor_argp, run_argp;

void note_hidden_groups(void);

int exit_status_for(coll_status status);

/* Makes one request on a connection of its own. params may be NULL. On failure it says why and
 * returns the exit status. */
int query(const struct invocation *invocation, const char *method, const json_t *params,
          json_t **result);

/* The same in two steps, for a command that asks more than once. */
/* Ends collctl unless alarm(0) follows soon. The functions below do both, for each step. */
void query_start_clock(void);
extern bool query_is_patient; /* set for requests that may rightly take any time */

int query_connect(const struct invocation *invocation, coll_client **client);
int query_on(coll_client *client, const char *method, const json_t *params, json_t **result);

static inline void disconnect(coll_client **client) {
    coll_disconnect(*client);
}
#define AUTO_DISCONNECT CLEANUP(disconnect)

/* Makes the request and prints its result, with print_text unless JSON was asked for. */
int query_and_print(const struct invocation *invocation, const char *method, const json_t *params,
                    void (*print_text)(const json_t *result));

void print_json(const json_t *value);
void print_json_line(const json_t *value);

/* These two end the program, as a wrong command line, if the text is not what they want. */
json_t *text_argument(const char *what, const char *text);
size_t number_argument(const char *what, const char *text, size_t min, size_t max);

/* {"group": name} */
json_t *group_params(const char *name);

/* A member of an object, or "" or 0 if it is missing. */
const char *text_at(const json_t *object, const char *key);
long long integer_at(const json_t *object, const char *key);
bool flag_at(const json_t *object, const char *key);
