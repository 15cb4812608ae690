/* A plan on its way: through the host's threads, the GPUs and the host's threads again; or, if the
 * link carries it, through all of these with the link in the middle. All GPUs of a batch get it at
 * the same moment, so they see one order, and batches with other nodes keep the order they began
 * in. */
#pragma once

#include "daemon/cluster/relay.h"
#include "daemon/run/job.h"

#define JOBS_PER_BATCH MAX_BUNDLE_OPS

enum stage {
    STAGE_NEW,
    STAGE_FROM_GPUS,
    STAGE_FOLD,
    STAGE_EXCHANGE,
    STAGE_FAN_OUT,
    STAGE_TO_GPUS,
    STAGE_DONE
};

struct batch {
    struct batch *prev, *next;
    struct plan plan;
    const void *family;
    gpu_set gpus;
    struct communicator *communicator;
    struct parcel parcel;
    uint64_t span_number; /* 0 on one node */

    enum stage stage;
    struct pool_work *work;
    gpu_set running;
    uint32_t tickets[MAX_GPUS];
    uint32_t n_jobs;
    struct job *jobs[JOBS_PER_BATCH];
};

/* Whether the job can be added to that batch, which may be NULL, or to a new one now. */
bool batch_admits(const struct batch *batch, const struct job *job);
bool batch_has_room(const struct batch *open, const struct job *job);

struct batch *batch_open(const struct job *job); /* NULL without memory */

/* Plans the job's range, and says whether all of it went in. */
bool batch_add(struct batch *batch, struct job *job);
void batch_start(struct batch *batch); /* accepts NULL */

bool batches_poll(void); /* true if any moved */
bool batches_have_launched_all_spans(void);
void batches_lose_worker(const struct worker *worker);
json_t *batches_to_json(void);
