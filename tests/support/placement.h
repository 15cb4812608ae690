/* Where the processes of a scenario run. A place is one character: a letter names a GPU worker, and
 * a digit stands for a node without one. All workers share the first card. */
#pragma once

#include "tests/support/cluster.h"
#include "tests/support/scenario.h"

struct placement {
    const char *name;
    bool on_gpu;
    /* The rest is left out for a single node, where each scenario names its own places. */
    const char *nodes[MAX_TEST_NODES]; /* the places of each */
    const char *processes;             /* the place of each; on GPUs, "a" comes first */
    bool takes_slow;
    const char *links; /* as in struct cluster */
};

extern const struct placement placements[]; /* ends with one that has no name */

bool is_gpu_place(char place);

/* Fills in the place of each process. False if the scenario makes no sense in the placement. */
bool placement_apply(const struct placement *placement, const struct scenario *scenario,
                     char places[MAX_RANKS + 1]);

int placement_node_of(const struct placement *placement, char place);

/* Starts the daemons. n_workers counts only on a single node. */
bool placement_start(const struct placement *placement, int n_workers, struct cluster *cluster);
