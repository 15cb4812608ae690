/* How much GPU memory a client gains by using libcollclient for a small and a large all-reduce.
 * CUDA counts for the whole card, so what the worker gains meanwhile is included. */
#include <stdio.h>

#include "libclient/collctl/bench/operation.h"
#include "libclient/collctl/method/device.h"

#define RANKS 2
#define LARGE (16 * MiB)

static double settled_free_bytes(struct team *team) {
    team_barrier(team);
    return team_max(team, (double)device_free_bytes());
}

static void run_rank(struct team *team, void *unused) {
    static const size_t sizes[] = {4 * KiB, LARGE};
    coll_join_options options = {.size = sizeof(options), .flags = COLL_TRANSIENT};
    coll_client *client;
    coll_group *group;

    device_open(NULL);
    char *memory = device_allocate(LARGE);
    device_fill(memory, 0, LARGE);
    double before = settled_free_bytes(team);

    require_ok(coll_connect(NULL, &client));
    require_ok(coll_group_join(client, "gpu-footprint", team->rank, RANKS, &options, &group));
    for (size_t i = 0; i < ARRAY_LENGTH(sizes); i++)
        require_ok(coll_all_reduce(group, memory, memory, sizes[i] / sizeof(float), COLL_FLOAT32,
                                   COLL_SUM, device_stream(), NULL));
    require_ok(coll_group_wait(group));
    device_wait();

    double gained = (before - settled_free_bytes(team)) / RANKS;
    if (team->rank == 0)
        printf("{\"gained_bytes\": %.0f}\n", gained);
    coll_disconnect(client);
}

int main(void) {
    return team_run((struct team_plan){RANKS}, run_rank, NULL);
}
