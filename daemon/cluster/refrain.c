#include "daemon/cluster/refrain.h"

#define N_REFRAINS 256

/* Known by their address, which the reference keeps from being used again. */
static json_t *sent[N_REFRAINS];
static node_set told[N_REFRAINS];
static uint32_t n_sent;

static json_t **heard[MAX_NODES]; /* by node and then by number */

static void replace(json_t **kept, json_t *params) {
    json_decref(*kept);
    *kept = json_incref(params);
}

static uint32_t number_of(json_t *params) {
    for (uint32_t number = 0; number < N_REFRAINS; number++)
        if (sent[number] == params)
            return number;
    uint32_t oldest = n_sent++ % N_REFRAINS;
    replace(&sent[oldest], params);
    told[oldest] = (node_set){0};
    return oldest;
}

json_t *refrain_add(json_t *message, json_t *params, const node_set *audience) {
    bool is_news = true, has_failed = false;

    if (audience) {
        uint32_t number = number_of(params), n_told = rank_set_size(&told[number]);
        rank_set_add_all(&told[number], audience);
        is_news = rank_set_size(&told[number]) > n_told;
        has_failed = json_object_set_new(message, "refrain", json_uint(number)) < 0;
    }
    if (has_failed || (is_news && json_object_set(message, "params", params) < 0))
        json_decref(TAKE(message));
    return message;
}

json_t *refrain_read(uint32_t from, const json_t *message) {
    json_t *params = json_object_get(message, "params");

    if (!json_object_get(message, "refrain"))
        return params;
    if (!heard[from] && !(heard[from] = calloc(N_REFRAINS, sizeof(json_t *)))) {
        cluster_give_up("it has run out of memory");
        return NULL;
    }
    json_t **kept = &heard[from][json_member_uint(message, "refrain") % N_REFRAINS];
    if (params)
        replace(kept, params);
    if (!*kept)
        cluster_give_up("another node has sent something unreadable");
    return *kept;
}

void refrains_forget(void) {
    for (uint32_t number = 0; number < N_REFRAINS; number++)
        replace(&sent[number], NULL);
    for (uint32_t node = 0; node < MAX_NODES; node++) {
        for (uint32_t number = 0; heard[node] && number < N_REFRAINS; number++)
            json_decref(heard[node][number]);
        free(TAKE(heard[node]));
    }
}
