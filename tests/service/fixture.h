/* A fresh daemon for each case, and requests to it. With COLLD_TEST_NODES=N it is a cluster of N,
 * whose nodes take the case's connections in turn, and in which a change or a failure has reached
 * every node by the time that the case sees its reply.
 *
 * Whatever these calls return lives until the case ends, so that a failed assertion leaks nothing.
 * Formats are those of printf(), and in them a single quote stands for JSON's double quote. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <inttypes.h>

#include "protocol/util.h"
#include "tests/support/clock.h"
#include "tests/support/cluster.h"
#include "tests/support/wire.h"

enum {
    PATIENCE_MS = 10000, /* for what must happen */
    SILENCE_MS = 50      /* for what must not */
};

/* A case fails unless its daemon then exits cleanly. */
#define CASE(name) cmocka_unit_test_setup_teardown(name, fixture_setup, fixture_teardown)
int fixture_setup(void **state);
int fixture_teardown(void **state);

/* The same with this many nodes, whatever the environment says. With 0 the case adds its own. */
int fixture_setup_nodes(int n_nodes);

extern struct cluster cluster;
extern struct daemon *colld; /* the first node */

/* Replaces the daemons, before the case has connected to them. config may be NULL. */
void restart_with(const char *config);
bool try_restart_with(const char *config);

/* Calls release(object) when the case ends, latest first, and returns the object. */
void *defer(void (*release)(void *), void *object);
json_t *keep(json_t *json);

char *text(const char *format, ...) PRINTF(1, 2);
json_t *parse(const char *format, ...) PRINTF(1, 2);

long number_from_environment(const char *name, long otherwise);

struct wire *connection(void);
struct wire *connection_to(int node);
int node_of(const struct wire *wire);

struct account {
    uid_t uid;
    gid_t gid, also_in;
};

/* Skips the case without root, as does everything that acts as another user. */
void require_root(void);

/* These open the node's socket to everyone and connect as another user. */
struct wire *connection_as(const struct account *account);
struct wire *stranger_to(int node);

/* Leaves the socket's mode alone, and returns NULL if that keeps the user out. */
struct wire *try_connection_as(const struct account *account, const struct daemon *node);

/* Returns once the other nodes know what the connection's node has done so far. */
void settle(const struct wire *wire);

/* Closes the connection as a killed process does, and returns once colld has noticed. */
void hang_up(struct wire *wire);

struct request {
    struct wire *wire;
    int64_t id;
    const int64_t *output; /* where an operation's result goes, if the sender has said */
    bool changes_groups;
};

struct request post(struct wire *wire, const char *method, const char *format, ...) PRINTF(3, 4);
json_t *reply_to(struct request request);
#define call(...) reply_to(post(__VA_ARGS__))

/* For lines that are not one well-formed request. No newline is added. */
void send_text(struct wire *wire, const char *format, ...) PRINTF(2, 3);
json_t *next_line(struct wire *wire);

/* Registered host memory, zeroed. */
struct buffer {
    int64_t id;
    void *memory;
    size_t size;
};
struct buffer *buffer_new(struct wire *wire, size_t size);
