#include "daemon/groups/world.h"

static uint64_t composition;
static uint32_t first_own_seat, n_own_seats;
static json_t *node_by_seat;

static uint32_t seats_of(uint32_t node) {
    return MAX((uint32_t)json_array_size(node_gpus(node)), 1);
}

void world_renew(void) {
    uint64_t previous = composition;
    struct error cause;

    composition = 0;
    json_decref(node_by_seat);
    node_by_seat = json_array();
    n_own_seats = seats_of(cluster.self);
    for (uint32_t node = 0; node < cluster.n_nodes; node++) {
        composition =
            hash_data(composition + seats_of(node), node_name(node), strlen(node_name(node)) + 1);
        if (node == cluster.self)
            first_own_seat = (uint32_t)json_array_size(node_by_seat);
        for (uint32_t seat = 0; seat < seats_of(node); seat++)
            json_array_append_new(node_by_seat, json_string(node_name(node)));
    }
    error_set(&cause, ERROR_ABORTED,
              "group \"" WORLD_NAME "\" has been replaced by that of a new cluster");
    while (composition != previous && group_namesakes(WORLD_NAME))
        group_destroy(group_namesakes(WORLD_NAME), &cause);
}

struct group *world_of(uid_t uid, struct error *error) {
    uint64_t id = hash_data(composition, &uid, sizeof(uid)) % MAX_GROUP_ID + 1;
    size_t size = json_array_size(node_by_seat);
    struct group *group = group_by_id(id);

    if (group)
        return group;
    if (size > MAX_RANKS) {
        error_set(error, ERROR_LIMIT,
                  "the cluster has too many GPUs for a group \"" WORLD_NAME "\"");
        return NULL;
    }
    if (!(group = group_new(WORLD_NAME, id, size, (struct ownership){uid, NOT_SHARED}, 0, error)))
        return NULL;
    group->is_built_in = true;
    for (uint32_t rank = 0; rank < size; rank++)
        group->seats[rank].is_elsewhere = rank - first_own_seat >= n_own_seats;
    return group;
}

const char *world_node_of(uint32_t rank) {
    return json_string_value(json_array_get(node_by_seat, rank));
}

bool world_choose_seats(int rank, int gpu, uint32_t *first, uint32_t *n, struct error *error) {
    *first = first_own_seat + (gpu == NO_GPU ? 0 : (uint32_t)gpu);
    *n = gpu == NO_GPU ? n_own_seats : 1;
    return rank < 0 || (uint32_t)rank - *first < *n ||
           error_set(error, ERROR_INVALID,
                     "\"rank\" is %d, but in group \"" WORLD_NAME "\" this %s has ranks %u to %u",
                     rank, gpu == NO_GPU ? "node" : "\"gpu\"", *first, *first + *n - 1);
}
