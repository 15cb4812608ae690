#include "operation.h"

#include "libclient/collctl/collctl.h"

const struct operation *const bench_operations[] = {
    &startup,
    &all_reduce,
    &reduce,
    &reduce_scatter,
    &broadcast,
    &all_gather,
    &gather,
    &scatter,
    &all_to_all,
    &all_gather_v,
    &gather_v,
    &scatter_v,
    &reduce_scatter_v,
    &all_to_all_v,
    &send_recv,
    &barrier,
    &split,
    &scaled_sum,
    &scaled_sum_at,
    &bundle,
    &sparse_all_gather,
    &sparse_all_reduce,
    &publish,
    &publish_sparse,
    &fetch,
    &local_copy,
    &submission,
    &replacement,
    NULL,
};
_Static_assert(ARRAY_LENGTH(bench_operations) <= 64, "a selection is a 64-bit mask");

void require_ok(coll_status status) {
    if (status != COLL_OK)
        team_fail(status == COLL_UNAVAILABLE ? EXIT_NO_DAEMON : EXIT_REFUSED, "%s",
                  coll_last_error());
}

void trial_fill(struct trial *trial, size_t slot, char *input) {
    pattern_fill(trial->pattern, trial->rank, slot, input,
                 trial->input_bytes / trial->element_size);
}

size_t trial_count_wrong(struct trial *trial, size_t slot, const char *output) {
    size_t wrong = 0;

    for (size_t i = 0; i < trial->n_spans; i++) {
        const struct span *span = &trial->spans[i];
        wrong += pattern_count_wrong(trial->pattern, span->source, slot + span->from,
                                     output + span->offset * trial->element_size, span->count);
    }
    return wrong;
}

void trial_send(struct trial *trial, size_t count) {
    trial->input_bytes = count * trial->element_size;
}

void trial_expect(struct trial *trial, struct span span) {
    trial->spans = reallocarray(trial->spans, trial->n_spans + 1, sizeof(span));
    if (!trial->spans)
        team_fail(EXIT_FAILURE, "out of memory");
    trial->spans[trial->n_spans++] = span;
    trial->output_bytes =
        MAX(trial->output_bytes, (span.offset + span.count) * trial->element_size);
}

int trial_next_rank(const struct trial *trial) {
    return (trial->rank + 1) % trial->ranks;
}

int trial_previous_rank(const struct trial *trial) {
    return (trial->rank + trial->ranks - 1) % trial->ranks;
}

struct slot trial_tensor(const struct trial *trial, const struct slot *slot, size_t index) {
    size_t offset = trial->spans[index].offset * trial->element_size;
    return (struct slot){slot->index, slot->input + offset, slot->output + offset};
}

size_t trial_count_wrong_counts(const struct trial *trial) {
    size_t wrong = 0;
    for (int rank = 0; rank < trial->ranks; rank++)
        wrong += trial->reported_counts[rank] != trial->counts[rank];
    return wrong;
}
