/* Requests that have met, on their way through their method's stages. A stage does its work at once
 * or starts something, and the next one runs when that has ended. */
#pragma once

#include "daemon/groups/request.h"

struct match;

typedef bool match_stage(struct match *match, struct error *error);

/* A method's way from agreement to result. */
struct procedure {
    match_stage *const *stages; /* ends with NULL */
    size_t state_size;          /* zeroed at the start */
    void (*clear_state)(void *state);

    /* For one request: whether it is to be admitted again after this error. May be NULL. */
    bool (*starts_over)(const struct match *match);
};

struct match {
    struct epoch *epoch;
    const struct procedure *procedure;
    match_stage *const *next_stage;
    void *state;
    const struct operation *operation; /* the first request's, which the others agree with */

    uint64_t matched_ns;
    uint32_t last_rank; /* to be ready */
    uint64_t fetched_bytes;

    bool busy;
    bool is_parked;   /* it waits, but can be cancelled at once */
    uint32_t n_spans; /* jobs so far that had other nodes */
    struct job *job;
    bool job_is_output;
    bool written;
    bool is_cancelled, is_spared;
    bool succeeded; /* and waits for earlier collectives */
    const struct error *error;

    struct match *prev, *next;
    uint32_t n;
    struct request *requests[]; /* by rank; a send and its receive; or one on values */
};

extern const struct procedure dense_procedure, sparse_procedure, split_procedure;
extern const struct procedure publish_procedure, fetch_procedure;

/* Whom its storage and its turns count against. */
struct user *match_user(const struct match *match);

/* Takes the requests out of matching. The array may change as it does. */
void match_start(struct request *const *requests, uint32_t n);

/* Fails it now or, if it is busy, when that has ended. */
void match_cancel(struct match *match, const struct error *cause);

/* Before a group is destroyed. What has finished on the destroyer's node is let finish on this one:
 * the matches that have nothing left to vote on. */
void matches_spare(struct epoch *epoch);

/* For stages. Each makes the match busy. The job may be NULL, which is an error. */
bool match_run(struct match *match, struct job *job, bool is_output, struct error *error);
bool match_compute(struct match *match, void (*work)(void *match), struct error *error);

/* Ends a wait that a stage began by setting `busy` or `is_parked`. */
void match_resume(struct match *match, const struct error *error);

/* For an operation that moves no data: waits until its other nodes have matched it too. A rank
 * could otherwise finish and leave, and be taken for lost there. */
bool match_confirm(struct match *match, struct error *error);

/* Names the ranks that differ, and their values. */
bool match_check_agreement(struct match *match, struct error *error);

/* Checks that the outputs of all ranks that have one hold `needed` of this unit. */
bool match_check_capacity(const struct match *match, uint64_t needed, const char *unit,
                          struct error *error);

/* The n + 1 sums of the ranks' counts times a factor, which the caller frees. */
uint64_t *match_sum_counts(const struct match *match, uint64_t factor, struct error *error);

/* Gives every request this result, which it takes over. */
void match_report(const struct match *match, json_t *result);
