#include "daemon/cluster/span.h"

#include "daemon/cluster/joint.h"
#include "daemon/run/scheduler.h"

static uint32_t node_of(const struct port *port) {
    return port->is_remote ? port->node : cluster.self;
}

static bool needs_communicator(const struct job *job) {
    return job->extent && !job->transfer.by_link;
}

/* An endpoint without a GPU finds its node's first. */
static void assign_positions(struct job *job, const struct places *places) {
    for (uint32_t i = 0; i < job_n_ports(job); i++) {
        struct endpoint *endpoint = &job->transfer.sources[i];
        place where =
            place_at(node_of(&job->ports[i]), job->transfer.by_link ? NO_GPU : endpoint->gpu);
        const struct places *own = &job->span->places;
        endpoint->position = places_find(places, own->list[places_find(own, where)]);
    }
}

static void on_roll_call(void *context) {
    struct job *job = context;
    job->span->is_called = true;
    job->span->has_met = true;
}

static bool run_turn(void *context, const struct verdict *verdict) {
    struct job *job = context;
    struct span *span = job->span;

    span->lacks_communicator = needs_communicator(job) && !verdict->value;
    if (span->lacks_communicator) {
        communicator_unref(TAKE(job->communicator));
    } else if (job->communicator && job->communicator->error) {
        job_fail(job, job->communicator->error);
    } else {
        assign_positions(job,
                         job->communicator ? &job->communicator->joint->places : &span->places);
        if (!scheduler_run_turn(job))
            return false;
        span->has_met = true;
    }
    span->is_called = false;
    return true;
}

static void on_refusal(void *context, const struct error *error) {
    job_fail(context, error);
}

static void find_places(struct job *job) {
    struct span *span = job->span;
    node_set with_gpus = {0};

    for (uint32_t i = 0; i < job_n_ports(job); i++) {
        uint32_t node = node_of(&job->ports[i]);
        int gpu = job->transfer.sources[i].gpu;
        rank_set_add(&span->nodes, node);
        span->has_windows |= job->ports[i].window > 0;
        if (gpu != NO_GPU) {
            rank_set_add(&with_gpus, node);
            span->places.list[span->places.n++] = place_at(node, gpu);
        }
    }
    job->transfer.n_nodes = rank_set_size(&span->nodes);
    job->transfer.by_link = rank_set_size(&with_gpus) < job->transfer.n_nodes;
    if (job->transfer.by_link) {
        span->places.n = 0;
        FOR_EACH_NODE(node, &span->nodes)
            span->places.list[span->places.n++] = place_at(node, NO_GPU);
    }
    places_sort(&span->places);
    job->transfer.n_places = span->places.n;
}

bool span_open(struct job *job, struct ballot_id id, struct ballot_scope scope) {
    static const struct ballot_owner owner = {on_roll_call, run_turn, on_refusal};

    struct span *span = job->span = calloc(1, sizeof(*span) + job_n_ports(job) * sizeof(place));
    if (!span)
        return false;
    span->places.list = (place *)(span + 1);
    find_places(job);
    span->ballot = ballot_open(id, scope, &span->nodes, &owner, job);
    return span->ballot;
}

void span_close(struct job *job) {
    if (job->span && job->span->ballot)
        ballot_close(job->span->ballot, job->error);
    free(TAKE(job->span));
}

/* False while there is one to wait for. Without any, the vote says so and the turn is void. */
static bool choose_communicator(struct job *job) {
    const struct span *span = job->span;
    struct error error;

    if (job->communicator && job->communicator->error) {
        job_fail(job, job->communicator->error);
        return false;
    }
    if (job->communicator && job->communicator->is_retired)
        communicator_unref(TAKE(job->communicator));
    if (!job->communicator)
        job->communicator = span->lacks_communicator
                                ? joint_get(&span->places)
                                : joint_find(&span->places, transfer_is_collective(&job->transfer));
    if (!span->lacks_communicator || span->is_called)
        return true;
    if (!job->communicator) {
        error_no_memory(&error);
        job_fail(job, &error);
    }
    return job->communicator && job->communicator->ready;
}

bool span_step(struct job *job) {
    struct span *span = job->span;

    if (span->is_last_round && !ballot_is_waiting(span->ballot)) {
        struct error error;
        error_set(&error, ERROR_ABORTED, "the group has been destroyed");
        job_fail(job, &error);
        return false;
    }
    if (ballot_is_waiting(span->ballot) || !job_prepare(job) ||
        (needs_communicator(job) && !choose_communicator(job)))
        return false;
    bool may_be_late = span->has_windows || span->lacks_communicator ||
                       (job->follows_local_work && !span->has_met);
    if (!job->extent || (may_be_late && !span->is_called))
        ballot_answer_roll_call(span->ballot, NULL);
    else
        ballot_vote(span->ballot, job->communicator ? job->communicator->joint->name : 0, NULL);
    return true;
}
