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
        collection->gpu = match->requests[i]->gpu;
    if (!(collection->row_starts = match_sum_counts(match, width > 0, error)) ||
        !(collection->value_starts = match_sum_counts(match, MAX(width, 1), error)))
        return false;
    return collection->row_starts[match->n] <= MAX_SPARSE_ROWS ||
           error_set(error, ERROR_LIMIT, "the ranks have more than %d rows in all",
                     MAX_SPARSE_ROWS);
}

static bool collect(struct match *match, enum role role, enum dtype dtype, const uint64_t *starts,
                    int gpu, struct buffer **storage, struct error *error) {
    *storage = buffer_allocate(gpu, starts[match->n] * dtype_size(dtype), error);
    if (!*storage)
        return false;
    struct job *job = job_new(
        (struct transfer){.dtype = dtype, .gathers = true, .n_sources = match->n, .n_targets = 1});
    for (uint32_t i = 0; job && i < match->n; i++)
        job_set_source(job, i, match->requests[i]->ports[role],
                       operation_layout(match->requests[i]->operation, role));
    if (job)
        job_set_target(job, 0, port_of(*storage), (struct layout){match->n, 0, starts});
    return match_run(match, job, false, error);
}

bool collect_rows(struct match *match, struct error *error) {
    struct collection *collection = match->state;
    return !match->operation->width ||
           collect(match, ROLE_SEND_ROWS, DTYPE_INT64, collection->row_starts, NO_GPU,
                   &collection->rows, error);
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
    return collect(match, ROLE_SEND, match->operation->dtype, collection->value_starts,
                   collection->gpu, &collection->values, error);
}
