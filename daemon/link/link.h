/* What the parts of colld-link share. The links that reach one daemon are the lanes of a node.
 * Nodes and lanes are numbered in the order of MPI's ranks. */
#pragma once

#include <mpi.h>

#include "daemon/link/lanes.h"
#include "ipc/channel.h"

struct link {
    int node, n_nodes;
    int lane, n_lanes; /* every node uses as many; a link past them has no part */
    char name[MAX_NAME_BYTES + 1];
    struct link_board *board;
    struct lanes *lanes;
    MPI_Comm data; /* this lane of every node */

    /* Only lane 0 has these. */
    struct channel daemon;
    MPI_Comm control;

    struct channel first_lane; /* of the others; it only ever ends */
};

extern struct link this_link;

/* Fills in this_link together with the other links, or ends the job. `socket` may be NULL. */
void link_attach(const char *socket);

/* Ends the whole job, without waiting for the other links. */
_Noreturn void link_fail(const char *format, ...) PRINTF(1, 2);

static inline void *link_require(void *allocated) {
    if (!allocated)
        link_fail("node \"%s\" is out of memory", this_link.name);
    return allocated;
}
