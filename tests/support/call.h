/* One rank's side of a dense operation: its buffers, its submission and the check of its result. */
#pragma once

#include "tests/support/operation.h"
#include "tests/support/seat.h"

struct call {
    struct operation operation;
    struct seat *seat;
    struct buffer *send_buffer; /* NULL where the rank's role needs none */
    struct buffer *recv_buffer; /* the same one in place */
    struct buffer *scale_buffer;
    uint8_t *send;
    uint8_t *recv;
    size_t capacity;
    size_t counts[MAX_RANKS]; /* as a gather reports them */
    size_t result_index;
    coll_request **request; /* NULL unless the scenario wants one */
    char description[400];
};

/* A random operation that suits the seat's group and the scenario's placement. Seats that pass the
 * same number get the same one. */
struct operation draw_for(const struct seat *seat, enum method method, uint64_t number);

/* A float32 sum, out of place. */
struct operation plain_for(const struct seat *seat, enum method method, size_t count);

struct call *call_new(struct seat *seat, struct operation operation);
void call_free(struct call *call);

/* A small all-reduce with new inputs that has run before, so that a slot or staging area holds a
 * stale result and the ring knows it. */
struct call *call_new_warm(struct seat *seat);

/* An in-place sum that expects to run this many times in a row. The group's size must be odd. */
struct call *call_new_summing(struct seat *seat, int n_times);

static inline void call_free_pointer(struct call **call) {
    call_free(*call);
}
#define AUTO_CALL CLEANUP(call_free_pointer)

/* Gives the same buffers new inputs. */
void call_renew(struct call *call);

/* The steps in their order. seat_order_stream() comes after the submission, and seat_wait() before
 * the check. */
void call_produce(struct call *call);
void call_submit(struct call *call);
void call_observe(struct call *call);
void call_check(struct call *call);

/* The check after a failure that has written nothing. */
void call_check_untouched(struct call *call);

/* Produces late, submits and observes. Through the library this does not wait. */
void call_start(struct call *call);

/* Waits, requires success and checks. */
void call_finish(struct call *call);

/* Waits, requires the failure, and checks that it has left the buffers alone. */
struct outcome call_finish_failed(struct call *call, coll_status status, unsigned ranks);

/* Renews, starts and finishes. */
void call_run(struct call *call);

/* The whole life of a call. */
void run_operation(struct seat *seat, struct operation operation);

/* Calls of one seat, each step for all of them before the next. */
void calls_start(struct call *const *calls, size_t n_calls, bool bundled);
void calls_finish(struct call *const *calls, size_t n_calls);
void calls_free(struct call *const *calls, size_t n_calls);
