/* A submission's way over the application's streams. As in an NCCL group call, the streams of one
 * context are joined into the first, which does all the work, and go on when it has. */
#pragma once

#include "libclient/src/gpu/lane.h"

#define MAX_LEGS 64

struct leg {
    struct lane *lane;
    CUstream stream;
    CUgraph graph; /* that is being captured, or NULL */
    cuuint64_t capture_id;
    uint64_t slot_payload; /* 0 unless it goes through the slot */
};

struct journey {
    struct submission *submission;
    bool is_captured;
    const char *why_driven; /* NULL if streams can wait for colld */
    struct replay *replays;
    unsigned n_legs;
    struct leg legs[MAX_LEGS];
};

static inline struct leg *journey_leg_of(struct journey *journey, const struct script *script) {
    struct leg *leg = journey->legs;
    while (&leg->lane->script != script)
        leg++;
    return leg;
}

/* Chooses slot, staging or no copy for each GPU array, and whether the caller must drive. */
bool journey_choose_routes(struct journey *journey, struct error *error);
