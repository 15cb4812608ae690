/* What the parts of colld-link share. A node's number is its rank in the MPI job. */
#pragma once

#include <mpi.h>

#include "daemon/link/board.h"
#include "ipc/channel.h"

struct link {
    int node, n_nodes;
    char name[MAX_NAME_BYTES + 1];
    struct channel daemon;
    struct link_board *board;
    MPI_Comm control, data;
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
