#include "tests/support/placement.h"

#include <ctype.h>
#include <string.h>

#include "protocol/util.h"
#include "tests/support/wire.h"

const struct placement placements[] = {
    {"host"},
    {"host-interleaved", false, {"0", "1", "2"}, "01201201", .takes_slow = true, .links = "343"},
    {"host-blocked", false, {"0", "1", "2"}, "00111222"},
    {"host-uneven", false, {"0", "1", "2"}, "21110111"},
    {"gpu", true},
    {"gpu-pair", true, {"a", "b"}, "abababab", .takes_slow = true},
    {"gpu-lopsided", true, {"ab", "c"}, "acbacbba"},
    {"gpu-mixed", true, {"a", "b", "2"}, "a2ba2b22"},
    {0},
};

bool is_gpu_place(char place) {
    return isalpha(place);
}

int placement_node_of(const struct placement *placement, char place) {
    int node = 0;
    while (placement->processes && !strchr(placement->nodes[node], place))
        node++;
    return node;
}

static bool fits_memory(const struct placement *placement, const struct scenario *scenario) {
    bool needs_gpus =
        scenario->flags & (GPU_ONLY | ONE_HARDWARE_QUEUE) || scenario->style == STYLE_NO_COPY;
    if (!placement->on_gpu)
        return !needs_gpus;
    if (needs_gpus && placement->processes && strpbrk(placement->processes, "0123456789"))
        return false;
    return !(scenario->flags & HOST_ONLY);
}

static bool spans_nodes(const struct placement *placement, const char *places) {
    for (const char *place = places; *place; place++)
        if (placement_node_of(placement, *place) != placement_node_of(placement, places[0]))
            return true;
    return false;
}

bool placement_apply(const struct placement *placement, const struct scenario *scenario,
                     char places[MAX_RANKS + 1]) {
    const size_t n_processes = strlen(scenario->workers);
    memcpy(places, placement->processes ? placement->processes : scenario->workers, n_processes);
    places[n_processes] = '\0';
    if (!fits_memory(placement, scenario))
        return false;
    if (!placement->processes)
        return !(scenario->flags & SEVERAL_NODES) &&
               (placement->on_gpu || strspn(places, "a") == n_processes);
    if (scenario->flags & ONE_NODE || (scenario->flags & SLOW && !placement->takes_slow))
        return false;
    /* On another GPU the group would need another communicator. */
    if (scenario->flags & LAST_REPLACES && placement->on_gpu)
        places[n_processes - 1] = places[n_processes - 2];
    return spans_nodes(placement, places);
}

static bool add_node(struct cluster *cluster, const char *places, size_t n_places) {
    if (!is_gpu_place(places[0]))
        return cluster_add(cluster, HOST_ONLY_CONFIG);
    json_t *gpus = json_array();
    for (size_t i = 0; i < n_places; i++) {
        /* NCCL accepts several ranks on a card if it takes them for different hosts. */
        const char name[] = {places[i], '\0'};
        json_array_append_new(gpus, json_pack("{s:s, s:i, s:{s:s, s:s}}", "name", name, "device", 0,
                                              "environment", "NCCL_HOSTID", name,
                                              "NCCL_SOCKET_IFNAME", "lo"));
    }
    AUTO_JSON json_t *config = json_pack("{s:i, s:o}", "host_threads", 4, "gpus", gpus);
    AUTO_FREE char *text = json_dumps(config, 0);
    return cluster_add(cluster, text);
}

bool placement_start(const struct placement *placement, int n_workers, struct cluster *cluster) {
    if (!placement->processes)
        return add_node(cluster, placement->on_gpu ? "abc" : "0", n_workers);
    for (int i = 0; i < MAX_TEST_NODES && placement->nodes[i]; i++)
        if (!add_node(cluster, placement->nodes[i], strlen(placement->nodes[i])))
            return false;
    cluster->links = placement->links;
    return cluster_form(cluster);
}
