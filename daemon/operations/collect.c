#include "daemon/operations/collect.h"

#include <inttypes.h>

/* Scanning more rows than this would hold up the event loop. */
#define MOST_ROWS_SCANNED_AT_ONCE (64 * KiB)

void collection_clear(void *state) {
    struct collection *collection = state;
    free(collection->row_starts);
    free(collection->value_starts);
    buffer_unref(collection->rows);
    buffer_unref(collection->values);
}

bool collect_lay_out(struct match *match, struct error *error) {
    struct collection *collection = match->state;
    uint64_t width = match->operation->width;

    collection->gpu = NO_GPU;
    for (uint32_t i = 0; i < match->n && collection->gpu == NO_GPU; i++)
        if (!match->requests[i]->member->is_remote)
            collection->gpu = match->requests[i]->gpu;
    if (!(collection->row_starts = match_sum_counts(match, width > 0, error)) ||
        !(collection->value_starts = match_sum_counts(match, MAX(width, 1), error)))
        return false;
    return collection->row_starts[match->n] <= MAX_SPARSE_ROWS ||
           error_set(error, ERROR_LIMIT, "the ranks have more than %d rows in all",
                     MAX_SPARSE_ROWS);
}

/* Where each node's storage is, in the order of their first ranks. Returns the number of nodes. */
static uint32_t list_storage(const struct match *match, struct buffer *own, bool on_gpu,
                             struct port *ports) {
    uint16_t index_of[MAX_NODES];
    node_set seen = {0};
    uint32_t n = 0;

    for (uint32_t i = 0; i < match->n; i++) {
        const struct request *request = match->requests[i];
        uint32_t node = member_node(request->member);
        if (!rank_set_has(&seen, node)) {
            rank_set_add(&seen, node);
            index_of[node] = (uint16_t)n;
            ports[n++] = node == cluster.self ? port_of(own) : port_elsewhere(node, NO_GPU);
        }
        if (on_gpu && node != cluster.self && ports[index_of[node]].gpu == NO_GPU)
            ports[index_of[node]] = port_elsewhere(node, request->gpu);
    }
    return n;
}

static bool collect(struct match *match, enum role role, struct buffer **storage,
                    struct error *error) {
    const struct collection *collection = match->state;
    bool is_rows = role == ROLE_SEND_ROWS;
    enum dtype dtype = is_rows ? DTYPE_INT64 : match->operation->dtype;
    const uint64_t *starts = is_rows ? collection->row_starts : collection->value_starts;
    AUTO_FREE struct port *targets = calloc(match->n, sizeof(*targets));

    if (!targets)
        return error_no_memory(error);
    *storage = buffer_allocate(match_user(match), is_rows ? NO_GPU : collection->gpu,
                               starts[match->n] * dtype_size(dtype), error);
    if (!*storage)
        return false;
    uint32_t n_nodes = list_storage(match, *storage, !is_rows, targets);
    struct job *job = job_new((struct transfer){
        .dtype = dtype, .gathers = true, .n_sources = match->n, .n_targets = n_nodes});
    for (uint32_t i = 0; job && i < match->n; i++)
        job_set_source(job, i, match->requests[i]->ports[role],
                       operation_layout(match->requests[i]->operation, role));
    if (job)
        job->follows_local_work = true;
    for (uint32_t i = 0; job && i < n_nodes; i++)
        job_set_target(job, i, targets[i], (struct layout){match->n, 0, starts});
    return match_run(match, job, false, error);
}

bool collect_rows(struct match *match, struct error *error) {
    struct collection *collection = match->state;
    return !match->operation->width || collect(match, ROLE_SEND_ROWS, &collection->rows, error);
}

static void scan_rows(void *context) {
    const struct match *match = context;
    struct collection *collection = match->state;
    const uint64_t *rows = (const uint64_t *)collection->rows->address;
    uint64_t i = 0, n = collection->row_starts[match->n], height = match->operation->height;

    while (i < n && rows[i] < height)
        i++;
    collection->first_bad_row = i;
}

bool collect_scan_rows(struct match *match, struct error *error) {
    const struct collection *collection = match->state;
    if (collection->row_starts[match->n] > MOST_ROWS_SCANNED_AT_ONCE)
        return match_compute(match, scan_rows, error);
    if (collection->rows)
        scan_rows(match);
    return true;
}

bool collect_check_rows(struct match *match, struct error *error) {
    const struct collection *collection = match->state;
    uint64_t bad = collection->first_bad_row;
    uint32_t i = 0;

    if (bad == collection->row_starts[match->n])
        return true;
    while (collection->row_starts[i + 1] <= bad)
        i++;
    uint32_t rank = match->requests[i]->operation->rank;
    error_set(error, ERROR_INVALID,
              "entry %" PRIu64 " of rank %u's \"send_rows\" is %" PRId64
              ", but rows must be at least 0 and below the \"height\" %" PRIu64,
              bad - collection->row_starts[i], rank,
              ((const int64_t *)collection->rows->address)[bad], match->operation->height);
    rank_set_add(&error->ranks, rank);
    return false;
}

bool collect_values(struct match *match, struct error *error) {
    struct collection *collection = match->state;
    return collect(match, ROLE_SEND, &collection->values, error);
}
