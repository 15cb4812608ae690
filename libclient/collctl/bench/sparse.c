/* Operations on sparse rows.
 *
 * The height is cut into as many bands as a rank has rows, and each rank takes one row of every
 * band at random. Ranks then overlap as often as with any random choice, while the sorted result
 * can be checked band by band. A row's elements follow from its number, not from its position. */
#include "sparse.h"

/* Primes: one visits the bands out of order, and the other moves each slot to other rows. */
#define BAND_STEP UINT64_C(2654435761)
#define SLOT_STEP UINT64_C(1000003)
#define MATRIX_ALIGNMENT 256

static int64_t row_in_band(const struct trial *trial, int rank, size_t slot, size_t band) {
    size_t band_height = trial->height / trial->count;
    return (int64_t)(band * band_height +
                     pattern_hash(rank, slot * SLOT_STEP + band) % band_height);
}

static int64_t row_at(const struct trial *trial, int rank, size_t slot, size_t position) {
    return row_in_band(trial, rank, slot, position * BAND_STEP % trial->count);
}

static size_t row_start(const struct trial *trial, size_t slot, int64_t row) {
    return slot + (size_t)row * trial->width;
}

static size_t row_bytes(const struct trial *trial) {
    return trial->width * trial->element_size;
}

/* A buffer holds the row numbers and then the matrix. */
static size_t matrix_offset(size_t n_rows) {
    return align_up(n_rows * sizeof(int64_t), MATRIX_ALIGNMENT);
}

static size_t buffer_bytes(const struct trial *trial, size_t n_rows) {
    return matrix_offset(n_rows) + n_rows * row_bytes(trial);
}

static coll_sparse value_in(const struct trial *trial, const char *buffer, size_t n_rows) {
    return (coll_sparse){trial->height, trial->width, n_rows, (int64_t *)buffer,
                         (char *)buffer + matrix_offset(n_rows)};
}

static size_t output_capacity(const struct trial *trial) {
    return trial->count * trial->ranks;
}

void sparse_plan_input(struct trial *trial) {
    trial->count = MIN(divide_up(trial->total, trial->width), trial->height);
    trial->total = trial->count * trial->width;
    trial->input_bytes = buffer_bytes(trial, trial->count);
}

void sparse_fill(struct trial *trial, size_t slot, char *input) {
    coll_sparse value = value_in(trial, input, trial->count);

    for (size_t i = 0; i < value.n_rows; i++) {
        value.rows[i] = row_at(trial, trial->rank, slot, i);
        pattern_fill(trial->pattern, trial->rank, row_start(trial, slot, value.rows[i]),
                     (char *)value.values + i * row_bytes(trial), trial->width);
    }
}

coll_sparse sparse_input(const struct trial *trial, const struct slot *slot) {
    return value_in(trial, slot->input, trial->count);
}

size_t sparse_count_wrong_copy(const struct trial *trial, int source, size_t slot,
                               const int64_t *rows, const char *values) {
    size_t wrong = 0;

    for (size_t i = 0; i < trial->count; i++) {
        int64_t row = row_at(trial, source, slot, i);
        wrong += rows[i] != row;
        wrong += pattern_count_wrong(trial->pattern, source, row_start(trial, slot, row),
                                     values + i * row_bytes(trial), trial->width);
    }
    return wrong;
}

static void plan_exchange(struct trial *trial) {
    sparse_plan_input(trial);
    trial->output_bytes = buffer_bytes(trial, output_capacity(trial));
    for (int rank = 0; rank < trial->ranks; rank++)
        trial->counts[rank] = trial->count;
}

static coll_status submit_all_gather(struct trial *trial, const struct slot *slot) {
    coll_sparse send = sparse_input(trial, slot);

    trial->received[slot->index] = value_in(trial, slot->output, output_capacity(trial));
    return coll_sparse_all_gather(trial->group, &send, &trial->received[slot->index],
                                  trial->reported_counts, trial->dtype, trial->stream, NULL);
}

static size_t count_wrong_gathered(struct trial *trial, size_t slot, const char *output) {
    coll_sparse result = value_in(trial, output, output_capacity(trial));
    size_t wrong =
        trial_count_wrong_counts(trial) + (trial->received[slot].n_rows != result.n_rows);

    for (int rank = 0; rank < trial->ranks; rank++) {
        size_t first = rank * trial->count;
        wrong += sparse_count_wrong_copy(trial, rank, slot, result.rows + first,
                                         (const char *)result.values + first * row_bytes(trial));
    }
    return wrong;
}

const struct operation sparse_all_gather = {
    "sparse_all_gather",
    plan_exchange,
    submit_all_gather,
    TRAFFIC_EACH_PEER,
    .waits_for_each = true,
    .fill = sparse_fill,
    .count_wrong = count_wrong_gathered,
};

static coll_status submit_all_reduce(struct trial *trial, const struct slot *slot) {
    coll_sparse send = sparse_input(trial, slot);

    trial->received[slot->index] = value_in(trial, slot->output, output_capacity(trial));
    return coll_sparse_all_reduce(trial->group, &send, &trial->received[slot->index], trial->dtype,
                                  trial->stream, NULL);
}

/* Moves *row to the band's next row that any rank has. Returns how many have it, 0 at the end. */
static size_t next_row(const struct trial *trial, size_t slot, size_t band, int64_t *row,
                       int *sources) {
    int64_t previous = *row;
    size_t n_sources = 0;

    *row = INT64_MAX;
    for (int rank = 0; rank < trial->ranks; rank++) {
        int64_t candidate = row_in_band(trial, rank, slot, band);
        if (candidate <= previous || candidate > *row)
            continue;
        if (candidate < *row)
            n_sources = 0;
        *row = candidate;
        sources[n_sources++] = rank;
    }
    return n_sources;
}

static size_t count_wrong_reduced(struct trial *trial, size_t slot, const char *output) {
    coll_sparse result = value_in(trial, output, output_capacity(trial));
    size_t wrong = 0, position = 0, n_sources;
    int sources[TEAM_MAX_RANKS];

    for (size_t band = 0; band < trial->count; band++)
        for (int64_t row = -1; (n_sources = next_row(trial, slot, band, &row, sources));
             position++) {
            const char *values = (const char *)result.values + position * row_bytes(trial);
            wrong += result.rows[position] != row;
            wrong += pattern_count_wrong_sum(trial->pattern, sources, n_sources,
                                             row_start(trial, slot, row), values, trial->width);
        }
    return wrong + (trial->received[slot].n_rows != position);
}

const struct operation sparse_all_reduce = {
    "sparse_all_reduce", plan_exchange,
    submit_all_reduce,   TRAFFIC_EACH_PEER,
    OPERATOR_SUM,        .waits_for_each = true,
    .fill = sparse_fill, .count_wrong = count_wrong_reduced,
};
