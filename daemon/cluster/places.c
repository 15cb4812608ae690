#include "daemon/cluster/places.h"

static int compare_places(const void *a, const void *b) {
    return (*(const place *)a > *(const place *)b) - (*(const place *)a < *(const place *)b);
}

void places_sort(struct places *places) {
    uint32_t n = 0;
    qsort(places->list, places->n, sizeof(place), compare_places);
    for (uint32_t i = 0; i < places->n; i++)
        if (!n || places->list[i] != places->list[n - 1])
            places->list[n++] = places->list[i];
    places->n = n;
}

uint32_t places_find(const struct places *places, place where) {
    uint32_t low = 0, high = places->n;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (places->list[middle] < where)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool places_include(const struct places *all, const struct places *some) {
    for (uint32_t i = 0; i < some->n; i++) {
        uint32_t position = places_find(all, some->list[i]);
        if (position == all->n || all->list[position] != some->list[i])
            return false;
    }
    return true;
}

void places_add_nodes(const struct places *places, node_set *nodes) {
    for (uint32_t i = 0; i < places->n; i++)
        rank_set_add(nodes, place_node(places->list[i]));
}

gpu_set places_here(const struct places *places) {
    gpu_set gpus = 0;
    for (uint32_t i = 0; i < places->n; i++)
        if (place_node(places->list[i]) == cluster.self && place_gpu(places->list[i]) != NO_GPU)
            gpus |= GPU_BIT(place_gpu(places->list[i]));
    return gpus;
}

uint64_t places_hash(const struct places *places) {
    return hash_data(0, places->list, places->n * sizeof(place)) >> 1;
}
