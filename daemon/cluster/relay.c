#include "daemon/cluster/relay.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "daemon/cluster/cluster.h"
#include "daemon/plan/plan.h"
#include "ipc/ring.h"
#include "ipc/shared.h"
#include "ipc/spin.h"

/* NOLINTNEXTLINE(misc-redundant-expression): two modules define them apart */
static_assert(LINK_SCRATCH_BYTES == LINK_BATCH_BYTES, "a plan's scratch is a batch's data");

struct relay {
    struct link_board *board;
    void (*wake_link)(void);
    uint32_t taken; /* a bit for each batch */
    uint32_t posted;
};

struct traffic {
    uint64_t control_messages, control_bytes, data_bytes;
};

static struct relay *current;
static struct traffic earlier; /* through links that are gone */

bool relay_open(int fd, void (*wake_link)(void), struct error *error) {
    AUTO_FREE struct relay *relay = malloc(sizeof(*relay));
    if (!relay)
        return error_no_memory(error);
    *relay = (struct relay){shared_map(fd, sizeof(struct link_board), error), wake_link};
    if (relay->board)
        current = TAKE(relay);
    return current;
}

static void free_if_unused(struct relay *relay) {
    if (!relay || relay == current || relay->taken)
        return;
    munmap(relay->board, sizeof(*relay->board));
    free(relay);
}

static struct traffic traffic_so_far(void) {
    struct traffic sum = earlier;
    if (current) {
        sum.control_messages += current->board->control_messages;
        sum.control_bytes += current->board->control_bytes;
        sum.data_bytes += current->board->data_bytes;
    }
    return sum;
}

void relay_close(void) {
    earlier = traffic_so_far();
    free_if_unused(TAKE(current));
}

bool relay_has_room(void) {
    return current && __builtin_popcount(current->taken) < LINK_BATCHES;
}

struct parcel parcel_take(void) {
    uint32_t index = (uint32_t)__builtin_ctz(~current->taken);
    current->taken |= 1U << index;
    return (struct parcel){current, index};
}

void parcel_return(struct parcel *parcel) {
    if (parcel->relay)
        parcel->relay->taken &= ~(1U << parcel->index);
    free_if_unused(TAKE(parcel->relay));
}

char *parcel_data(struct parcel parcel) {
    return parcel.relay->board->batches[parcel.index].data;
}

void parcel_post(struct parcel parcel, const node_set *nodes, const struct steps *steps,
                 bool is_spoilt) {
    struct relay *relay = parcel.relay;
    struct link_batch *batch = &relay->board->batches[parcel.index];
    uint32_t n_nodes = 0;

    if (relay != current)
        return;
    FOR_EACH_NODE(node, nodes) {
        if (node == cluster.self)
            batch->position = n_nodes;
        batch->nodes[n_nodes++] = (uint16_t)node;
    }
    batch->n_nodes = n_nodes;
    batch->is_spoilt = is_spoilt;
    batch->n_exchanges = steps->n_exchanges;
    for (uint32_t i = 0; i < steps->n_exchanges; i++) {
        struct exchange exchange = steps->exchanges[i];
        exchange.send = exchange.recv = (void *)((char *)exchange.recv - batch->data);
        batch->exchanges[i] = exchange;
    }
    atomic_store_explicit(&batch->state, LINK_RUNNING, memory_order_relaxed);
    relay->board->order[relay->posted % LINK_BATCHES] = parcel.index;
    atomic_store_explicit(&relay->board->posted, ++relay->posted, memory_order_release);
    if (sleeper_needs_wakeup(&relay->board->link_asleep))
        relay->wake_link();
}

enum link_state parcel_state(struct parcel parcel) {
    return parcel.relay == current ? atomic_load(&current->board->batches[parcel.index].state)
                                   : LINK_SPOILT;
}

/* Tells links whether they have reached one daemon, which names and process ids cannot. */
static const char *instance(void) {
    static char text[17];
    uint64_t number;

    if (*text)
        return text;
    if (getrandom(&number, sizeof(number), GRND_NONBLOCK) != sizeof(number))
        number = now_ns();
    snprintf(text, sizeof(text), "%016" PRIx64, number);
    return text;
}

json_t *relay_to_json(void) {
    struct traffic traffic = traffic_so_far();
    return json_pack("{so so so ss}", "control_messages", json_uint(traffic.control_messages),
                     "control_bytes", json_uint(traffic.control_bytes), "data_bytes",
                     json_uint(traffic.data_bytes), "instance", instance());
}
