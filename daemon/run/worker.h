/* colld's side of the colld-gpu processes: starting, watching and restarting them, and talking to
 * them as daemon/gpu/mailbox.h describes. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/gpu/mailbox.h"
#include "daemon/plan/plan.h"
#include "ipc/channel.h"

enum worker_state {
    WORKER_DOWN,
    WORKER_STARTING,
    WORKER_READY
};

struct worker {
    int gpu; /* its index among the workers */
    const char *name, *uuid, *model;
    json_t *settings; /* holds those strings, and the environment */
    enum worker_state state;
    bool reduces_float8; /* through NCCL */
    json_t *facts;       /* from its latest start, or NULL */
    uint64_t restarts;
    unsigned failed_starts, short_lives;
    uint64_t spawned_ns;

    pid_t pid;
    struct channel channel;
    sd_event_source *io, *child, *timer;
    struct worker_call *calls;
    struct mailbox *mailbox;
    uintptr_t mailbox_seen_at;
    uint32_t posted;
    uint32_t reserved; /* batches planned for it that have not finished */
    uint64_t progress_seen, pulse_seen;
    unsigned fruitless_looks, silent_looks;
};

/* Called after a worker's state has changed. When it is down, its process is gone. */
typedef void worker_watcher(struct worker *worker);

/* result is NULL if there is an error. */
typedef void worker_callback(void *context, json_t *result, const struct error *error);

extern struct worker workers[MAX_GPUS];
extern int n_workers;
extern struct workspace workspace;

/* Starts a worker for each of the settings: name, uuid, model and optionally environment. */
bool workers_start(sd_event *event, json_t *settings, worker_watcher *watcher, struct error *error);
void workers_stop(void);

/* The GPUs that colld-gpu sees, each with uuid and model; none if it is missing or has no driver.
 */
json_t *workers_discover(void);

/* A descriptor that hangs up once colld and every worker are gone. */
int workers_lifeline(void);

/* By name or UUID; where a card has several workers, one of `preferred` if possible. */
struct worker *worker_find(const char *name, gpu_set preferred, struct error *error);
gpu_set workers_in_state(enum worker_state state);

/* Takes over params. On success the callback comes later, exactly once. */
bool worker_call(struct worker *worker, const char *method, json_t *params,
                 const struct fd_list *fds, worker_callback *callback, void *context,
                 struct error *error);

/* Posts all the steps, or leaves out the combines of one phase; N_PHASES is none. Returns the
 * ticket to ask worker_has_finished about. */
uint32_t worker_post(struct worker *worker, const struct steps *steps, enum phase left_out,
                     uint32_t communicator);
bool worker_has_finished(const struct worker *worker, uint32_t ticket);

void worker_doom_communicator(struct worker *worker, uint32_t slot, uint64_t id);
void worker_lost_error(const struct worker *worker, struct error *error);
json_t *workers_to_json(void);
