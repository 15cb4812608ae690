/* MPI's collectives on host memory. Runs under mpirun, which decides on the number of ranks. */
#include <limits.h>
#include <malloc.h>
#include <mpi.h>
#include <string.h>

#include "peer.h"

#define WORLD MPI_COMM_WORLD

/* The current row in MPI's terms. */
static MPI_Datatype type;
static MPI_Op op;
static int count, counts[TEAM_MAX_RANKS];

static void translate(struct trial *trial) {
    const MPI_Datatype types[] = {
        [COLL_INT8] = MPI_INT8_T,     [COLL_UINT8] = MPI_UINT8_T,  [COLL_INT32] = MPI_INT32_T,
        [COLL_UINT32] = MPI_UINT32_T, [COLL_INT64] = MPI_INT64_T,  [COLL_UINT64] = MPI_UINT64_T,
        [COLL_FLOAT32] = MPI_FLOAT,   [COLL_FLOAT64] = MPI_DOUBLE,
    };
    const MPI_Op ops[] = {
        [COLL_SUM] = MPI_SUM, [COLL_PROD] = MPI_PROD, [COLL_MIN] = MPI_MIN, [COLL_MAX] = MPI_MAX};

    if (trial->dtype >= ARRAY_LENGTH(types) || !types[trial->dtype])
        team_fail(EXIT_FAILURE, "MPI has no %s", coll_dtype_name(trial->dtype));
    if (trial->op >= ARRAY_LENGTH(ops))
        team_fail(EXIT_FAILURE, "MPI has no %s", coll_op_name(trial->op));
    if (trial->total > INT_MAX)
        team_fail(EXIT_FAILURE, "MPI cannot count to %zu", trial->total);
    type = types[trial->dtype];
    op = ops[trial->op];
    count = (int)trial->count;
    for (int rank = 0; rank < trial->ranks; rank++)
        counts[rank] = count;
}

static void call_all_reduce(struct trial *trial, const struct slot *slot) {
    MPI_Allreduce(slot->input, slot->output, count, type, op, WORLD);
}

static void call_reduce(struct trial *trial, const struct slot *slot) {
    MPI_Reduce(slot->input, slot->output, count, type, op, trial->root, WORLD);
}

/* Open MPI has a ring for this form, and none for MPI_Reduce_scatter_block. */
static void call_reduce_scatter(struct trial *trial, const struct slot *slot) {
    MPI_Reduce_scatter(slot->input, slot->output, counts, type, op, WORLD);
}

/* MPI broadcasts in place, so the root fills its own output once the others have been served. */
static void call_broadcast(struct trial *trial, const struct slot *slot) {
    bool is_root = trial->rank == trial->root;

    MPI_Bcast(is_root ? (char *)slot->input : slot->output, count, type, trial->root, WORLD);
    if (is_root)
        memcpy(slot->output, slot->input, trial->input_bytes);
}

static void call_all_gather(struct trial *trial, const struct slot *slot) {
    MPI_Allgather(slot->input, count, type, slot->output, count, type, WORLD);
}

static void call_gather(struct trial *trial, const struct slot *slot) {
    MPI_Gather(slot->input, count, type, slot->output, count, type, trial->root, WORLD);
}

static void call_scatter(struct trial *trial, const struct slot *slot) {
    MPI_Scatter(slot->input, count, type, slot->output, count, type, trial->root, WORLD);
}

static void call_all_to_all(struct trial *trial, const struct slot *slot) {
    MPI_Alltoall(slot->input, count, type, slot->output, count, type, WORLD);
}

static void call_send_recv(struct trial *trial, const struct slot *slot) {
    MPI_Sendrecv(slot->input, count, type, trial_next_rank(trial), 0, slot->output, count, type,
                 trial_previous_rank(trial), 0, WORLD, MPI_STATUS_IGNORE);
}

static void call_barrier(struct trial *trial, const struct slot *slot) {
    MPI_Barrier(WORLD);
}

static const struct call calls[] = {
    {&all_reduce, call_all_reduce},
    {&reduce, call_reduce},
    {&reduce_scatter, call_reduce_scatter},
    {&broadcast, call_broadcast},
    {&all_gather, call_all_gather},
    {&gather, call_gather},
    {&scatter, call_scatter},
    {&all_to_all, call_all_to_all},
    {&send_recv, call_send_recv},
    {&barrier, call_barrier},
    {0},
};

static void gather_values(struct team *team, double own, double *values) {
    MPI_Allgather(&own, 1, MPI_DOUBLE, values, 1, MPI_DOUBLE, WORLD);
}

static void report_version(void) {
    char banner[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(banner, &length);
    const char *version = banner + strcspn(banner, "0123456789");
    peer_report_version("%.*s", (int)strspn(version, "0123456789."), version);
}

int main(int argc, char **argv) {
    static const struct backend mpi = {&malloc_memory, calls, translate,
                                       .end_row = peer_report_row};
    struct team team = {.all_gather = gather_values};

    /* Open MPI allocates scratch memory in every call. Keeping it spares the page faults. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);

    peer_parse_options(argc, argv);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &team.rank);
    MPI_Comm_size(WORLD, &team.size);
    if ((size_t)team.size != bench_options.ranks)
        team_fail(EXIT_FAILURE, "mpirun started %d ranks, not %zu", team.size, bench_options.ranks);
    if (team.rank == 0)
        report_version();
    series_run(&mpi, &bench_options, &team);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
