/* MPI messages of data that are started together and waited for together. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>

struct piece {
    char *bytes;
    size_t size;
};

/* Zeroed at first. It keeps its memory from one use to the next. */
struct round {
    int n_messages, n_receives, capacity;
    MPI_Request *requests;
    MPI_Status *statuses;
};

/* Both nodes must list pieces of the same sizes, at most MAX_STEPS of them. A round's receives come
 * before its sends. Spoilt pieces travel as empty messages. */
void round_receive(struct round *round, int node, int tag, const struct piece *pieces, size_t n);
void round_send(struct round *round, int node, int tag, const struct piece *pieces, size_t n,
                bool is_spoilt);

/* Whether all have finished, which empties the round. If any came spoilt, it sets *is_spoilt. */
bool round_finish(struct round *round, bool *is_spoilt);
