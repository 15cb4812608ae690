/* One rank's way through all rows, with colld's library or with a peer of it as the back end. */
#pragma once

#include "options.h"

struct row {
    struct row_spec spec;
    size_t index;
    size_t size; /* as the operation has rounded it */
    size_t count;
    struct measurement measurement;
};

/* A peer's way to submit an operation that the bench plans and checks. */
struct call {
    const struct operation *operation;
    void (*submit)(struct trial *trial, const struct slot *slot);
};

/* The functions fail the team if they fail. */
struct backend {
    const struct memory_kind *memory;
    /* Ends with an empty entry, and other rows are left out. NULL for the operations' own calls. */
    const struct call *calls;
    /* Runs before each row, and connects unless the process is connected. */
    void (*connect)(struct trial *trial);
    /* Optional: waits for all that was submitted. */
    void (*wait)(void);
    /* Optional: disconnects, at the end or to be replaced. GPU memory is freed only afterwards. */
    void (*leave)(bool is_replaced);
    /* Optional and untimed: returns once this survivor knows that a rank has left. */
    void (*notice_loss)(void);
    /* What a survivor does ahead of connect. Without it, `replacement` is left out. */
    void (*recover)(void);
    /* For rank 0. The first is optional. */
    void (*begin_row)(const struct row_spec *spec);
    void (*end_row)(const struct row *row);
};

/* The team is one of bench_plan_team(), unless the back end cannot recover. */
void series_run(const struct backend *backend, const struct bench_options *options,
                struct team *team);
