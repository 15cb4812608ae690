/* A seat in the scenario's style: through the library or over the bare socket, with a route and the
 * kinds of memory that go with it. Scenarios that use only these calls work in every style. */
#pragma once

#include "tests/support/buffer.h"
#include "tests/support/rank.h"

/* How the operations since the last wait ended: well, or with the first failure. */
struct outcome {
    coll_status status;
    char message[400];
    unsigned ranks; /* a bit for each rank at fault */
    bool written;
    uint64_t needed;
};

struct seat {
    char name[32]; /* the group's */
    int rank;
    int size;
    coll_group *group; /* NULL over the bare socket */
    coll_stream stream;
    unsigned kinds;   /* a bit for each kind of memory that its buffers may have */
    bool own_regions; /* each buffer is an allocation of its own */
    size_t max_bytes; /* for payloads, so that they stay quick; the same on all seats */
    char description[96];
    struct outcome outcome;

    /* Over the bare socket: */
    uint64_t timeout_ms;
    int bundle_depth;
    json_t *bundled;
    json_t *awaited; /* request ids */
    json_t *results; /* one for each operation before the last wait */
    size_t n_requests;
};

/* Joins the scenario's group with this number, under the worker name "worker-RANK". */
struct seat *seat_take(int group_number, int rank, int size);
void seat_leave(struct seat *seat);

/* The usual case: each process is one rank. */
static inline struct seat *seat_take_own(int group_number) {
    return seat_take(group_number, self.index, self.n_processes);
}

static inline void seat_leave_pointer(struct seat **seat) {
    seat_leave(*seat);
}
#define AUTO_SEAT CLEANUP(seat_leave_pointer)

void seat_recover(struct seat *seat);
void seat_set_timeout(struct seat *seat, uint64_t timeout_ms);

/* A buffer of one of the seat's kinds, at a random multiple of alignment. */
struct buffer *seat_buffer(const struct seat *seat, size_t size, size_t alignment,
                           uint64_t *random);

/* Keeps the stream busy for a while, so that what follows on it is late. */
void seat_dawdle(const struct seat *seat);

void seat_begin_bundle(struct seat *seat);
void seat_end_bundle(struct seat *seat);

/* Library: remembers how a submission went, for seat_wait() to report. */
void seat_submitted(struct seat *seat, coll_status status);

/* Bare: sends an operation, taking params over. Returns its index in the next results. */
size_t seat_request(struct seat *seat, const char *method, json_t *params);

/* Without the library nothing orders the stream after the operations, so there this waits for them.
 * It comes before the kernels that read their output. */
void seat_order_stream(struct seat *seat);

/* Waits for the stream and the operations. */
struct outcome seat_wait(struct seat *seat);

#define require_success(outcome) (STEP(#outcome), check_outcome(outcome, COLL_OK, ANY_RANKS))
#define require_failure(outcome, status, ranks) \
    (STEP(#outcome), check_outcome(outcome, status, ranks))
#define RANK(rank) (1u << (rank))
#define ANY_RANKS (~0u)

void check_outcome(struct outcome outcome, coll_status status, unsigned ranks);

/* colld notices a little after a process has ended that its seat is free. */
void await_free_seat(int group_number, int rank);
