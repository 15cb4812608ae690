/* What the links of one node share among themselves. Open MPI copies a process's messages one at a
 * time, so a node runs several, each as one lane of the data.
 *
 * Lane 0 takes every batch from colld, and deals it out to the other lanes that have a part in it.
 * Whichever finishes last tells colld. */
#pragma once

#include "daemon/link/board.h"

#define MAX_LANES 16

/* A lane shows that it lives at least this often. */
#define PULSE_NS (250 * MILLISECOND)

struct lane {
    alignas(64) _Atomic uint32_t posted; /* with `order`, as on the board */
    uint32_t order[LINK_BATCHES];
    alignas(64) _Atomic uint32_t asleep; /* a futex */
    _Atomic uint32_t has_pulse;
};

struct deal {
    alignas(64) _Atomic uint32_t n_running;
    _Atomic bool has_spoilt_input;
    /* By position. Only lane 0 sees every batch, so only it can count them. */
    uint16_t first_tags[MAX_NODES];
};

struct lanes {
    struct lane lanes[MAX_LANES];
    struct deal deals[LINK_BATCHES];
};

/* For lane 0: starts a batch on that many lanes, of which it is one. */
void lanes_deal(uint32_t index, uint32_t n_lanes);

/* For lane 0, at every turn. False once another lane has stopped. */
bool lanes_are_alive(uint64_t now);

/* Whether a batch waits for this lane, and its index. */
bool lane_has_next(void);
uint32_t lane_take_next(void);

void lane_finish(uint32_t index, bool has_spoilt_input);

/* For the other lanes. Returns early for a batch. */
void lane_sleep(uint64_t timeout_ns);

/* For the other lanes, at every turn. False once lane 0 has gone. */
bool lane_keep_alive(uint64_t now);
