/* Nodes agreeing, round after round, to do something together.
 *
 * A vote is a promise: once all have voted, all go ahead, whatever has happened to them since. So
 * no node is ever left waiting inside NCCL or MPI. Each vote proposes a time, and rounds run in the
 * order of their highest, which is then the same on all nodes. An undecided round holds up later
 * ones, so a node votes only when it knows that the others soon will; a roll call, which binds and
 * holds up nobody, finds that out. */
#pragma once

#include "daemon/cluster/cluster.h"

/* Indexes other than those of an operation's jobs. */
#define BALLOT_CREATION UINT32_MAX
#define BALLOT_PULL (UINT32_MAX - 1)

struct ballot_id {
    uint64_t serial;
    uint32_t node, index;
};

/* What all the votes of a round have said. */
struct verdict {
    uint64_t time;
    uint64_t value;  /* 0 if they differ */
    json_t *details; /* of all votes together, or NULL */
};

struct ballot_owner {
    void (*on_roll_call)(void *context);

    /* The round is the next of this node. False to be asked again. May close the ballot. */
    bool (*run)(void *context, const struct verdict *verdict);

    /* There will be no further round. The owner closes the ballot, and may do so at once. */
    void (*on_refusal)(void *context, const struct error *error);
};

/* The epoch whose failure ends a ballot that this node has not opened. With group 0, a ballot that
 * is not open has ended. */
struct ballot_scope {
    uint64_t group, epoch;
};

struct ballot *ballot_open(struct ballot_id id, struct ballot_scope scope, const node_set *nodes,
                           const struct ballot_owner *owner, void *context);

/* That of its owner, or NULL if it is not open. */
void *ballot_context(struct ballot_id id);

/* Not while it is bound. With an error, the other nodes hear that as a refusal. */
void ballot_close(struct ballot *ballot, const struct error *error);

/* Both take over the details, which may be NULL. If they have "places", a node that has not opened
 * the ballot is asked to by joint_join(). */
void ballot_answer_roll_call(struct ballot *ballot, json_t *details);
void ballot_vote(struct ballot *ballot, uint64_t value, json_t *details);

bool ballot_is_waiting(const struct ballot *ballot); /* for the round that this node has voted in */
bool ballot_is_binding(const struct ballot *ballot); /* and that is no roll call */
bool ballot_has_heard_from(const struct ballot *ballot, uint32_t node);

json_t *ballot_id_to_json(struct ballot_id id);
struct ballot_id ballot_id_from_json(const json_t *json);

/* For a ballot that will never be opened here. */
void ballot_refuse(struct ballot_id id, const node_set *nodes, const struct error *error);

/* After an epoch has failed. */
void ballots_review_soon(void);

void ballots_find_nodes(node_set *nodes); /* of all that are open */
bool ballots_poll(void);                  /* true if a round has run */
void ballots_abandon(const struct error *cause);
