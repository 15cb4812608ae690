/* The stages that sparse operations and publishing share: copying the ranks' inputs, in rank order,
 * into storage that no client can change, on each of their nodes. */
#pragma once

#include "daemon/operations/match.h"

/* A procedure that uses these stages begins its state with this. */
struct collection {
    int gpu; /* where the values are stored: the first GPU that a rank of this node uses, or NO_GPU
              */
    uint64_t *row_starts, *value_starts;
    struct buffer *rows; /* on the host, where they are checked; NULL if the input is dense */
    struct buffer *values;
    uint64_t first_bad_row;
};

void collection_clear(void *state);

/* In this order. */
match_stage collect_lay_out, collect_rows, collect_scan_rows, collect_check_rows, collect_values;
