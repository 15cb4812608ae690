/* MPI_Allreduce on host memory. Runs under mpirun. */
#include <limits.h>
#include <malloc.h>
#include <mpi.h>
#include <string.h>

#include "peer.h"

static void all_gather(struct team *team, double own, double *values) {
    MPI_Allgather(&own, 1, MPI_DOUBLE, values, 1, MPI_DOUBLE, MPI_COMM_WORLD);
}

static void all_reduce(const void *send, void *recv, size_t count) {
    if (count > INT_MAX)
        team_fail(EXIT_FAILURE, "MPI cannot count to %zu", count);
    MPI_Allreduce(send, recv, (int)count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

static void report_version(void) {
    char banner[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    MPI_Get_library_version(banner, &length);
    const char *version = banner + strcspn(banner, "0123456789");
    peer_report_version("%.*s", (int)strspn(version, "0123456789."), version);
}

int main(int argc, char **argv) {
    static const struct peer mpi = {&malloc_memory, .all_reduce = all_reduce};
    struct team team = {.all_gather = all_gather};
    struct peer_options options;

    /* Open MPI allocates scratch memory in every call. Keeping it spares the page faults. */
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);

    peer_parse_options(argc, argv, &options);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &team.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team.size);
    if ((size_t)team.size != options.ranks)
        team_fail(EXIT_FAILURE, "mpirun started %d ranks, not %zu", team.size, options.ranks);
    if (team.rank == 0)
        report_version();
    peer_run(&mpi, &options, &team);
    MPI_Finalize();
    return EXIT_SUCCESS;
}
