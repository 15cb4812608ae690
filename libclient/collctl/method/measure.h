/* How an operation is timed, for colld and for its peers alike.
 *
 * Iterations rotate through pairs of buffers, called slots, each with its own data. On a GPU every
 * operation follows a kernel of the rank's own and the rank waits once, at the end; on the host it
 * waits for each. The outputs are poisoned after the warm-up, so it is the timed operations that
 * are checked. All ranks make the same calls and get the same answers. */
#pragma once

#include "arena.h"
#include "team.h"

#define MAX_SLOTS 128

struct method {
    struct team *team;
    struct arena arena;
    size_t iterations; /* 0 for as many as fit the budget */
    size_t budget_ms;
};

struct slot {
    size_t index;
    const char *input;
    char *output;
};

/* The functions fail the team if they fail. */
struct workload {
    void *context;
    size_t input_bytes; /* of one slot */
    size_t output_bytes;
    size_t offset;       /* of each input and output from an aligned address */
    size_t depth;        /* operations between waits; 0 for all on a GPU and one on the host */
    bool is_busy;        /* a second stream of a rank on a GPU computes meanwhile */
    bool without_data;   /* so it has nothing to do with a GPU or a stream */
    bool waits_for_each; /* on a GPU too, because the host needs what the operation reports */

    /* Writes a slot's input, through a pointer that the host can use. */
    void (*fill)(void *context, size_t slot, char *input);
    /* Optional and untimed: runs once for each slot when its input is in place. */
    void (*prepare)(void *context, const struct slot *slot);
    void (*submit)(void *context, const struct slot *slot);
    /* Optional: waits for all that was submitted. The stream is waited for in any case. */
    void (*wait)(void *context);
    /* Checks a slot's output, through a pointer that the host can use. */
    size_t (*count_wrong)(void *context, size_t slot, const char *output);
};

struct measurement {
    double time_us; /* the slowest rank's mean */
    size_t iterations;
    size_t wrong; /* elements, over all ranks and slots */
    bool has_allocations;
    double allocations; /* in each call, of the rank with most */
};

struct measurement measure_repeated(struct method *method, const struct workload *workload);

/* Times only the calls that submit, with so few operations queued that none has to wait for room.
 * Counts their allocations too if a preloaded library has `size_t allocation_count(void)`. */
struct measurement measure_submission(struct method *method, const struct workload *workload);

/* Releases the ranks together, and times connect and one operation with no warm-up. */
struct measurement measure_startup(struct method *method, const struct workload *workload,
                                   void (*connect)(void *context));
