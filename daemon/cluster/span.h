/* A job with memory on several nodes. Each of them has the whole transfer and plans the same turns,
 * of which it runs its own steps; and each turn is a round on the job's ballot.
 *
 * If every node has GPU memory in it, NCCL carries it between GPUs. Otherwise each node's host
 * memory is a place, and the link carries it. */
#pragma once

#include "daemon/cluster/ballot.h"
#include "daemon/cluster/places.h"
#include "daemon/run/job.h"

struct span {
    struct ballot *ballot;
    node_set nodes;
    struct places places;
    bool has_windows;        /* so a client can hold any turn up */
    bool lacks_communicator; /* on some node */
    bool is_called;          /* every node is known to be ready for the next turn */
    bool is_last_round;      /* this node votes no more, since its group has been destroyed */
    bool has_met;            /* all have got as far as this job */
};

bool span_open(struct job *job, struct ballot_id id, struct ballot_scope scope);
void span_close(struct job *job);

/* Votes for the job's next turn if it can. True if it has. */
bool span_step(struct job *job);
