/* Sparse rows: collect every rank's, merge them if it is a reduction, and hand them to every rank.
 */
#include "daemon/combine/merge.h"
#include "daemon/operations/collect.h"

struct sparse {
    struct collection input;
    struct buffer *rows_on_gpu;
    struct buffer *rows, *values; /* the result */
    uint64_t n_rows;
    bool merged;
};

static void clear_sparse(void *state) {
    struct sparse *sparse = state;
    collection_clear(&sparse->input);
    buffer_unref(sparse->rows_on_gpu);
    buffer_unref(sparse->rows);
    buffer_unref(sparse->values);
}

static uint64_t n_input_rows(const struct match *match) {
    const struct sparse *sparse = match->state;
    return sparse->input.row_starts[match->n];
}

static bool merges(const struct match *match) {
    return match->operation->method == METHOD_SPARSE_ALL_REDUCE && n_input_rows(match);
}

static bool prepare_result(struct match *match, struct error *error) {
    struct sparse *sparse = match->state;
    const struct collection *input = &sparse->input;

    if (!merges(match)) {
        sparse->rows = buffer_ref(input->rows);
        sparse->values = buffer_ref(input->values);
        sparse->n_rows = n_input_rows(match);
        return true;
    }
    if (!(sparse->rows =
              buffer_allocate(match_user(match), input->gpu, input->rows->size, error)) ||
        !(sparse->values =
              buffer_allocate(match_user(match), input->gpu, input->values->size, error)))
        return false;
    if (input->gpu == NO_GPU)
        return true;

    /* A worker answers in order, so when this copy has run the two above have their addresses. */
    if (!(sparse->rows_on_gpu =
              buffer_allocate(match_user(match), input->gpu, input->rows->size, error)))
        return false;
    struct layout layout = {1, n_input_rows(match)};
    struct job *job = job_new((struct transfer){DTYPE_INT64, .n_sources = 1, .n_targets = 1});
    if (job) {
        job_set_source(job, 0, port_of(input->rows), layout);
        job_set_target(job, 0, port_of(sparse->rows_on_gpu), layout);
    }
    return match_run(match, job, false, error);
}

static struct merge merge_of(const struct match *match) {
    const struct sparse *sparse = match->state;
    const struct buffer *rows = sparse->rows_on_gpu ? sparse->rows_on_gpu : sparse->input.rows;
    return (struct merge){.dtype = match->operation->dtype,
                          .height = match->operation->height,
                          .width = match->operation->width,
                          .n_rows = n_input_rows(match),
                          .rows = (const int64_t *)rows->address,
                          .values = sparse->input.values->address,
                          .merged_rows = (int64_t *)sparse->rows->address,
                          .merged_values = sparse->values->address};
}

static void merge_here(void *context) {
    struct match *match = context;
    struct sparse *sparse = match->state;
    struct merge merge = merge_of(match);
    sparse->merged = merge_on_host(&merge, &sparse->n_rows);
}

static void on_merged(void *context, json_t *result, const struct error *error) {
    struct match *match = context;
    struct sparse *sparse = match->state;
    sparse->n_rows = json_member_uint(result, "n_rows");
    sparse->merged = true;
    match_resume(match, error);
}

static bool merge_rows(struct match *match, struct error *error) {
    const struct sparse *sparse = match->state;
    if (!merges(match))
        return true;
    if (sparse->input.gpu == NO_GPU)
        return match_compute(match, merge_here, error);

    const struct buffer *used[] = {sparse->rows_on_gpu, sparse->input.values, sparse->rows,
                                   sparse->values};
    for (size_t i = 0; i < ARRAY_LENGTH(used); i++) {
        if (used[i]->error) {
            *error = *used[i]->error;
            return false;
        }
    }
    struct merge merge = merge_of(match);
    json_t *params = json_pack("{si so so so so so so so}", "dtype", merge.dtype, "height",
                               json_uint(merge.height), "width", json_uint(merge.width), "n_rows",
                               json_uint(merge.n_rows), "rows", json_uint((uintptr_t)merge.rows),
                               "values", json_uint((uintptr_t)merge.values), "merged_rows",
                               json_uint((uintptr_t)merge.merged_rows), "merged_values",
                               json_uint((uintptr_t)merge.merged_values));
    match->busy =
        worker_call(&workers[sparse->input.gpu], "merge", params, NULL, on_merged, match, error);
    return match->busy;
}

static bool report_size(struct match *match, struct error *error) {
    const struct sparse *sparse = match->state;
    if (merges(match) && !sparse->merged)
        return error_no_memory(error);
    if (!match_check_capacity(match, sparse->n_rows, "rows", error))
        return false;
    bool gathers = match->operation->method == METHOD_SPARSE_ALL_GATHER;
    match_report(match,
                 json_pack("{so so*}", "count", json_uint(sparse->n_rows), "counts",
                           gathers ? starts_to_json(sparse->input.row_starts, match->n) : NULL));
    return true;
}

static bool hand_out(struct match *match, struct buffer *storage, enum role role, enum dtype dtype,
                     uint64_t count, struct error *error) {
    uint32_t n_here = 0;
    for (uint32_t i = 0; i < match->n; i++)
        n_here += !match->requests[i]->member->is_remote;

    struct job *job = job_new((struct transfer){dtype, .n_sources = 1, .n_targets = n_here});
    if (job)
        job_set_source(job, 0, port_of(storage), (struct layout){1, count});
    for (uint32_t i = 0, target = 0; job && i < match->n; i++)
        if (!match->requests[i]->member->is_remote)
            job_set_target(job, target++, match->requests[i]->ports[role],
                           (struct layout){1, count});
    return match_run(match, job, true, error);
}

static bool hand_out_rows(struct match *match, struct error *error) {
    const struct sparse *sparse = match->state;
    return hand_out(match, sparse->rows, ROLE_RECV_ROWS, DTYPE_INT64, sparse->n_rows, error);
}

static bool hand_out_values(struct match *match, struct error *error) {
    const struct sparse *sparse = match->state;
    return hand_out(match, sparse->values, ROLE_RECV, match->operation->dtype,
                    sparse->n_rows * match->operation->width, error);
}

const struct procedure sparse_procedure = {
    (match_stage *const[]){match_check_agreement, collect_lay_out, collect_rows, collect_scan_rows,
                           collect_check_rows, collect_values, prepare_result, merge_rows,
                           report_size, hand_out_rows, hand_out_values, NULL},
    sizeof(struct sparse), clear_sparse};
