#include "daemon/cluster/ledger.h"

#include <utlist.h>

#include "daemon/reserve.h"

#define SEQUENCER 0

/* An entry, or in `order` only the place of one. */
struct item {
    struct item *prev, *next;
    uint32_t origin;
    json_t *entry;
    void *context;
};

struct sync {
    struct sync *prev, *next;
    void (*done)(void *);
    void *context;
};

static struct item *own, *foreign, *order;
static struct sync *early_syncs;
static uint64_t position = 1;
static bool is_suspended, is_applying;

uint64_t ledger_position(void) {
    return position;
}

static void item_add(struct item **list, uint32_t origin, json_t *entry, void *context) {
    struct item *item = reserve_malloc(sizeof(*item));
    *item = (struct item){.origin = origin, .entry = entry, .context = context};
    DL_APPEND(*list, item);
}

static void item_remove(struct item **list, struct item *item) {
    DL_DELETE(*list, item);
    json_decref(item->entry);
    free(item);
}

static void advance(void) {
    if (is_applying || is_suspended)
        return;
    is_applying = true;
    while (order) {
        struct item **list = order->origin == cluster.self ? &own : &foreign, *item;
        DL_SEARCH_SCALAR(*list, item, origin, order->origin);
        if (!item)
            break;
        item_remove(&order, order);
        position++;
        ledger_apply(item->entry, item->origin, item->context);
        item_remove(list, item);
    }
    is_applying = false;
}

static void sequence(uint32_t origin) {
    if (cluster.self != SEQUENCER)
        return;
    if (cluster.n_nodes > 1)
        cluster_send(NULL, "order", json_pack("{si}", "origin", origin));
    item_add(&order, origin, NULL, NULL);
}

static void propose(struct item *item) {
    item->origin = cluster.self;
    if (cluster.n_nodes > 1)
        cluster_send(NULL, "entry", json_pack("{sO}", "entry", item->entry));
    sequence(cluster.self);
}

void ledger_submit(json_t *entry, void *context) {
    item_add(&own, cluster.self, entry, context);
    if (!is_suspended)
        propose(own->prev);
    advance();
}

void on_entry_message(uint32_t from, json_t *message) {
    item_add(&foreign, from, json_incref(json_object_get(message, "entry")), NULL);
    sequence(from);
    advance();
}

void on_order_message(uint32_t from, json_t *message) {
    item_add(&order, (uint32_t)json_member_uint(message, "origin"), NULL, NULL);
    advance();
}

/* The answer is held back until this node is where the sequencer was. */
void on_sync_message(uint32_t from, json_t *message) {
}

void ledger_sync(void (*done)(void *), void *context) {
    struct sync *sync = is_suspended ? malloc(sizeof(*sync)) : NULL;
    node_set sequencer = {0};

    if (sync) {
        *sync = (struct sync){.done = done, .context = context};
        DL_APPEND(early_syncs, sync);
        return;
    }
    rank_set_add(&sequencer, SEQUENCER);
    cluster_call(&sequencer, "sync", json_object(), done, context);
}

void ledger_find_awaited(node_set *nodes) {
    for (uint32_t node = 0; is_suspended && node < cluster.n_nodes; node++)
        rank_set_add(nodes, node);
    if (own || foreign)
        rank_set_add(nodes, SEQUENCER);
    if (order)
        rank_set_add(nodes, order->origin);
}

void ledger_suspend(void) {
    is_suspended = true;
    position = 0;
    while (foreign)
        item_remove(&foreign, foreign);
    while (order)
        item_remove(&order, order);
}

void ledger_begin(void) {
    position = 1;
}

void ledger_resume(void) {
    struct item *item;

    ledger_begin();
    is_suspended = false;
    DL_FOREACH(own, item)
        propose(item);
    advance();
    while (early_syncs) {
        AUTO_FREE struct sync *sync = early_syncs;
        DL_DELETE(early_syncs, sync);
        ledger_sync(sync->done, sync->context);
    }
}
