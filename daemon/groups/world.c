#include "daemon/groups/world.h"

#include <unistd.h>

#include "daemon/log.h"

static uint32_t first_own_seat, n_own_seats;

static uint32_t seats_of(uint32_t node) {
    return MAX((uint32_t)json_array_size(node_gpus(node)), 1);
}

bool world_renew(struct error *error) {
    struct group *group = group_namesakes(WORLD_NAME);
    uint64_t id = 0, size = 0;

    for (uint32_t node = 0; node < cluster.n_nodes; node++) {
        id = hash_data(id + seats_of(node), node_name(node), strlen(node_name(node)) + 1);
        if (node == cluster.self)
            first_own_seat = (uint32_t)size;
        size += seats_of(node);
    }
    n_own_seats = seats_of(cluster.self);
    id = id % MAX_GROUP_ID + 1;
    if (group && group->id == id)
        return true;
    if (group) {
        error_set(error, ERROR_ABORTED,
                  "group \"" WORLD_NAME "\" has been replaced by that of a new cluster");
        group_destroy(group, error);
    }
    if (size > MAX_RANKS) {
        log_line(LOG_WARNING, "the cluster has too many GPUs for a group \"" WORLD_NAME "\"");
        return true;
    }
    if (!(group = group_new(WORLD_NAME, id, size, geteuid(), 0, error)))
        return false;
    group->is_built_in = true;
    for (uint32_t rank = 0; rank < size; rank++)
        group->seats[rank].is_elsewhere = rank - first_own_seat >= n_own_seats;
    return true;
}

bool world_choose_seats(int rank, int gpu, uint32_t *first, uint32_t *n, struct error *error) {
    *first = first_own_seat + (gpu == NO_GPU ? 0 : (uint32_t)gpu);
    *n = gpu == NO_GPU ? n_own_seats : 1;
    return rank < 0 || (uint32_t)rank - *first < *n ||
           error_set(error, ERROR_INVALID,
                     "\"rank\" is %d, but in group \"" WORLD_NAME "\" this %s has ranks %u to %u",
                     rank, gpu == NO_GPU ? "node" : "\"gpu\"", *first, *first + *n - 1);
}
