/* A transfer on its way through the scheduler: the buffers behind its endpoints, how far it has
 * got, and the handshake with clients that show it their memory a window at a time. */
#pragma once

#include "daemon/run/buffer.h"
#include "daemon/run/communicator.h"
#include "ipc/ring.h"

/* One request's windows, counted across all the jobs that serve it. */
struct rounds {
    struct cell *cell;
    void (*on_done)(void *context); /* a round has been handed back */
    void *context;
    uint32_t base;      /* taken by earlier jobs */
    uint32_t wanted;    /* asked of the client so far */
    uint64_t wanted_ns; /* when the last was */
};

static inline bool rounds_are_awaited(const struct rounds *rounds) {
    return rounds->wanted && atomic_load(&rounds->cell->ready) < rounds->wanted;
}

/* An array in a buffer. The job's owner keeps the buffer alive. */
struct port {
    struct buffer *buffer; /* NULL if the array is empty */
    uint64_t offset;
    uint64_t window;
    struct rounds *rounds; /* if there is a window */
    int gpu;               /* its rank's GPU, which folds it if it is on the host; or NO_GPU */

    /* On another node there is neither buffer nor rounds, and the offset only tells the alignment.
     */
    bool is_remote, is_on_gpu;
    uint32_t node;
};

static inline struct port port_of(struct buffer *storage) {
    return (struct port){.buffer = storage, .gpu = NO_GPU};
}

static inline struct port port_elsewhere(uint32_t node, int gpu) {
    return (struct port){.gpu = gpu, .is_remote = true, .is_on_gpu = gpu != NO_GPU, .node = node};
}

struct job;
typedef void job_callback(void *context, const struct error *error, bool written);

struct job {
    struct transfer transfer;
    struct port *ports; /* of the sources, then the targets */
    const void *family; /* jobs share a batch only with their own family */
    const struct user *user;
    job_callback *callback;
    void *context;

    /* After its own arrays it moves those of its riders, on one node and without windows. */
    uint32_t n_riders, next_rider;
    void (*load_rider)(void *context, struct job *job); /* with job_move_port() */

    bool has_remote_ports;
    bool follows_local_work; /* on any of its nodes, which may therefore come to it late */
    struct span *span;
    bool has_lost_worker;

    bool resolved;
    bool uses_bridge;
    struct communicator *communicator;
    uint64_t extent;
    struct cursor cursor;
    unsigned n_batches; /* unfinished ones that hold its steps */
    bool written;
    const struct error *error;
    struct job *prev, *next;
};

/* Takes the transfer's type and shape, and makes room for its endpoints. NULL without memory. */
struct job *job_new(struct transfer transfer);
void job_free(struct job *job);

/* A layout's starts must outlive the job. */
void job_set_source(struct job *job, uint32_t i, struct port port, struct layout layout);
void job_set_target(struct job *job, uint32_t i, struct port port, struct layout layout);

static inline void job_move_port(struct job *job, uint32_t i, struct buffer *buffer,
                                 uint64_t offset, uint64_t count) {
    job->ports[i].buffer = buffer;
    job->ports[i].offset = offset;
    job->transfer.sources[i].layout.count = count;
}

/* No more of it is started, and it ends when its batches have. The first error stays. */
void job_fail(struct job *job, const struct error *error);

/* Whether the cursor has a range that can be planned now. May fail the job. */
bool job_prepare(struct job *job);
void job_finish_range(struct job *job);

/* After a finished range: whether the next rider's can be planned now. May fail the job. */
bool job_prepare_rider(struct job *job);

bool job_has_more(const struct job *job);

static inline uint32_t job_n_ports(const struct job *job) {
    return job->transfer.n_sources + job->transfer.n_targets;
}
