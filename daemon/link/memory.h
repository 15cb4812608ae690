/* The board and the lanes' own memory, which lane 0 creates and hands to the node's other lanes. */
#pragma once

#include <mpi.h>

#include "protocol/error.h"

/* Called by all lanes of a node, which are the ranks of `node`. Maps both into this_link, and gives
 * lane 0 the board's memfd. */
bool memory_share(MPI_Comm node, int *board_fd, struct error *error);
