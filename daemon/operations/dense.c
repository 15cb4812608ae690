/* Dense collectives, sends and barriers: one transfer between the ranks' own arrays. */
#include "daemon/groups/convoy.h"
#include "daemon/operations/match.h"

struct dense {
    uint64_t *starts;      /* of an uneven gather's shares */
    struct buffer *scales; /* copied from the GPUs, one element per rank */
};

static void clear_dense(void *state) {
    struct dense *dense = state;
    free(dense->starts);
    buffer_unref(dense->scales);
}

static bool lay_out_shares(struct match *match, struct error *error) {
    struct dense *dense = match->state;
    if (!method_is_open_ended(match->operation->method))
        return true;
    dense->starts = match_sum_counts(match, 1, error);
    if (!dense->starts || !match_check_capacity(match, dense->starts[match->n], "elements", error))
        return false;

    for (uint32_t rank = 0; rank < match->n; rank++) {
        const struct request *request = match->requests[rank];
        struct operation matched = *request->operation;
        matched.recv_starts = dense->starts;
        if (request->member->is_remote || request->ports[ROLE_SEND].window ||
            request->ports[ROLE_RECV].window ||
            operation_check_overlap(&matched, request->extents[ROLE_SEND].start,
                                    request->extents[ROLE_RECV].start, error))
            continue;
        rank_set_add(&error->ranks, rank);
        return error_prefix(error, "at rank %u, ", rank);
    }
    match_report(match, json_pack("{so}", "counts", starts_to_json(dense->starts, match->n)));
    return true;
}

/* Scales are part of the plan, so those on a GPU are fetched first. */
static bool fetch_scales(struct match *match, struct error *error) {
    struct dense *dense = match->state;
    enum dtype dtype = match->operation->dtype;
    bool any_on_gpu = false;

    for (uint32_t i = 0; i < match->n; i++) {
        const struct buffer *buffer = match->requests[i]->ports[ROLE_SCALE].buffer;
        any_on_gpu |= buffer && buffer->gpu != NO_GPU;
    }
    if (!any_on_gpu)
        return true;
    dense->scales = buffer_allocate(match_user(match), NO_GPU, match->n * dtype_size(dtype), error);
    if (!dense->scales)
        return false;

    struct job *job = job_new(
        (struct transfer){.dtype = dtype, .gathers = true, .n_sources = match->n, .n_targets = 1});
    for (uint32_t i = 0; job && i < match->n; i++) {
        const struct request *request = match->requests[i];
        bool is_here = request->ports[ROLE_SCALE].buffer;
        job_set_source(job, i, is_here ? request->ports[ROLE_SCALE] : port_of(NULL),
                       (struct layout){1, is_here});
    }
    if (job)
        job_set_target(job, 0, port_of(dense->scales), (struct layout){match->n, 1});
    return match_run(match, job, false, error);
}

static union scale scale_of(const struct match *match, uint32_t rank) {
    const struct dense *dense = match->state;
    const struct operation *operation = match->requests[rank]->operation;
    const struct port *port = &match->requests[rank]->ports[ROLE_SCALE];
    enum dtype dtype = operation->dtype;

    if (operation->scaling == SCALING_BUFFER)
        return scale_from_element(dtype, dense->scales
                                             ? dense->scales->address + rank * dtype_size(dtype)
                                             : port->buffer->address + port->offset);
    double number = operation->scaling == SCALING_NUMBER ? operation->scale : 1;
    if (!dtype_is_float(dtype))
        return (union scale){.integer = (uint64_t)(int64_t)number};
    return dtype == DTYPE_FLOAT64 ? (union scale){.float64 = number}
                                  : (union scale){.float32 = (float)number};
}

/* The requests whose arrays of this role take part. */
static struct request *const *requests_for(const struct match *match, enum role role) {
    const struct method_info *info = &methods[match->operation->method];
    if (info->family == FAMILY_PAIR)
        return &match->requests[role_is_output(role)];
    bool is_rooted = (role_is_output(role) ? info->receivers : info->senders) == SIDE_ROOT;
    return &match->requests[is_rooted ? match->operation->root : 0];
}

static void load_rider(void *context, struct job *job) {
    const struct match *match = context;
    uint64_t count = match->requests[0]->riders[job->next_rider].description->operation.count;
    uint32_t port = 0;

    FOR_SEND_AND_RECV(role) {
        struct request *const *request = requests_for(match, role);
        for (uint32_t end = role_is_output(role) ? job_n_ports(job) : job->transfer.n_sources;
             port < end; port++, request++) {
            const struct located_array *array =
                &(*request)->riders[job->next_rider].arrays[role_is_output(role)];
            job_move_port(job, port, array->buffer, array->offset, count);
        }
    }
}

static bool move_data(struct match *match, struct error *error) {
    const struct operation *operation = match->operation;
    const struct dense *dense = match->state;
    enum side senders = methods[operation->method].senders;
    enum side receivers = methods[operation->method].receivers;
    struct request *const *sources = requests_for(match, ROLE_SEND);
    struct request *const *targets = requests_for(match, ROLE_RECV);

    if (operation->method == METHOD_BARRIER)
        return match_confirm(match, error);
    if (operation->method == METHOD_SEND)
        senders = receivers = SIDE_ROOT;
    struct job *job =
        job_new((struct transfer){.dtype = operation->dtype,
                                  .op = operation->op,
                                  .gathers = senders == SIDE_EACH,
                                  .scatters = receivers == SIDE_EACH,
                                  .n_sources = senders == SIDE_ROOT ? 1 : match->n,
                                  .n_targets = receivers == SIDE_ROOT ? 1 : match->n});
    if (!job)
        return error_no_memory(error);

    for (uint32_t i = 0; i < job->transfer.n_sources; i++) {
        job_set_source(job, i, sources[i]->ports[ROLE_SEND],
                       operation_layout(sources[i]->operation, ROLE_SEND));
        job->follows_local_work |= sources[i]->operation->scaling == SCALING_BUFFER;
        job->transfer.scaled |= sources[i]->operation->scaling != SCALING_NONE;
    }
    for (uint32_t i = 0; job->transfer.scaled && i < match->n; i++)
        if (!sources[i]->member->is_remote)
            job->transfer.sources[i].scale = scale_of(match, i);
    for (uint32_t i = 0; i < job->transfer.n_targets; i++)
        job_set_target(job, i, targets[i]->ports[ROLE_RECV],
                       dense->starts ? (struct layout){match->n, 0, dense->starts}
                                     : operation_layout(targets[i]->operation, ROLE_RECV));
    job->n_riders = match->requests[0]->n_riders;
    job->load_rider = load_rider;
    return match_run(match, job, true, error);
}

const struct procedure dense_procedure = {
    (match_stage *const[]){match_check_agreement, lay_out_shares, fetch_scales, move_data, NULL},
    sizeof(struct dense), clear_dense};
