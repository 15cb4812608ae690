/* Operations that a client hears about together: those of one JSON request, or those that share a
 * cell. A call ends, with its first failure, when all of them have. */
#pragma once

#include "daemon/groups/request.h"
#include "daemon/service/reply.h"

struct call {
    struct connection *connection;
    struct reply *reply; /* may be NULL */
    bool is_bundle;
    json_t *results;
    int64_t cell;     /* -1 without one */
    uint32_t replay;  /* that started it, or 0 */
    bool came_ready;  /* so the client's half of the cell need not be read */
    bool is_released; /* its cell has the outcome already */

    uint32_t n_ops, n_added, n_finished;
    struct request *requests;
    struct member *member; /* the one seat that a cell serves */
    const struct error *error;
    bool written;
    struct call *prev, *next;
};

enum origin {
    ORIGIN_SOCKET,
    ORIGIN_RING,
    ORIGIN_REPLAY
};

/* Takes over the reply if it succeeds. */
struct call *call_new(struct connection *connection, struct reply *reply, int64_t cell,
                      uint32_t n_ops, struct error *error);

/* Makes a request, with these offsets unless they are NULL, but does not submit it. */
struct request *call_make_request(struct call *call, struct description *description,
                                  const uint64_t offsets[N_ROLES], struct error *error);

/* Each of a call's operations ends up in one of these two, and the last may free the call. */
void call_submit(struct call *call, struct request *request, enum origin origin, uint64_t armed_at);
void call_refuse(struct call *call, const struct description *description, struct error *error);

/* Either of the above, as the description deserves. It may be NULL for lack of memory. */
void call_start(struct call *call, struct description *description, const uint64_t offsets[N_ROLES],
                enum origin origin, uint64_t armed_at);

/* Counts the operations that will never be added as failed. */
void call_abandon(struct call *call, const struct error *error);

/* One of its requests is about to finish well. */
void call_expect_success(struct call *call, const struct request *request);

void call_report(struct call *call, uint32_t index, json_t *result);
void call_finish_request(struct call *call, struct request *request, const struct error *error,
                         bool written);
json_t *calls_to_json(void);
