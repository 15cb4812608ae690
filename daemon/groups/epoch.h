/* An epoch of a group: where admitted requests meet, and what a failure breaks.
 *
 * Collectives match when every rank has one; sends and receives match per pair and tag. Once an
 * epoch is broken, every unfinished and later request in it fails with the same cause. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/groups/member.h"

struct epoch {
    unsigned refs; /* its members and unfinished requests */
    struct group *group;
    uint64_t number;
    const struct error *error;
    bool has_lost_ranks;
    node_set nodes; /* that have had a member in it */
    bool has_other_nodes;
    gpu_set gpus; /* from which its operations' data has come */
    uint32_t n_members_here;

    struct request *requests;     /* all unfinished ones */
    struct request **collectives; /* admitted and unmatched, by rank */
    uint32_t n_ranks_waiting, n_waiting_here;
    struct pair_queue *pairs;
    struct match *matched; /* unfinished collectives, which finish in this order */

    sd_event_source *timer;
    uint64_t timer_ns; /* no deadline is earlier; 0 if it is off */
    struct epoch *prev, *next;
};

void epochs_use_event_loop(sd_event *event);

/* A reference to the group's epoch of that number, which is created if need be. */
struct epoch *epoch_get(struct group *group, uint64_t number, struct error *error);
struct epoch *epoch_find(const struct group *group, uint64_t number); /* group may be NULL */
struct epoch *epoch_ref(struct epoch *epoch);
void epoch_unref(struct epoch *epoch);

void epoch_note_node_of(struct epoch *epoch, const struct member *member);

/* This node's unmatched requests, in an order in which they could have been admitted. */
void epoch_visit_unmatched(const struct epoch *epoch,
                           void (*visit)(const struct request *request, void *context),
                           void *context);

/* For a request whose data is not ready: foretells whether other ranks will hold it up. */
void epoch_expect(struct epoch *epoch, const struct request *request);
void epoch_admit(struct epoch *epoch, struct request *request);

/* Takes a waiting request out of matching. */
void epoch_withdraw(struct epoch *epoch, struct request *request);

/* Fails it on this node at once, and on the others through the ledger. Does nothing if it has
 * failed already. */
void epoch_break(struct epoch *epoch, const struct error *cause);

/* Only the first half, for what every node does by itself. */
void epoch_fail(struct epoch *epoch, const struct error *cause);

/* Fails the member's requests, which breaks the epoch unless they concern no other rank. */
void epoch_cancel_member(struct epoch *epoch, const struct member *member,
                         const struct error *cause);

/* Looks at the seats again. False if a request waits for a lost rank, which breaks the epoch. */
bool epoch_review(struct epoch *epoch);
