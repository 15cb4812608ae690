/* The rules of seats and epochs for one group, as plainly as they can be stated. It shares no code
 * with colld and knows nothing of time: each call runs until nothing more can happen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    MODEL_MAX_RANKS = 5,
    MODEL_MAX_STEPS = 1024 /* bounds both operations and epochs */
};

struct model_operation {
    enum {
        MODEL_GATHER,
        MODEL_SEND,
        MODEL_RECV
    } method;
    int rank, peer, tag;
    bool odd; /* its parameters differ from the usual ones */
    int64_t payload;

    /* Set by the model: */
    int epoch;
    const char *outcome;               /* NULL while unfinished, "ok", or the failure's kind */
    int64_t received[MODEL_MAX_RANKS]; /* a gather's payloads by rank, or a receive's one */
};

struct model_seat {
    bool taken;
    int epoch; /* the last that it entered */
    int job, completed;
};

struct model {
    int size;
    struct model_seat seats[MODEL_MAX_RANKS];
    const char *causes[MODEL_MAX_STEPS]; /* by epoch; NULL while it is not broken */
    int latest_broken;
    bool troubled; /* by a break or a recovery, since it was last empty */
    struct model_operation operations[MODEL_MAX_STEPS];
    int n_operations;
};

void model_join(struct model *model, int rank, int job);
void model_leave(struct model *model, int rank);
void model_recover(struct model *model, int rank);
void model_break(struct model *model, int epoch, const char *cause);
void model_break_all(struct model *model, const char *cause);
void model_submit(struct model *model, struct model_operation operation);

int model_latest_epoch(const struct model *model);
int model_unfinished(const struct model *model, int rank);
